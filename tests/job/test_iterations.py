"""A step is one iteration of the loop, both while a job runs and in the reports."""

import pytest

import opscope
from opscope.analysis.account.iterations import Iterations, iteration_ends
from support import python, write


class Optimizer:
    pass


@pytest.mark.parametrize(
    ("existing", "order", "ends"),
    [
        ("a", "aaa", "111"),
        ("ab", "ababab", "010101"),
        ("az", "aaaa", "0211"),
        ("abz", "ababab", "000201"),
        ("dg", "dgdddgdd", "01021011"),
        ("a", "aabbb", "11021"),
    ],
    ids=["one", "two", "an idle one", "two and an idle one", "an occasional one", "a later phase"],
)
def test_when_iterations_end(existing, order, ends):
    optimizers = {name: Optimizer() for name in existing + order}
    iterations = Iterations(lambda: [optimizers[name] for name in existing])
    found = [iterations.after_steps_of([optimizers[name]], time) for time, name in enumerate(order)]
    assert "".join(str(len(times)) for times in found) == ends


@pytest.mark.parametrize(
    ("order", "ends"),
    [
        ("aaa", [0, 1, 2]),
        ("abab", [1, 3]),
        ("caccacc", [1, 2, 3, 5, 6]),
        ("aabb", [0, 1, 2, 3]),
        ("aba", [1, 2]),
    ],
)
def test_the_times_at_which_iterations_end(order, ends):
    assert iteration_ends([(time, {ord(name)}) for time, name in enumerate(order)]) == ends


MODEL = """
import torch
body, head = torch.nn.Linear(8, 8), torch.nn.Linear(8, 1)
parameters = [*body.parameters(), *head.parameters()]
def loss():
    return head(body(torch.ones(4, 8))).tanh().sum()
"""
LOOPS = {
    "two optimizers": """
optimizers = [torch.optim.Adam(body.parameters()), torch.optim.SGD(head.parameters())]
for _ in range(12):
    loss().backward()
    for optimizer in optimizers:
        optimizer.step()
""",
    "an optimizer in each gradient hook": """
optimizers = {parameter: torch.optim.SGD([parameter]) for parameter in parameters}
for parameter in parameters:
    parameter.register_post_accumulate_grad_hook(lambda parameter: optimizers[parameter].step())
for _ in range(12):
    loss().backward()
""",
    "a delayed update, as in TD3": """
critic, actor = torch.optim.SGD(body.parameters()), torch.optim.SGD(head.parameters())
for step in range(12):
    loss().backward()
    critic.step()
    if step % 2 == 0:
        head(torch.ones(8)).sum().backward()
        actor.step()
""",
    "a second optimizer that stops inside the window": """
first, second = torch.optim.SGD(body.parameters()), torch.optim.SGD(head.parameters())
for step in range(12):
    loss().backward()
    first.step()
    if step < 5:
        head(torch.ones(8)).sum().backward()
        second.step()
""",
    "trials in one process": """
for optimizer in [torch.optim.SGD(parameters, lr) for lr in (0.1, 0.01)]:
    for _ in range(6):
        loss().backward()
        optimizer.step()
""",
    "GradScaler": """
optimizer, scaler = torch.optim.SGD(parameters), torch.amp.GradScaler("cpu")
for step in range(12):
    optimizer.zero_grad()
    scaler.scale(loss() * (torch.inf if step in (2, 5) else 1)).backward()
    scaler.step(optimizer=optimizer)
    scaler.update()
""",
}


@pytest.mark.slow
@pytest.mark.usefixtures("native", "quick_start")
@pytest.mark.parametrize("loop", LOOPS)
def test_the_window_and_the_reports_agree(loop, tmp_path):
    write(tmp_path, {"job.py": MODEL + LOOPS[loop]})
    python("-m", "opscope", "run", "--steps", "4:8", "--memory", "-o", "window", "job.py", cwd=tmp_path)
    python("-m", "opscope", "run", "-o", "whole", "job.py", cwd=tmp_path)
    window = opscope.load(tmp_path / "window")
    assert [row.count for row in window.key_averages() if row.key == "aten::tanh"] == [4]
    assert (len(window.steps()), window.trace.info.gaps) == (4, ())
    assert len(opscope.load(tmp_path / "whole").steps()) == 12

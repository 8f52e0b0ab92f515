"""`--fast-profiler`: torch.profiler.profile moves only where every use of it works alike."""

import textwrap

import pytest

from support import python, write

HEAD = "import json\nimport torch\nfrom torch.profiler import tensorboard_trace_handler\n"
MOVED = {
    "a table": "with torch.profiler.profile() as p: f()\nprint(p.key_averages().table())",
    "TensorBoard's handler": "p = torch.profiler.profile(on_trace_ready=tensorboard_trace_handler('logs'))",
    "a handler of its own": "torch.profiler.profile(on_trace_ready=lambda p: p.export_chrome_trace('a.json'))",
    "known options": "options = {'record_shapes': True}\np = torch.profiler.profile(**options)\np.start()",
    "a resumed job": "with torch.profiler.profile() as p:\n    p.step_num = 7\n    p.step()",
    "a trace that is copied": "p = torch.profiler.profile()\np.export_chrome_trace(a := 'a')\nsend(open(a).read())",
}
KEPT = {
    "`profiler` is missing or different": "with torch.profiler.profile() as p: f()\np.profiler.total_average()",
    "`export_memory_timeline`": "p = torch.profiler.profile()\np.export_memory_timeline('a.html')",
    "passed to report()": "with torch.profiler.profile() as p: f()\nreport(p)",
    "callers that the migrator cannot see": "def make():\n    return torch.profiler.profile()",
    "`on_trace_ready`": "import hooks\ntorch.profiler.profile(on_trace_ready=hooks.ready)",
    "built at run time": "def run(**options):\n    torch.profiler.profile(**options)",
    "own recorder": "torch.profiler.profile(experimental_config=config)",
    "subclass": "class Mine(torch.profiler.profile): pass\nMine()",
    "tested": "p = torch.profiler.profile()\nif isinstance(p, torch.profiler.profile): p.step()",
    "Python frames": "with torch.profiler.profile(with_stack=True) as p: f()\nprint(len(p.events()))",
    "is printed": "with torch.profiler.profile() as p: f()\nprint(p)",
    "`schedule`": "p = torch.profiler.profile()\np.schedule = other",
    "read back": "p = torch.profiler.profile()\np.export_chrome_trace(a := 'a')\njson.load(open(a))",
    "error for a missing": "p = torch.profiler.profile()\ntry: p.events()\nexcept AssertionError: pass",
    "is replaced in": "from torch_npu.contrib import transfer_to_npu\ntorch.profiler.profile()",
    "start it twice": "p = torch.profiler.profile()\ndef on_request():\n    p.start()",
    "_add_metadata_json": "with torch.profiler.profile(): torch.autograd._add_metadata_json('a', '1')",
    "TorchScript": "with torch.profiler.profile(with_modules=True): torch.jit.script(model)()",
    "a field": "class A:\n    options = {}\ntorch.profiler.profile(**A.options)",
    "may also mean": "make = torch.profiler.profile if new else other\nmake()",
}


def findings_of(outcome):
    return [finding for finding in outcome.findings if finding.rule == "fast-profiler"]


@pytest.mark.parametrize("code", MOVED.values(), ids=MOVED)
def test_what_moves(code, migrate):
    head = HEAD.replace("import json\n", "")
    moved = migrate(head + code + "\n", fast_profiler=True).code
    assert (
        moved == "import opscope\n" + head + code.replace("torch.profiler.profile", "opscope.profile") + "\n"
    )
    assert migrate(head + code + "\n").code == head + code + "\n"


@pytest.mark.parametrize(("reason", "code"), KEPT.items(), ids=KEPT)
def test_what_stays_and_why(reason, code, migrate):
    outcome = migrate(HEAD + code + "\n", fast_profiler=True)
    assert "opscope" not in outcome.code
    assert any(reason in finding.message for finding in findings_of(outcome)), outcome.findings


TRAINER = """
    import torch
    from torch.profiler import profile, schedule

    class Trainer:
        def fit(self):
            self.recording = profile(schedule=schedule(wait=1, warmup=1, active=2, repeat=1), record_shapes=True)
            with self.recording:
                for _ in range(6):
                    torch.ones(2, 3).tanh()
                    self.recording.step()
"""
MAIN = """
    from trainer import Trainer

    trainer = Trainer()
    trainer.fit()
    print(sorted((row.key, row.count, row.input_shapes) for row in trainer.recording.key_averages(True)))
"""


def migrated(folder, **files):
    write(folder, {f"{name}.py": textwrap.dedent(text) for name, text in files.items()})
    python("-m", "compat.migrate", "--fast-profiler", folder)
    return (folder / "trainer.py").read_text()


@pytest.mark.slow
def test_a_moved_program_prints_the_same(tmp_path):
    write(tmp_path, {"trainer.py": textwrap.dedent(TRAINER), "main.py": textwrap.dedent(MAIN)})
    before = python("main.py", cwd=tmp_path).stdout
    code = migrated(tmp_path)
    assert "opscope.profile(" in code
    assert "from torch.profiler import schedule\n" in code
    assert python("main.py", cwd=tmp_path).stdout == before
    assert migrated(tmp_path) == code


@pytest.mark.parametrize(
    "other",
    [
        "from trainer import Trainer\nTrainer().recording.profiler.kineto_results",
        "from unittest import mock\nmock.patch('trainer.profile')",
        "from unittest import mock\nmock.patch('torch.profiler.profile')",
    ],
)
def test_another_file_can_keep_it(other, tmp_path):
    assert "opscope" not in migrated(tmp_path, trainer=TRAINER, other=other)


def test_it_needs_opscope(tmp_path):
    done = python("-m", "compat.migrate", "--fast-profiler", "--to", "torch", tmp_path, status=2)
    assert "--fast-profiler needs opscope" in done.stderr

import pytest
import torch

import opscope


@opscope.record_function("decorated")
def recurse(x, depth):
    """Its own docstring."""
    return x + 1 if depth == 0 else recurse(x, depth - 1)


def labelled(x):
    with opscope.record_function("inside"):
        return x.sin() + 1


@pytest.mark.parametrize("make", [opscope.profile, torch.profiler.profile])
def test_labels_are_seen_by_either_profiler(make, profiler, x):
    early = opscope.record_function("made early", "an argument")
    with make() as prof, early:
        labelled(x)
        recurse(x, 0)
    pairs = {(event.name, event.cpu_parent.name) for event in prof.events() if event.cpu_parent}
    assert {("inside", "made early"), ("aten::sin", "inside"), ("aten::add", "decorated")} <= pairs
    assert recurse.__doc__ == "Its own docstring."


def test_no_graph_break(x):
    def both(x):
        return recurse(labelled(x), 1)

    assert torch.equal(torch.compile(both, fullgraph=True, backend="eager")(x), both(x))


@pytest.mark.filterwarnings("ignore")
def test_a_label_made_outside_compiled_code_can_be_entered_inside(x):
    early = opscope.record_function("made early")

    def both(x):
        with early:
            return x + 1

    with opscope.profile():
        assert torch.equal(torch.compile(both, backend="eager")(x), x + 1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_scripting(x):
    scripted = torch.jit.script(labelled)
    with opscope.profile() as prof:
        scripted(x)
    assert "inside" in [event.name for event in prof.events()]


def test_a_label_can_end_with_a_future(x):
    future = torch.futures.Future()
    with opscope.profile() as prof:
        with opscope.record_function("fetch") as label:
            done = label._call_end_callbacks_on_future(future)
        x @ x
        future.set_result(1)
        done.wait()
    events = {event.name: event for event in prof.events()}
    assert events["fetch"].end_ns > events["aten::mm"].end_ns

import pytest
import torch

import opscope
from opscope.recording import last_steps


@pytest.mark.parametrize("steps", [2, 3, 4, 7, 20])
def test_the_last_whole_steps(steps, profiler, monkeypatch):
    monkeypatch.setattr(last_steps, "_LEAST_EVENTS", 0)
    model, handled = torch.nn.Linear(4, 4), []
    options = {"with_stack": True, "profile_memory": True, "record_shapes": True}
    with opscope.profile(keep_last=3, on_trace_ready=handled.append, **options) as prof:
        for _ in range(steps):
            model(torch.ones(2, 4)).sum().backward()
            prof.step()
        torch.ones(2).exp()
    kept = range(max(steps - 3, 0), steps)
    assert [event.trace_name for event in prof.events("label")] == [f"ProfilerStep#{step}" for step in kept]
    counts = {row.key: row.count for row in prof.key_averages()}
    assert (counts["aten::addmm"], "aten::exp" in counts, handled) == (len(kept), False, [prof])
    assert [(row.calls, row.backward_time > 0) for row in prof.modules()] == [(len(kept), True)]
    assert prof.memory().peak_by_role()["parameter"] == 80
    assert "aten::exp" in prof.unfinished_step.key_averages().table()


def test_it_holds_a_bounded_number_of_events(native, x):
    with opscope.profile(keep_last=2) as prof:
        for _ in range(300):
            for _ in range(1000):
                x.neg()
            prof.step()
    assert sum(len(trace) for trace, _ in prof._steps.last._pieces) < 3 * last_steps._LEAST_EVENTS
    assert len(prof.events("op")) == 2000


@pytest.mark.parametrize("options", [{"keep_last": 0}, {"keep_last": 2, "acc_events": True}])
def test_bad_options(options):
    with pytest.raises(ValueError, match="keep_last"):
        opscope.profile(**options)


def test_memory_counts_what_earlier_steps_left_and_knows_their_peak(native, monkeypatch):
    monkeypatch.setattr(last_steps, "_LEAST_EVENTS", 0)
    model, kept, megabyte = torch.nn.Linear(512, 512, bias=False), [], 2**20
    with opscope.profile(keep_last=2, profile_memory=True, record_shapes=True, with_stack=True) as prof:
        for step in range(21):
            with torch.no_grad():
                kept.append(model(model.weight))
            if step == 3:
                torch.empty(50 * megabyte, dtype=torch.uint8)
            if step == 9:
                del kept[:5]
            prof.step()
    memory = prof.memory()
    assert memory.peak == (1 + 16) * megabyte
    assert next(iter(memory.peak_by_module().values()))["activation"] == 16 * megabyte
    assert memory.peak_of_run == (1 + 4 + 50) * megabyte
    assert "The peak of the whole run was 55.00 MB" in prof.report("memory")

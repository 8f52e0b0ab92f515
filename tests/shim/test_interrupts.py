"""The old class leaves the process able to profile, and Dynamo out of our code."""

import itertools

import pytest
import torch

import opscope
from interrupting import interrupted
from opscope.errors import is_own_file
from support import python


@pytest.mark.slow
def test_an_interrupt_anywhere_in_a_with_statement(old, x):
    kept = []

    def block():
        kept.append(prof := old.profiler.profile())
        with prof:
            x.relu()

    block()
    for at in itertools.count(0, 3):
        if not interrupted(block, at):
            break
        assert not torch.autograd._profiler_enabled(), at
        with opscope.profile() as after:
            x.sin()
        assert [event.name for event in after.events()] == ["aten::sin"], at
    assert at > 30


@pytest.mark.filterwarnings("ignore:.*Dynamo")
def test_dynamo_traces_none_of_the_shim(old, x, monkeypatch):
    from torch._dynamo.symbolic_convert import InstructionTranslatorBase

    traced, run = [], InstructionTranslatorBase.run
    monkeypatch.setattr(
        InstructionTranslatorBase, "run", lambda self: traced.append(self.f_code) or run(self)
    )
    prof = old.profiler.profile()

    def profiling(x):
        with prof:
            y = x * 2
        return y, prof.key_averages().table()

    torch._dynamo.reset()
    result, table = torch.compile(profiling, backend="eager")(x)
    assert torch.equal(result, x * 2)
    assert "aten::mul" in table
    assert profiling.__code__ in traced
    assert not [code for code in traced if is_own_file(code.co_filename)]


@pytest.mark.slow
def test_disable_profiler_returns_the_events(profiler):
    code = """
import torch
prof = torch.autograd.profiler.profile(use_kineto=True)
prof.__enter__()
torch.empty(2)
print(*(event.name() for event in torch.autograd._disable_profiler().events()))
"""
    assert python("-m", "compat.run", "-c", code).stdout == "aten::empty\n"

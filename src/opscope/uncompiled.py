"""Keeps torch.compile out of opscope's code. This module holds the private Dynamo names that are needed."""

import importlib
import pkgutil
import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def _eval_frame() -> Any:
    import torch  # imported late, because the shim uses this module while torch is still being imported

    return torch._C._dynamo.eval_frame


def set_eval_frame() -> Callable[[Any], Any]:
    """Return Dynamo's switch. Calling it with None stops Dynamo from compiling the frames that follow."""
    switch: Callable[[Any], Any] = _eval_frame().set_eval_frame
    return switch


def never_compile(function: Function) -> Function:
    """Stop Dynamo from compiling the function's own frame. Dynamo may still inline it into a caller."""
    frames = _eval_frame()
    if hasattr(frames, "skip_code"):
        frames.skip_code(function.__code__)
    else:
        strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def compiled_as(stand_in: Callable[..., Any]) -> Callable[[Function], Function]:
    """Make Dynamo and TorchScript compile `stand_in` in place of the decorated function."""

    def mark(function: Function) -> Function:
        vars(function).update(_torchdynamo_inline=stand_in, __prepare_scriptable__=lambda: stand_in)
        return never_compile(function)

    return mark


@cache
def _add_to_skipped(rules: Any) -> None:
    """Make Dynamo skip all our modules except labels. It would turn our NumPy code into torch ops."""
    for package in map(importlib.import_module, ("opscope", "opscope.recording")):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            if module.name not in ("opscope.recording", "opscope.recording.labels"):
                rules.add(module.name)
    rules.add("opscope_compat")


def outside_dynamo(function: Function) -> Function:
    """Work like `torch.compiler.disable`, but without importing Dynamo, which takes a second."""
    switch = set_eval_frame()

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        earlier = switch(None)
        try:
            if hasattr(rules := sys.modules.get("torch._dynamo.trace_rules"), "add"):
                _add_to_skipped(rules)
            return function(*arguments, **keywords)
        finally:
            switch(earlier)

    call._torchdynamo_disable = True  # type: ignore[attr-defined]
    return cast(Function, never_compile(call))

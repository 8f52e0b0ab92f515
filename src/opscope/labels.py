"""`record_function`: a label that costs almost nothing while no profiler runs."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.compiler import is_dynamo_compiling
from torch.profiler import record_function as _torch_label

from opscope import torch_internals
from opscope.torch_internals import ENABLED_FLAG, flags, thread_is_profiled

Function = TypeVar("Function", bound=Callable[..., Any])


class Label:
    """Looks for a profiler when it is entered, so it may be made long before one starts."""

    __slots__ = ("_open", "args", "name")

    def __init__(self, name: str, args: str | None) -> None:
        self.name = name
        self.args = args
        self._open: Any = None  # the innermost open range and those around it, as nested pairs

    def __enter__(self) -> "Label":
        if not is_dynamo_compiling() and (getattr(flags, ENABLED_FLAG) or thread_is_profiled()):
            arguments = () if self.args is None else (self.args,)
            self._open = (torch_internals.begin_label(self.name, *arguments), self._open)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._open is not None:
            label, self._open = self._open
            torch_internals.end_label(label)

    def __call__(self, function: Function) -> Function:
        name, args = self.name, self.args

        @functools.wraps(function)
        def labelled(*positional: Any, **keywords: Any) -> Any:
            with record_function(name, args):
                return function(*positional, **keywords)

        return cast(Function, labelled)

    def _call_end_callbacks_on_future(self, future: Any) -> Any:
        """End the label when `future` completes instead of at the end of the block."""
        if self._open is None:
            return future
        label, self._open = self._open
        return torch_internals.end_label_with_future(label, future)


def record_function(name: str, args: str | None = None):  # type: ignore[no-untyped-def]
    """Name a block, or a function if used as a decorator, for opscope and for torch.profiler."""
    # TorchScript infers the return type, and compiles only the branch that it can prove it takes.
    if torch.jit.is_scripting():
        return _torch_label(name, args)
    else:
        return _torch_label(name, args) if is_dynamo_compiling() else Label(name, args)

"""`record_function`: a label that costs almost nothing while no profiler runs."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch

from opscope import torch_internals
from opscope.torch_internals import ENABLED_FLAG, flag_values, thread_is_profiled
from opscope.uncompiled import compiled_as, never_compile

Function = TypeVar("Function", bound=Callable[..., Any])
_torch_label = torch.profiler.record_function


def _as_torchs(name: str, args: str | None = None):  # type: ignore[no-untyped-def]
    """Stand in for `record_function` in compiled code. TorchScript must infer the return type."""
    return _torch_label(name, args)


class Label:
    """A named range. It looks for a profiler when it is entered, so it can be created before one starts."""

    __slots__ = ("_open", "args", "name")

    def __init__(self, name: str, args: str | None) -> None:
        self.name = name
        self.args = args
        self._open: Any = None  # the innermost open range and those around it, as nested pairs

    @compiled_as(lambda self: self)
    def __enter__(self) -> "Label":
        if flag_values[ENABLED_FLAG] or thread_is_profiled():
            arguments = () if self.args is None else (self.args,)
            self._open = (torch_internals.begin_label(self.name, *arguments), self._open)
        return self

    @never_compile
    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        innermost = self._open
        if innermost is not None:
            label, self._open = innermost
            torch_internals.end_label(label)

    def __call__(self, function: Function) -> Function:
        name = self.name
        args = self.args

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


class _BareLabel(Label):
    """A label without a Python `__init__`, which would be a third of the cost of an idle label."""

    __slots__ = ()
    if not TYPE_CHECKING:
        __init__ = object.__init__


@compiled_as(_as_torchs)
def record_function(name: str, args: str | None = None) -> Label:
    """Return a label that names a `with` block or a decorated function, in opscope and in torch.profiler.

    `args` is a text to record as the label's input. A label costs almost nothing while no profiler runs.
    """
    label = _BareLabel()  # type: ignore[call-arg]
    label.name = name
    label.args = args
    label._open = None  # noqa: SLF001
    return label

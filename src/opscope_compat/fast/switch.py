"""Chooses, as each torch.profiler.profile prepares, between the core and torch's collector."""

import functools
import gc
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch

from opscope_compat.autograd import as_torch
from opscope_compat.fast import recording

_NEED_THE_COLLECTOR = {"export_memory_timeline", "_memory_profile", "experimental_event_tree"}
_preparing = threading.local()
_said: set[str] = set()


applied: list[bool] = []


def apply(replace: Callable[[Any, str, Any], None]) -> None:
    applied.append(True)
    outer, inner = torch.profiler.profiler._KinetoProfile, torch.autograd.profiler.profile
    prepare_outer, prepare_inner, add_metadata = (
        outer.prepare_trace,
        inner._prepare_trace,
        torch.autograd._add_metadata_json,
    )

    @functools.wraps(prepare_outer)
    def prepare_trace(self: Any) -> None:
        _preparing.profile = self
        try:
            prepare_outer(self)
        finally:
            _preparing.profile = None

    @functools.wraps(prepare_inner)
    def _prepare_trace(self: Any) -> None:
        owner = getattr(_preparing, "profile", None)
        if owner is not None and type(self) is inner:
            if reason := _why_torchs(owner, self):
                _say(reason)
            else:
                recording.adopt(self)._prepare_trace()
                return
        recording.end_any_running()
        prepare_inner(self)

    @functools.wraps(add_metadata)
    def _add_metadata_json(key: str, value: str) -> None:
        if not recording.add_metadata(key, value):
            add_metadata(key, value)

    replace(outer, "prepare_trace", prepare_trace)
    replace(inner, "_prepare_trace", _prepare_trace)
    replace(torch.autograd, "_add_metadata_json", _add_metadata_json)


def _say(reason: str) -> None:
    if reason not in _said:
        _said.add(reason)
        print(
            f"opscope: this torch.profiler.profile uses torch's own collector, since {reason}",
            file=sys.stderr,
        )


def _why_torchs(outer: Any, inner: Any) -> str | None:
    # Not at the top: this module loads during `import torch`, which the core itself may have begun.
    from opscope.torch_internals import asks_for_torch_collector

    if torch.__version__ < "2.13":
        return "--fast needs torch 2.13"
    if asks_for_torch_collector(inner.experimental_config) or as_torch.switched_off:
        return "it has experimental options"
    if (
        inner.activity_filters
        or getattr(inner, "_profiler_extensions", None)
        or getattr(outer, "_use_cuspy", False)
    ):
        return "its activities have filters or configs"
    if inner.use_device not in (None, "cuda"):
        return f"it records {inner.use_device}"
    may_want_timeline = inner.record_shapes and inner.profile_memory and inner.with_stack
    functions = (
        gc.get_objects()
        if may_want_timeline
        else [getattr(outer, "on_trace_ready", None), *vars(type(outer)).values()]
    )
    if name := min(
        _names_used_by([*_running_code(), *_code_of(functions)]) & _NEED_THE_COLLECTOR, default=None
    ):
        return f"the program has a call of {name}"
    return None


def _is_the_programs(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).partition(".")[0] not in ("torch", "opscope", "opscope_compat")


def _running_code() -> Iterator[CodeType]:
    frame = inspect.currentframe()
    while frame is not None:
        if _is_the_programs(frame.f_globals):
            yield frame.f_code
        frame = frame.f_back


def _code_of(things: Iterable[object]) -> Iterator[CodeType]:
    for thing in things:
        if type(thing) is FunctionType and _is_the_programs(thing.__globals__):
            yield thing.__code__


def _names_used_by(pending: list[CodeType]) -> set[str]:
    """Which results will be read is known only afterwards, when it is too late, so the code is asked."""
    names: set[str] = set()
    while pending:
        code = pending.pop()
        names.update(code.co_names)
        pending += (constant for constant in code.co_consts if type(constant) is CodeType)
    return names

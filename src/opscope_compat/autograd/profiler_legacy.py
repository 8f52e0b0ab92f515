"""`torch.autograd.profiler_legacy` as it was in torch 1.12.1.

It records with torch's legacy profiler, because nothing else records RPC. If torch has deleted
that profiler, it records with `opscope.standalone`.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import DeviceType
from typing_extensions import deprecated

from opscope_compat import moves, torch_internals
from opscope_compat.autograd import forwarding
from opscope_compat.autograd.base import OldProfile
from opscope_compat.autograd.configs import OPTIONS_OF, ProfilerConfig
from opscope_compat.autograd.profiler_util import (
    MEMORY_EVENT_NAME,
    EventList,
    FunctionEvent,
    _filter_name,
    _filter_stack_entry,
    _rewrite_name,
)
from opscope_compat.warnings import OldUse

__all__ = ["MEMORY_EVENT_NAME", "DeviceType", "EventList", "FunctionEvent", "ProfilerConfig", "ProfilerState"]
__all__ += ["profile", "torch", *forwarding.star_exports(moves.LEGACY)]

if not TYPE_CHECKING:
    _todays_names = forwarding.todays_names(moves.LEGACY, torch_internals.legacy_module())
    __getattr__ = forwarding.module_getattr(moves.LEGACY, _todays_names)

ProfilerState = torch_internals.ProfilerState
_warn_of_profile = OldUse.of(moves.NAMES[f"{moves.LEGACY}.profile"])


def _standalone() -> Any:
    """Return `opscope.standalone`. It is imported late, because the core may be importing torch just now."""
    from opscope import standalone

    return standalone


def _enable_standalone(config: Any) -> None:
    if config not in OPTIONS_OF:
        raise TypeError(
            "This torch has no legacy profiler. Use the ProfilerConfig of opscope_compat instead."
        )
    state, shapes, memory, stack, flops = OPTIONS_OF[config][:5]
    use_cuda = state == ProfilerState.CUDA
    _standalone().enable(
        use_cuda=use_cuda, record_shapes=shapes, profile_memory=memory, with_stack=stack, with_flops=flops
    )


class _IsLegacyEvent(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _standalone().LegacyEvent)


class _ProfilerEvent(metaclass=_IsLegacyEvent):
    """Replaces torch's `ProfilerEvent` in annotations, and accepts a `LegacyEvent` in `isinstance`."""


STAND_INS: dict[str, Any] = {
    "_enable_profiler_legacy": _enable_standalone,
    "_disable_profiler_legacy": lambda options=None: _standalone().disable(),
    "ProfilerEvent": _ProfilerEvent,
    "_ProfilerDisableOptions": lambda cleanup_tls_state, consolidate: None,
}
_enable_profiler_legacy = torch_internals.legacy_binding("_enable_profiler_legacy") or _enable_standalone
_disable_profiler_legacy = (
    torch_internals.legacy_binding("_disable_profiler_legacy") or STAND_INS["_disable_profiler_legacy"]
)
_torch_profile: Any = getattr(torch_internals.legacy_module(), "profile", object)


@deprecated("Use opscope.standalone.profile, unless you profile RPC.", category=None)
class profile(OldProfile, _torch_profile):  # type: ignore[misc]
    """The legacy profiler, with the keywords and results of torch 1.12.1."""

    _unfinished_text = "<unfinished profiler_legacy.profile>"

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool = False,
    ) -> None:
        _warn_of_profile()
        self._set_options(
            enabled, use_cuda, record_shapes, with_flops, profile_memory, with_stack, with_modules
        )
        self.profiler_kind = ProfilerState.CUDA if self.use_device else ProfilerState.CPU

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "use_device" not in state and type(self) is profile:  # torch's own class wrote this pickle
            self.__class__ = _torch_profile
        self.__dict__.update(state)

    def _begin(self) -> None:
        self.entered = True
        self._start_trace()

    def _start_trace(self) -> None:
        _enable_profiler_legacy(self.config())

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> bool | None:
        if not self.enabled:
            return None
        if self.use_device:
            torch.cuda.synchronize()
        self._keep(_parse_legacy_records(_disable_profiler_legacy()))
        return False


def _parse_legacy_records(thread_records: Sequence[Sequence[Any]]) -> list[FunctionEvent]:
    """Return an event for each pair of a push record and a pop record, in order of time."""
    origin = next(
        record for records in thread_records for record in records if record.name() == "__start_profile"
    )
    events = [event for records in thread_records for event in _events_of_thread(records, origin)]
    return sorted(events, key=lambda event: (event.time_range.start, -event.time_range.end))


def _events_of_thread(records: Iterable[Any], origin: Any) -> Iterable[FunctionEvent]:
    host_bytes = device_bytes = 0  # allocated minus freed, so far
    open_ranges: dict[tuple[int, int], tuple[Any, int, int]] = {}
    just_pushed = None
    for record in records:
        kind = record.kind()
        key = (record.handle(), record.node_id())
        if kind == "push":
            # An op that redispatches to itself is pushed twice in a row, and counts once.
            op = (record.name(), record.node_id())
            if not _filter_name(record.name()) and op != just_pushed:
                open_ranges[key] = (record, host_bytes, device_bytes)
                just_pushed = op
            continue
        if kind == "pop" and key not in open_ranges:
            continue
        just_pushed = None
        if kind == "pop":
            push, host_before, device_before = open_ranges.pop(key)
            yield _event(push, record, origin, host_bytes - host_before, device_bytes - device_before)
        elif kind == "memory_alloc":
            host_bytes += record.cpu_memory_usage()
            device_bytes += record.cuda_memory_usage()
            if not open_ranges:
                sizes = {
                    "cpu_memory_usage": record.cpu_memory_usage(),
                    "device_memory_usage": record.cuda_memory_usage(),
                }
                yield FunctionEvent(0, MEMORY_EVENT_NAME, 0, 0, 0, stack=[], is_legacy=True, **sizes)


def _was_shown(frame: str) -> bool:
    """Return whether old torch showed the frame. Today's extra one in a module call would shift the groups."""
    return _filter_stack_entry(frame) and not frame.endswith(": _wrapped_call_impl")


def _event(push: Any, pop: Any, origin: Any, host_bytes: int, device_bytes: int) -> FunctionEvent:
    event = FunctionEvent(
        id=pop.handle(),
        name=_rewrite_name(push.name(), with_wildcard=True),
        thread=push.thread_id(),
        start_us=origin.cpu_elapsed_us(push),
        end_us=origin.cpu_elapsed_us(pop),
        fwd_thread=push.fwd_thread_id(),
        input_shapes=push.shapes(),
        stack=list(filter(_was_shown, push.stack())),
        scope=push.scope(),
        cpu_memory_usage=host_bytes,
        device_memory_usage=device_bytes,
        is_async=push.is_async() or push.thread_id() != pop.thread_id(),
        is_remote=pop.is_remote(),
        sequence_nr=push.sequence_nr(),
        node_id=pop.node_id(),
        is_legacy=True,
        flops=push.flops(),
        trace_name=_rewrite_name(push.name()),
    )
    if push.has_cuda() and not event.is_async and (duration := push.cuda_elapsed_us(pop)) > 0:
        event.append_kernel(push.name(), push.device(), duration)
    return event

"""What an event of a JSON trace is, by its category and by the lane that it is on."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any

from opscope.formats.chrome.arguments import Inputs
from opscope.formats.chrome.columns import Head, LaneId
from opscope.trace.records import (
    BACKWARD_SCOPE,
    ENGINE_PREFIX,
    LAUNCH_CATEGORIES,
    USER_SCOPE,
    EventKind,
    Signature,
    device_number,
)

_OPS = {"cpu_op", "Operator", "operator", "user_annotation"}
_DEVICE_WORK = {"kernel", "gpu_memcpy", "gpu_memset", "gpu_user_annotation", "mtia_ccp_events", "hpu_op"}
_DEVICE_WORK |= {"Kernel", "Memcpy", "Memset"}
_NEVER_ON_THE_HOST = {"Trace", "cuda_sync", "cuda_event", "xpu_sync", "mtia_insight", "cuda_profiler_range"}
_DEVICE_OF_CATEGORY = {
    "mtia_ccp_events": "mtia",
    "mtia_runtime": "mtia",
    "xpu_runtime": "xpu",
    "hpu_op": "hpu",
}
_ASCEND_DEVICE, _ASCEND_RUNTIME, _ASCEND_SUMMARY = "Ascend Hardware", "CANN", "Overlap Analysis"
_LEGACY_DEVICE = "CUDA functions"


class Lane(Enum):
    HOST = auto()
    RUNTIME = auto()
    """Host threads again, as a vendor's library saw them."""
    KERNELS = auto()
    """All that is on it is a device's work."""
    LEGACY = auto()
    """The old profiler's: for each op, the time between its CUDA events, or else its kernels."""
    AWAY = auto()
    """A device's, or a summary. Only an event's category can make it count."""


class Dialect:
    def __init__(
        self,
        heads: Sequence[Head],
        metadata: Mapping[tuple[str, LaneId], dict[str, Any]],
        own: Mapping[str, Any],
    ) -> None:
        """`own` is what an export of ours says of itself."""
        self._processes = {
            pid: str(args.get("name"))
            for (name, (pid, _)), args in metadata.items()
            if name == "process_name"
        }
        # A recording counts synchronizations as device work, as torch.profiler does, and so does its export.
        self._device_work = _DEVICE_WORK | {"cuda_sync"} if own.get("was_recorded") else _DEVICE_WORK
        self._streams = {head.lane_id for head in heads if head.cat in self._device_work}
        self._hosts = {head.lane_id[0] for head in heads if head.cat in _OPS or head.cat in LAUNCH_CATEGORIES}
        self._devices = {pid for pid, _ in self._streams} - self._hosts
        self._is_ascend = not {_ASCEND_DEVICE, _ASCEND_RUNTIME, _ASCEND_SUMMARY}.isdisjoint(
            self._processes.values()
        )
        named = (_DEVICE_OF_CATEGORY[head.cat] for head in heads if head.cat in _DEVICE_OF_CATEGORY)
        self.device: str = own.get("device") or next(named, "npu" if self._is_ascend else "cuda")

    def lane(self, head: Head) -> Lane:
        pid, process = head.lane_id[0], self._processes.get(head.lane_id[0])
        if pid == _LEGACY_DEVICE:
            return Lane.LEGACY
        if self._is_ascend and pid not in self._hosts and process != "Python":
            return {_ASCEND_DEVICE: Lane.KERNELS, _ASCEND_RUNTIME: Lane.RUNTIME}.get(str(process), Lane.AWAY)
        return Lane.AWAY if pid in self._devices or head.lane_id in self._streams else Lane.HOST

    def signature(self, head: Head, inputs: Inputs, is_backward: bool, is_timed_by_events: bool) -> Signature:
        name, category, lane = head.name, head.cat or ("" if head.ph == "X" else "instant"), self.lane(head)
        if inputs.is_plugin:
            return Signature(name, EventKind.PLUGIN, category)
        if category in _OPS or (not category and lane is Lane.HOST):
            is_node = is_backward and not name.startswith(ENGINE_PREFIX)
            scope = USER_SCOPE if category == "user_annotation" else inputs.scope or is_node * BACKWARD_SCOPE
            described = (inputs.dims, inputs.strides, inputs.dtypes, inputs.flops)
            return Signature.of_scope(name, scope, *described, timed_by_events=is_timed_by_events)
        if category in LAUNCH_CATEGORIES:
            return Signature(name, EventKind.OP, category)
        is_work = lane in (Lane.KERNELS, Lane.LEGACY) and head.ph == "X" and not is_timed_by_events
        if (category in self._device_work or is_work) and not inputs.is_uncounted:
            category = category if category in self._device_work else "kernel"
            return Signature(name, EventKind.DEVICE, category, device_type=device_number(self.device))
        is_away = lane not in (Lane.HOST, Lane.RUNTIME) or category in _NEVER_ON_THE_HOST
        category = category or self._processes.get(head.lane_id[0], str(head.pid))
        return Signature(name, EventKind.OTHER, category, is_uncounted=is_away or inputs.is_uncounted)

"""`torch.autograd.profiler_util` as it was in torch 1.12.1."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import DeviceType
from torch.autograd import profiler_util as _torch_module
from torch.autograd.profiler_util import StringTable

from opscope import units
from opscope.trace.records import MEMORY_NAME, Signature
from opscope_compat import moves, torch_internals
from opscope_compat.autograd import forwarding
from opscope_compat.autograd.event_list import OLD_MEMORY_UNITS, EventList, build_table
from opscope_compat.autograd.events import (
    FormattedTimesMixin,
    FunctionEvent,
    FunctionEventAvg,
    Interval,
    Kernel,
)
from opscope_compat.autograd.old_view import is_shown_frame

__all__ = ["MEMORY_EVENT_NAME", "DeviceType", "EventList", "FormattedTimesMixin", "FunctionEvent"]
__all__ += ["FunctionEventAvg", "Interval", "Kernel", "MemRecordsAcc", "StringTable", "torch"]
__all__ = list(dict.fromkeys([*__all__, *_torch_module.__all__, *forwarding.star_exports(moves.UTIL)]))

if not TYPE_CHECKING:
    __getattr__ = forwarding.module_getattr(moves.UTIL, forwarding.todays_names(moves.UTIL, _torch_module))

MEMORY_EVENT_NAME = MEMORY_NAME
_UNRECORDED = frozenset(
    {MEMORY_NAME, "aten::is_leaf", "aten::output_nr", "aten::_version"}
    | {f"profiler::_record_function_{end}" for end in ("enter", "enter_new", "exit")}
)
_NANOSECONDS_FROM = 10**17
"""A larger timestamp must be in nanoseconds. In microseconds, it would be after the year 5138."""
_build_table = build_table
_filter_stack_entry = is_shown_frame


def _attr_formatter(name: str) -> Any:
    return units.time_text(name)


def _filter_name(name: str) -> bool:
    return name in _UNRECORDED


def _rewrite_name(name: str, with_wildcard: bool = False) -> str:
    name = torch_internals.demangle(name) if len(name) > 1 else name
    return Signature(name).key if with_wildcard else name


def _format_time(time_us: float) -> str:
    return units.format_time(time_us)


def _format_time_share(time_us: float, total_time_us: float) -> str:
    return units.format_share(time_us, total_time_us)


def _format_memory(nbytes: int) -> str:
    return units.format_memory(nbytes, OLD_MEMORY_UNITS)


class MemRecordsAcc(_torch_module.MemRecordsAcc):  # type: ignore[misc]
    """Finds the `[event, flag]` records within an interval, which is in microseconds or in nanoseconds."""

    def __init__(self, mem_records: list[Any]) -> None:
        self._records = sorted(mem_records, key=_start_ns)

    def in_interval(self, start_us: float, end_us: float) -> Iterator[Any]:
        start_ns = start_us
        end_ns = end_us
        if start_us < _NANOSECONDS_FROM:
            start_ns = start_us * 1000
            end_ns = end_us * 1000 + 999
        first = bisect_left(self._records, start_ns, key=_start_ns)
        return iter(self._records[first : bisect_right(self._records, end_ns, key=_start_ns)])


def _start_ns(record: Any) -> Any:
    event = record[0]
    return event.start_ns() if hasattr(event, "start_ns") else event.start_us() * 1000

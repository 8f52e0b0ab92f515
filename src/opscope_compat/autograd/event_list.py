"""The old EventList: a real list of events or rows, with the old table, groups and exports."""

import inspect
from collections.abc import Sequence
from typing import Any

from torch.autograd import profiler_util

from opscope.formats.chrome.array import write_array
from opscope.formats.stacks import write_folded
from opscope.formats.table import Layout, device_neutral, render
from opscope.utils.files import StrPath
from opscope_compat.autograd.events import FunctionEventAvg, restore
from opscope_compat.autograd.summing import EventGrouping, sum_rows
from opscope_compat.keywords import with_old_keywords
from opscope_compat.members import with_old_members
from opscope_compat.moves import UTIL, Owner

OLD_MEMORY_UNITS = ("b", "Kb", "Mb", "Gb")
_TODAYS_TABLE_ORDER = list(inspect.signature(profiler_util.EventList.table).parameters)[4:]


def table_keywords(fourth: Any, fifth: Any, later: tuple[Any, ...]) -> dict[str, Any]:
    """Return the fourth and later arguments of `table()` as keywords.

    In old torch they are the header and a flag. Today they start with two column widths.
    """
    fifth_is_width = fifth is None or (type(fifth) is int and fifth > 1)
    is_todays_order = type(fourth) is int or later or (fourth is None and fifth_is_width)
    if not is_todays_order:
        return {"header": fourth, "top_level_events_only": fifth}
    given = (fourth,) if fifth is False else (fourth, fifth, *later)  # False is the default of the fifth
    return dict(zip(_TODAYS_TABLE_ORDER, given, strict=False))


def build_table(
    events: Sequence[Any],
    sort_by: str | None = None,
    header: str | None = None,
    row_limit: int = 100,
    max_src_column_width: int = 75,
    with_flops: bool = False,
    profile_memory: bool = False,
    top_level_events_only: bool = False,
    **newer: Any,
) -> str:
    layout = Layout(
        max_src_column_width,
        header=header,
        top_level_events_only=top_level_events_only,
        memory_units=OLD_MEMORY_UNITS,
        max_stack_frames=5,
        **newer,
    )
    return render(events, sort_by, row_limit, layout, profile_memory, with_flops)


@with_old_members(Owner.EVENTS)
class EventList(profiler_util.EventList):  # type: ignore[misc]
    @with_old_keywords(f"{UTIL}.EventList")
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._use_device = kwargs.pop("use_device", "cuda")
        self._profile_memory = kwargs.pop("profile_memory", False)
        self._with_flops = kwargs.pop("with_flops", False)
        self._tree_built = False
        self._old_style = True
        list.__init__(self, *args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore(self, state, EventList, lambda: vars(EventList()))
        if "_use_cuda" in state:
            self._use_device = "cuda" if self.__dict__.pop("_use_cuda") else None

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int = 75,
        header: str | None = None,
        top_level_events_only: bool = False,
        *later: Any,
        **newer: Any,
    ) -> str:
        options = table_keywords(header, top_level_events_only, later) | newer
        return build_table(
            self,
            sort_by,
            row_limit=row_limit,
            max_src_column_width=max_src_column_width,
            with_flops=self._with_flops,
            profile_memory=self._profile_memory,
            **options,
        )

    def key_averages(
        self,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = False,
    ) -> "EventList":
        if not self._tree_built:
            raise AssertionError("key_averages() needs the event tree. Call _build_tree() first.")
        grouping = EventGrouping(
            group_by_input_shapes, group_by_stack_n, group_by_overload_name, include_python_functions
        )
        rows = sum_rows(self, grouping, FunctionEventAvg)
        return EventList(
            rows,
            use_device=self._use_device,
            profile_memory=self._profile_memory,
            with_flops=self._with_flops,
        )

    def total_average(self) -> FunctionEventAvg:
        total = FunctionEventAvg()
        for event in self:
            total.add(event).key = None
        total.key = "Total"
        return total

    def export_chrome_trace(self, path: StrPath) -> None:
        write_array(self, path)

    def export_stacks(self, path: StrPath, metric: str) -> None:
        supported = self.supported_export_stacks_metrics()
        if metric not in supported:
            raise ValueError(f"The metric must be one of {supported}, not {metric!r}.")
        attribute = device_neutral(metric)
        write_folded(((reversed(event.stack or []), getattr(event, attribute)) for event in self), path)

"""The methods of torch.profiler that profiles, event lists and averages have in common."""

from collections.abc import Sequence

from opscope.formats.table import Layout
from opscope.units import MEMORY_UNITS


class Tabular:
    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
        memory_units: Sequence[str] = MEMORY_UNITS,
        max_stack_frames: int | None = None,
    ) -> str:
        """Return a table in torch.profiler's layout, with a line for each event or row.

        `sort_by` names an attribute, such as "self_cpu_time_total", and puts the largest first. A negative `row_limit`
        or a width of None means no limit. `time_unit` is "s", "ms" or "us". By default each time gets a suitable unit.
        """
        layout = Layout(
            max_src_column_width=max_src_column_width,
            max_name_column_width=max_name_column_width,
            max_shapes_column_width=max_shapes_column_width,
            header=header,
            top_level_events_only=top_level_events_only,
            time_unit=time_unit,
            memory_units=memory_units,
            max_stack_frames=max_stack_frames,
        )
        return self.laid_out(sort_by, row_limit, layout)

    def laid_out(self, sort_by: str | None, row_limit: int, layout: Layout) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        return self.table()

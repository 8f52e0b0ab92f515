"""torch's `table()`, for profiles, events and rows alike."""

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
        """A line per event or row, in torch.profiler's layout. A negative limit, or a width of None, is no limit."""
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

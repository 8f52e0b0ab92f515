"""The base class of `profiler.profile` and `profiler_legacy.profile`."""

from typing import Any

import torch

from opscope.utils.files import StrPath
from opscope_compat import torch_internals
from opscope_compat.autograd.configs import ProfilerConfig
from opscope_compat.autograd.event_list import EventList, table_keywords
from opscope_compat.autograd.events import FunctionEventAvg
from opscope_compat.members import with_old_members
from opscope_compat.moves import Owner
from opscope_compat.warnings import warn_caller


@with_old_members(Owner.PROFILE)
class OldProfile:
    function_events: Any
    profiler_kind: Any
    _unfinished_text: str

    def _set_options(
        self,
        enabled: bool,
        use_cuda: bool,
        record_shapes: bool,
        with_flops: bool,
        profile_memory: bool,
        with_stack: bool,
        with_modules: bool,
    ) -> None:
        self.enabled = enabled
        self.entered = False
        self.function_events = None
        self.record_shapes = record_shapes or with_flops
        self.with_flops = with_flops
        self.profile_memory = profile_memory
        self.with_stack = with_stack
        self.with_modules = with_modules
        self.use_device = "cuda" if use_cuda else None
        if enabled and use_cuda and not torch.cuda.is_available():
            warn_caller("CUDA is not available, disabling CUDA profiling")  # old filters match this text
            self.use_device = None

    def config(self) -> Any:
        flags = (self.record_shapes, self.profile_memory, self.with_stack, self.with_flops, self.with_modules)
        experimental = getattr(self, "experimental_config", None) or torch_internals.ExperimentalConfig()
        return ProfilerConfig(self.profiler_kind, *map(bool, flags), experimental)

    def __enter__(self) -> Any:
        if not self.enabled:
            return None
        if self.entered:
            raise RuntimeError("Profiler context manager is not reentrant")  # old code matches this text
        self._begin()
        return self

    def _begin(self) -> None:
        raise NotImplementedError

    def _keep(self, events: list[Any]) -> None:
        options = {"profile_memory": self.profile_memory, "with_flops": self.with_flops}
        self.function_events = EventList(events, use_device=self.use_device, **options)
        self.function_events._build_tree()  # noqa: SLF001

    def _check_finish(self) -> None:
        if self.function_events is None:
            raise RuntimeError("Profiler didn't finish running")  # old code matches this text

    def _finished_events(self) -> EventList:
        self._check_finish()
        events: EventList = self.function_events
        return events

    def __repr__(self) -> str:
        return self._unfinished_text if self.function_events is None else repr(self.function_events)

    def __str__(self) -> str:
        return self._unfinished_text if self.function_events is None else str(self.function_events)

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
        return self._finished_events().table(
            sort_by=sort_by,
            row_limit=row_limit,
            max_src_column_width=max_src_column_width,
            **table_keywords(header, top_level_events_only, later) | newer,
        )

    def export_chrome_trace(self, path: StrPath) -> None:
        self._finished_events().export_chrome_trace(path)

    def export_stacks(self, path: StrPath, metric: str = "self_cpu_time_total") -> None:
        events = self._finished_events()
        if not self.with_stack:
            raise AssertionError("export_stacks() requires with_stack=True")  # torch's text
        events.export_stacks(path, metric)

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        return self._finished_events().key_averages(group_by_input_shape, group_by_stack_n)

    def total_average(self) -> FunctionEventAvg:
        return self._summable().total_average()

    @property
    def self_cpu_time_total(self) -> Any:
        return self._summable().self_cpu_time_total

    def _summable(self) -> EventList:
        """Return events or rows that add up to the totals of the profile."""
        return self._finished_events()

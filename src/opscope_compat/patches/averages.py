"""Sums torch's own events our way, which more than pays for the members that the shim adds to them."""

import functools
import inspect
from typing import Any

from torch.autograd import profiler_util as torch_util

from opscope_compat.autograd.summing import Grouping, Summer
from opscope_compat.members import is_customized
from opscope_compat.patches import undo


def speed_up() -> None:
    """Call it before torch's classes are handed out."""
    original = torch_util.EventList.key_averages
    hides_python_calls = "include_python_functions" in inspect.signature(original).parameters
    row_class = torch_util.FunctionEventAvg
    summer = Summer(torch_util.FunctionEvent, row_class, vars(row_class()), _keeps_labels_apart())

    @functools.wraps(original)
    def key_averages(
        self: Any,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = not hides_python_calls,
    ) -> Any:
        grouping = Grouping(
            group_by_input_shapes, group_by_stack_n, group_by_overload_name, include_python_functions
        )
        if not self._tree_built or group_by_stack_n < 0 or is_customized(row_class, "add"):
            return original(self, *grouping[: original.__code__.co_argcount - 1])
        rows: Any = list.__new__(torch_util.EventList)
        rows.extend(summer.rows(self, grouping))
        vars(rows).update(
            _use_device=self._use_device,
            _profile_memory=self._profile_memory,
            _with_flops=self._with_flops,
            _tree_built=False,
        )
        return rows

    undo.replace(torch_util.EventList, "key_averages", key_averages)


def _keeps_labels_apart() -> bool:
    """Whether this torch gives a label and an op of one name a row each."""
    label, op = (torch_util.FunctionEvent(0, "name", 0, 0, 1, stack=[]) for _ in range(2))
    label.is_user_annotation = True
    events = torch_util.EventList([label, op])
    events._tree_built = True  # noqa: SLF001
    return len(events.key_averages()) == 2

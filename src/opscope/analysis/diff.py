"""What grew from one profile to another, in total. `opscope diff` compares steps instead: see gate.py."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from opscope import old_paths
from opscope.analysis.averages import Average, Grouping, sum_events
from opscope.trace.trace import Trace

TOTAL = "(total)"
_MEASURES = {
    "Self CPU": "self_cpu_time_total",
    "Self device": "self_device_time_total",
    "Self CPU memory": "self_cpu_memory_usage",
    "Self device memory": "self_device_memory_usage",
}


class Change(NamedTuple):
    measure: str
    name: str
    before: float
    after: float
    weight: float
    """The growth, as a share of the measure's total before."""

    @property
    def percent(self) -> float:
        return 100 * (self.after - self.before) / self.before if self.before else float("inf")


def _sums(rows: Iterable[Average], attribute: str) -> Counter[str]:
    sums: Counter[str] = Counter()
    for row in rows:
        is_span_of_others = row.kind.is_beside_ops or (
            row.device_type.name != "CPU" and row.is_user_annotation
        )
        is_counted_in_kernels = (
            attribute == "self_device_time_total" and row.device_type.name == "CPU" and not row.is_legacy
        )
        if not is_span_of_others:
            amount = max(getattr(row, attribute), 0)  # frees are not growth
            sums[row.key] += amount
            sums[TOTAL] += 0 if is_counted_in_kernels else amount
    return sums


def changes(before: Trace, after: Trace) -> list[Change]:
    """Per measure that both recorded: the total, then each name, most grown first."""
    found = []
    rows = [sum_events(trace, Grouping()).values() for trace in (before, after)]
    for measure, attribute in _MEASURES.items():
        if "memory" in measure and not (before.info.profile_memory and after.info.profile_memory):
            continue
        old, new = (_sums(one, attribute) for one in rows)
        whole = old[TOTAL] or new[TOTAL]
        listed = [
            Change(measure, name, old[name], new[name], (new[name] - old[name]) / whole)
            for name in old | new
            if whole
        ]
        found += sorted(listed, key=lambda change: (change.name != TOTAL, -change.weight))
    return found


def regressions(found: Iterable[Change], threshold: float, min_share: float) -> list[Change]:
    """Those that grew by more than `threshold` percent of themselves and `min_share` percent of the total."""
    return [
        one
        for one in found
        if one.percent > threshold and (one.name == TOTAL or 100 * one.weight > min_share)
    ]


if not TYPE_CHECKING:
    __getattr__ = old_paths.moved_names(__name__)

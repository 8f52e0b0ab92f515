"""Describes ranks and stragglers in words."""

from itertools import groupby

from opscope.analysis.ranks.stragglers import Straggler
from opscope.analysis.ranks.waits import KERNELS, Waits
from opscope.units import format_time

ACTIVITIES = {
    KERNELS: "in kernels",
    "copies": "in copies on its device",
    "compile": "compiling",
    "no_core": "waiting for a CPU core",
    "data_loading": "loading data",
    "garbage_collection": "collecting garbage",
    "forward": "in forward ops",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer",
    "waiting": "blocked",
    "python": "in Python",
    "allocator": "in the device's allocator",
    "host_sync": "with an idle device after a synchronization",
    "host_op": "in long ops on the host",
    "launch_bound": "with its device waiting for launches",
    "queued": "with work queued on an idle device",
    "other_device": "waiting for its other devices",
}
_MOST_NAMED = 8


def as_ranges(numbers: list[int]) -> str:
    """Write sorted numbers in short form, such as "0-3, 7"."""
    ranges = []
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ", ".join(ranges)


def names_of(members: list[Waits]) -> str:
    ranks = [member.rank for member in members if member.rank is not None]
    return as_ranges(ranks) or ", ".join(member.name for member in members[:_MOST_NAMED])


def describe_straggler(late: Straggler) -> str:
    sentences = [f"The other ranks wait {format_time(late.lead_us)} longer than this rank in each step."]
    if late.late_steps < 0.9 * late.steps:
        sentences.append(f"That is the mean: it is late in {late.late_steps:,} of {late.steps:,} steps.")
    if late.excess and late.excess.activity in ACTIVITIES:
        activity, place, us_per_step = late.excess
        mostly = f", mostly at {place}" if place else ""
        sentences.append(
            f"In a late step, it spends {format_time(us_per_step)} more than they do {ACTIVITIES[activity]}{mostly}."
        )
    else:
        sentences.append("Its profile does not show what it does in that time.")
    if late.also_late:
        sentences.append(f"These ranks are late too: {names_of(late.also_late)}.")
    return " ".join(sentences)

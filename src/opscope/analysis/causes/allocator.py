"""The allocator asks the system for memory, and gives it back, in each step."""

from collections import Counter

import numpy as np

from opscope.analysis.account.segments import State
from opscope.analysis.account.vocabulary import ALLOCATOR_CALLS, FREE_CALLS
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.analysis.evidence import Breakdown, Evidence, Part

_LEAST_SHARE = 0.15
_LEAST_DEVICE_SHARE = 0.1
_LONGEST_FAULT_NS = 20_000
"""If the kernel's time for each fault is longer than this, it is doing something else."""
_PAGE_BYTES = 4096
_MANY_TIMES = 20


class Allocator(Cause):
    name = "allocator"
    order = 58
    example = """
        import ctypes

        if not SLOW:  # These are the settings of the advice, for a process that has already started.
            ctypes.CDLL(None).mallopt(-4, 0)
            ctypes.CDLL(None).mallopt(-1, 2**31 - 1)
        x = torch.ones(10_000_000)

        def run():
            for _ in range(20):
                with torch.profiler.record_function("step"):
                    (x * 2).relu()
    """

    def find(self, case: Case) -> Diagnosis | None:
        calls = case.timetable.named(*ALLOCATOR_CALLS)
        cost = case.host_cost(case.timetable.during(calls))
        if not case.is_large(cost, _LEAST_DEVICE_SHARE) or not case.recurs(cost):
            return None
        spans = case.trace.spans
        each = np.count_nonzero(case.steps.counted_time.holds(spans.start[calls])) / case.step_count
        amounts = cost.between(spans.start[calls], spans.end[calls])
        return Diagnosis(
            cost=cost,
            saved_ns=cost.total,
            where=case.place_of_ops(calls, amounts)[0],
            detail=f"A step makes {each:,.1f} calls that allocate or free the device's memory. "
            f"Most of the time is in {case.largest_op(calls, amounts)}.",
            advice=_advice_for_a_device(case),
        )

    def find_in_the_rest(self, case: Case) -> Diagnosis | None:
        """Look for page faults, which are spread over the ops that use new memory."""
        usage = case.steps.usage
        machine = case.machine
        if case.uses_device or not usage.is_known or machine is None or machine.threads > machine.cores:
            return None
        rest = case.unclaimed(case.account.states[State.OP])
        faults, system_ns, cpu_ns = (
            usage.during(count, rest) for count in ("page_faults", "system_ns", "cpu_ns")
        )
        cost_ns = rest.total * system_ns / max(cpu_ns, 1)
        growth = np.ptp(usage.resident_bytes(case.end))
        is_reusable = (
            faults * _PAGE_BYTES > 4 * growth
        )  # Memory that the program keeps must be faulted in once.
        if (
            cost_ns < _LEAST_SHARE * case.time.total
            or system_ns > _LONGEST_FAULT_NS * faults
            or not is_reusable
        ):
            return None
        advice = (
            "Keep freed memory in the process: start it with MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=2147483647, "
            "or preload tcmalloc or jemalloc. It will hold more memory."
        )
        if {"tuned_malloc", "other_malloc"}.intersection(machine.switches):
            advice = "Reuse large tensors with out= or in-place ops, or set THP_MEM_ALLOC_ENABLE=1."
        segments = case.account.segments
        by_segment = usage.between("page_faults", segments.edges[:-1], segments.edges[1:])
        by_segment *= case.account.lengths(rest) > 0
        frames = case.functions.place[segments.frame]
        return Diagnosis(
            cost=cost_ns,
            saved_ns=cost_ns,
            evidence=_faults_by_line(case, case.functions.by_name(frames, by_segment), faults, cost_ns),
            where=case.functions.largest(frames, by_segment) or "the CPU's allocator",
            detail=f"A step has {faults / case.step_count:,.0f} page faults, as freed memory goes back to Linux.",
            advice=advice,
        )


def _faults_by_line(case: Case, by_line: Counter[str], faults: float, cost_ns: float) -> Evidence | None:
    if not (total := by_line.total()):
        return None
    parts = []
    for line, count in by_line.items():
        each_step = faults * count / total / case.step_count
        parts.append(Part(line, f"{each_step:,.0f} page faults in a step", cost_ns * count / total))
    title = "The time in Linux, split by each line's page faults"
    return Evidence(breakdowns=[Breakdown.of(title, "ns", parts, case.time.total)])


def _advice_for_a_device(case: Case) -> str:
    """Emptying the cache frees many blocks at once. Without a cache, each block is freed between two launches."""
    timetable = case.timetable
    frees = timetable.spans.start[timetable.named(*FREE_CALLS)]
    launches_before = np.sort(timetable.caused_at[timetable.device_work]).searchsorted(frees)
    if len(np.unique(launches_before)) >= _MANY_TIMES * len(case.steps):
        return "Turn on the caching allocator: unset PYTORCH_NO_CUDA_MEMORY_CACHING and PYTORCH_NO_HIP_MEMORY_CACHING."
    advice = "Remove any torch.cuda.empty_cache() from the loop."
    if case.machine is None or "expandable_segments" not in case.machine.switches:
        advice += " If the sizes of your tensors vary, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    return advice

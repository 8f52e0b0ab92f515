"""The job has more threads than cores, a CPU quota, or a crowded machine."""

from math import ceil

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.context import Machine

_LEAST_SHARE = 0.15
_LEAST_WAIT_NS = 50_000_000
_MOST_OF_AN_OP = 0.9
_NS_PER_SWITCH = 10_000
"""What it costs, in all, to put one of an op's threads to sleep and to wake it again."""


class CpuContention(Cause):
    name = "cpu_contention"
    order = 5
    needs_steps = False
    example = """
        import os

        torch.set_num_threads(min(8 * os.cpu_count(), 256) if SLOW else 1)
        model = nn.Sequential(*(nn.Sequential(nn.Linear(128, 128), nn.GELU()) for _ in range(6)))

        def run():
            for _ in range(40):
                with torch.profiler.record_function("step"):
                    model(torch.ones(128, 128)).mean().backward()
    """

    def find(self, case: Case) -> Diagnosis | None:
        machine = case.machine
        if machine is None or not case.steps.usage.is_known:
            return None
        waits = case.host_cost(case.account.core_waits)
        if machine.threads > ceil(machine.cores_per_rank) and not case.uses_device:
            return _too_many_threads(case, machine, waits)
        return _crowded(case, machine, waits)


def _too_many_threads(case: Case, machine: Machine, waits: Intervals) -> Diagnosis | None:
    phases = case.account.phases
    in_ops = case.unclaimed(phases["forward"] | phases["backward"] | phases["optimizer"])
    cores = max(int(machine.cores_per_rank), 1)
    switching_ns = _NS_PER_SWITCH * case.steps.usage.during("switches", in_ops) / cores
    cost_ns = max(waits.total, min(switching_ns, _MOST_OF_AN_OP * in_ops.total))
    if cost_ns < _LEAST_SHARE * case.time.total:
        return None
    return Diagnosis(
        cost=cost_ns,
        # Under a quota, the threads use up the time sooner, but the job would not get more of it with fewer.
        saved_ns=None if machine.threads * machine.ranks <= machine.cores else cost_ns,
        where="torch.set_num_threads",
        detail=f"Each op is split over {machine.threads} threads, but {_limit_in_words(machine)}.",
        advice=f"Use {cores} threads, with torch.set_num_threads({cores}) or OMP_NUM_THREADS={cores}.",
    )


def _crowded(case: Case, machine: Machine, waits: Intervals) -> Diagnosis | None:
    threads = 1 if case.uses_device else machine.threads
    workers = max((loader.workers for loader in case.trace.info.context.loaders), default=0)
    has_own_rivals = workers > 0 and workers + threads > machine.cores_per_rank
    # The job's own workers do work that it needs, so some waiting for them is no loss.
    if waits.total < max(_LEAST_SHARE * (2 if has_own_rivals else 1) * case.time.total, _LEAST_WAIT_NS):
        return None
    advice = "Stop the other busy processes on this machine, or give the job cores of its own."
    if machine.usable_cores < machine.cores:
        advice = "Raise the job's CPU quota, or stop the other processes that share it."
    if has_own_rivals:
        advice += f" The job's own {workers} workers and {threads} threads also need more cores than it has."
    elif threads > 1:
        advice += f" If you cannot, use fewer than {threads} threads."
    return Diagnosis(
        cost=waits,
        saved_ns=None if has_own_rivals else waits.total,
        where="the machine",
        detail=f"The main thread is ready to run, but has no core. In all, {_limit_in_words(machine)}.",
        advice=advice,
    )


def _limit_in_words(machine: Machine) -> str:
    shared = f", for {machine.ranks} ranks" if machine.ranks > 1 else ""
    if machine.usable_cores < machine.cores:
        return f"the CPU quota is {machine.usable_cores:g} of the {machine.cores} cores{shared}"
    return f"the number of usable cores is {machine.cores}{shared}"

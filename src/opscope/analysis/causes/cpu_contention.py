"""The job has more threads than cores, a CPU quota, or a crowded machine."""

from math import ceil

from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.context import Machine

_LEAST_SHARE = 0.15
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
        usage = case.steps.usage
        if machine is None or not usage.is_known:
            return None
        waits = case.host_cost(case.account.core_waits)
        cores = max(int(machine.usable_cores / machine.ranks), 1)
        has_too_many = machine.threads > ceil(machine.usable_cores / machine.ranks) and not case.uses_device
        cost_ns = float(waits.total)
        if has_too_many:
            in_ops = case.unclaimed(
                case.account.phases["forward"]
                | case.account.phases["backward"]
                | case.account.phases["optimizer"]
            )
            switching_ns = _NS_PER_SWITCH * usage.during("switches", in_ops) / cores
            cost_ns = max(cost_ns, min(switching_ns, 0.9 * in_ops.total))
        if cost_ns < _LEAST_SHARE * case.time.total:
            return None
        limit = _limit_in_words(machine)
        if has_too_many:
            return Diagnosis(
                cost=cost_ns,
                saved_ns=cost_ns,
                where="torch.set_num_threads",
                detail=f"Each op is split over {machine.threads} threads, but {limit}.",
                advice=f"Call torch.set_num_threads({cores}), or set OMP_NUM_THREADS={cores} and remove that call.",
            )
        workers = max((loader.workers for loader in case.trace.info.context.loaders), default=0)
        advice = "Stop the other busy processes on this machine, or give the job cores of its own."
        if workers and workers + (1 if case.uses_device else machine.threads) > cores:
            advice = (
                f"Use fewer workers than {workers}, or fewer threads than {machine.threads}, so that all fit."
            )
        elif machine.threads > 1 and not case.uses_device:
            advice += f" If you cannot, use fewer than {machine.threads} threads."
        return Diagnosis(
            cost=waits,
            saved_ns=cost_ns,
            where="the machine",
            detail=f"The main thread is ready to run, but has no core. In all, {limit}.",
            advice=advice,
        )


def _limit_in_words(machine: Machine) -> str:
    shared = f", for {machine.ranks} ranks" if machine.ranks > 1 else ""
    if machine.usable_cores < machine.cores:
        return f"the CPU quota is {machine.usable_cores:g} of the {machine.cores} cores{shared}"
    return f"the number of usable cores is {machine.cores}{shared}"

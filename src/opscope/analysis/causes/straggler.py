"""The other ranks wait for one late rank."""

from collections.abc import Iterable

from opscope.analysis.causes.cause import Cause, Found
from opscope.analysis.causes.finding import Finding
from opscope.analysis.evidence import Breakdown, Evidence, Part
from opscope.analysis.ranks.stragglers import Straggler as LateRank
from opscope.analysis.ranks.stragglers import Stragglers
from opscope.analysis.ranks.waits import KERNELS
from opscope.analysis.ranks.wording import ACTIVITIES, describe_straggler


class Straggler(Cause):
    name = "straggler"
    order = 0
    example_needs = "ranks"
    example = """
        weights = torch.ones(512, 512)

        def run():
            for _ in range(16):
                with torch.profiler.record_function("step"):
                    for _ in range(8 if SLOW and torch.distributed.get_rank() == 1 else 2):
                        weights @ weights
                    torch.distributed.all_reduce(torch.ones(8))
    """

    def find_across_ranks(self, stragglers: Stragglers) -> Iterable[Found]:
        for late in stragglers.found():
            finding = Finding(
                self.name, late.share, late.where, _advice(late), describe_straggler(late), saving=late.share
            )
            yield Found(finding, _evidence(late), late.rank)


def _evidence(late: LateRank) -> Evidence:
    lead_ns = 1000 * late.lead_us
    own_ns = 1000 * late.own_wait_us
    waits = [
        Part("the median of the other ranks", "", own_ns + lead_ns),
        Part(f"less {late.where}", "", -own_ns),
    ]
    breakdowns = [Breakdown("The wait in collectives, in a mean step", "ns", waits, lead_ns / late.share)]
    if late.excess and late.excess.activity in ACTIVITIES:
        activity, place, us_per_step = late.excess
        part = Part(place or "no single line", ACTIVITIES[activity], 1000 * us_per_step)
        title = f"What takes {late.where} longer than the other ranks, in a late step"
        breakdowns.append(Breakdown(title, "ns", [part], None))
    return Evidence(breakdowns=breakdowns)


def _advice(late: LateRank) -> str:
    if late.excess is None or late.excess.activity not in (KERNELS, "forward", "backward"):
        return "Run opscope explain on this rank's file alone. Compare its data and machine with the other ranks."
    if late.is_a_stage:
        return "Move layers from this stage of the pipeline to the other stages."
    return "Compare the sizes of its inputs with the other ranks'. If they are equal, check its device and machine."

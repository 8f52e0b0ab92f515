"""The other ranks wait for one late rank."""

from collections.abc import Iterable

from opscope.analysis.causes.cause import Cause
from opscope.analysis.causes.finding import Finding
from opscope.analysis.ranks.stragglers import Stragglers
from opscope.units import format_time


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

    def find_across_ranks(self, stragglers: Stragglers) -> Iterable[tuple[int, Finding]]:
        advice = "Run opscope explain on this rank's file alone. Compare its data and machine with the other ranks."
        for late in stragglers.found():
            detail = f"The other ranks wait {format_time(late.lead_us)} longer than this rank in each step."
            yield late.rank, Finding(self.name, late.share, late.where, advice, detail, saving=late.share)

"""The ranks have unequal work, and no one rank is to blame. Each step lasts as long as its slowest rank."""

from collections.abc import Iterable

from opscope.analysis.causes.cause import Cause, Found
from opscope.analysis.causes.finding import Finding
from opscope.analysis.evidence import Breakdown, Evidence, Part
from opscope.analysis.ranks.stragglers import Stragglers
from opscope.analysis.ranks.wording import names_of
from opscope.units import format_time

_LEAST_SHARE = 0.2


class Imbalance(Cause):
    name = "imbalance"
    order = 1
    example_needs = "ranks"
    example = """
        weights = torch.ones(512, 512)

        def run():
            for step in range(16):
                with torch.profiler.record_function("step"):
                    has_long_samples = step % 2 == torch.distributed.get_rank()
                    for _ in range((11 if has_long_samples else 1) if SLOW else 6):
                        weights @ weights
                    torch.distributed.all_reduce(torch.ones(8))
    """

    def find_across_ranks(self, stragglers: Stragglers) -> Iterable[Found]:
        for cluster in stragglers.clusters:
            # With equal work, each rank would need the mean time, and not the longest.
            lost = cluster.waiting.mean(axis=0) - cluster.waiting.min(axis=0)
            share = cluster.share(lost)
            if cluster.straggler or cluster.is_a_pipeline or not cluster.is_large(lost):
                continue
            if share < _LEAST_SHARE and not cluster.always_early:
                continue
            each = format_time(float(lost.sum() / cluster.steps.sum()) / 1000)
            detail = (
                f"No one rank is the latest. In each step, a rank waits {each} for the latest, on average."
            )
            if cluster.always_early:
                detail += f" These are early in nearly every step: {names_of(cluster.always_early)}."
            advice = (
                "Give the ranks equal work in each step, for example by batching samples of similar length."
            )
            ranks = len(cluster.members)
            waits = (cluster.waiting - cluster.waiting.min(axis=0)).sum(axis=1).tolist()
            parts = [
                Part(rank.name, "waiting", wait) for rank, wait in zip(cluster.members, waits, strict=True)
            ]
            breakdown = Breakdown.of(
                "Each rank's wait for the latest", "ns", parts, ranks * float(cluster.wall.sum())
            )
            yield Found(
                Finding(self.name, share, f"{ranks} ranks", advice, detail, saving=share),
                Evidence(breakdowns=[breakdown]),
            )

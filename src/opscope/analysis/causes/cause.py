"""What each cause of slow steps must provide."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.finding import Finding
from opscope.analysis.evidence import Evidence
from opscope.analysis.ranks.stragglers import Stragglers


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """What a cause has found in one profile."""

    cost: Intervals | float
    """The moments that the cause takes, which later causes cannot claim. A cost that is spread thinly is a number."""
    saved_ns: float | None
    """The time that following the advice should save, or None if the profile cannot tell."""
    where: str
    advice: str
    detail: str = ""
    bytes_per_step: int | None = None
    evidence: Evidence | None = None
    """A cause needs this only if its figure is not the time of `cost`."""


class Found(NamedTuple):
    """A finding, with the profile that shows it best."""

    finding: Finding
    evidence: Evidence = Evidence()
    rank: int | None = None
    file: int | None = None
    """The position among the files that were explained. If it is None, `rank` says which file is meant."""
    device: str = ""


class Cause:
    name: ClassVar[str]
    order: ClassVar[int]
    """Causes claim time in this order, so a specific cause must have a lower number than a general one."""
    needs_steps: ClassVar[bool] = True
    """Whether the cause could mistake a program's set-up for its real work."""
    example: ClassVar[str]
    """A program that defines `run()`. It has the cause if `SLOW` is true, and follows the advice if not.

    `torch`, `nn` and `time` are imported. For CUDA, so are `launch` and `compute_on_host`, which take
    `microseconds`. If a line ends in `# cause`, the finding must name that line.
    """
    example_needs: ClassVar[Literal["cpu", "cuda", "ranks"]] = "cpu"

    def find(self, case: Case) -> Diagnosis | None:
        """Look for the cause in one profile."""
        return None

    def find_in_the_rest(self, case: Case) -> Diagnosis | None:
        """Look again, after all causes have claimed their time, if `find` has found nothing."""
        return None

    def find_across_ranks(self, stragglers: Stragglers) -> Iterable[Found]:
        """Look for the cause by comparing ranks."""
        return ()

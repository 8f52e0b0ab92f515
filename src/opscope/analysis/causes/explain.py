"""The findings of one profile or of a job's ranks. Of each profile only its findings are kept."""

from collections import Counter
from dataclasses import replace

import numpy as np

from opscope.analysis.account.steps import INCOMPLETE, Steps
from opscope.analysis.account.timetable import PHASES, Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.allocations.leaks import LEAST_STEPS
from opscope.analysis.causes.detection import ADVICE, LEAST_SHARE, Causes
from opscope.analysis.causes.finding import Finding
from opscope.analysis.ranks.stragglers import Stragglers, place_of
from opscope.trace.context import Context
from opscope.trace.trace import Trace
from opscope.units import format_time

_MOST_NAMED = 3


def describe_steps(steps: Steps) -> str:
    counted = steps.counted
    typical = format_time(float(np.median(steps.wall[counted])) / 1000)
    if len(steps) == 1:
        return f"One step of {typical}: {steps.sign}."
    text = f"{len(counted):,} of {len(steps):,} steps are counted, with a median of {typical}. A step is {steps.sign}."
    apart = np.setdiff1d(np.arange(len(steps)), counted).tolist()
    named = [
        _describe_step(steps, at)
        for at in sorted(sorted(apart, key=lambda at: -steps.wall[at])[:_MOST_NAMED])
    ]
    more = f", and {len(apart) - len(named):,} more" if len(apart) > len(named) else ""
    share = steps.wall[apart].sum() / max(steps.wall.sum(), 1)
    text += f"\nSet apart, {share:.0%} of the steps' time: {', '.join(named)}{more}." if apart else ""
    return text + _describe_the_start(steps) + _describe_the_end(steps)


def _describe_the_start(steps: Steps) -> str:
    """Such as an encoder's pass, before the tokens of its decoder."""
    length = steps.work.before(steps.start[:1]).item()
    if not steps.are_guessed or length < steps.wall.sum() / 3:
        return ""
    seconds = (steps.start[0] - steps.timetable.trace.info.start_ns) / 1e9
    return f"\nBefore the first step come {format_time(length / 1000)} of ops: see --time :{seconds:.3f}"


def _describe_the_end(steps: Steps) -> str:
    """Such as an evaluation after the training."""
    timetable = steps.timetable
    edges = steps.end[-1:], np.append(0, timetable.in_torch.end)[-1:]
    length = timetable.whole.between(*edges).item()
    if length < steps.wall.sum() / 3:
        return ""
    phase = max(PHASES, key=lambda phase: timetable.phases[phase].between(*edges).item())
    seconds = (steps.end[-1] - timetable.trace.info.start_ns) / 1e9
    return (
        f"\nAfter the last step come {format_time(length / 1000)}, mostly {phase}: see --time {seconds:.3f}:"
    )


def _describe_step(steps: Steps, at: int) -> str:
    if steps.kinds[at] == INCOMPLETE:
        return f"step {steps.numbers[at]} ({INCOMPLETE})"
    edges = steps.start[at : at + 1], steps.end[at : at + 1]
    phase = max(PHASES, key=lambda phase: steps.timetable.phases[phase].between(*edges).item())
    return (
        f"step {steps.numbers[at]} ({steps.kinds[at]}, {format_time(steps.wall[at] / 1000)}, mostly {phase})"
    )


def _would_see_more(steps: Steps, causes: Causes) -> list[str]:
    info, found = steps.timetable.trace.info, []
    if causes.lacks_steps:
        found.append(
            "--step-on, or a record_function around each step, would tell the work from the start-up"
        )
    if not info.with_stack:
        more = ", and tell steps from a model's layers" if steps.are_guessed else ""
        found.append(f"with_stack=True (--stack) would name your functions{more}")
    if not info.profile_memory:
        found.append("profile_memory=True (--memory) would find leaks")
    elif len(steps.counted) < LEAST_STEPS:
        found.append(f"{LEAST_STEPS} steps or more would find leaks")
    if info.from_json and info.context == Context():
        found.append(
            "a profile recorded by opscope would have garbage collections and the compiler's reasons"
        )
    if not causes.uses_device and len(steps.timetable.rows(Meaning.RUNTIME_CALL)):
        found.append("recording the device's kernels would tell why it is idle")
    return found


class Explainer:
    def __init__(self) -> None:
        self.profiles = 0
        self.steps_in_words = ""
        """The first profile's."""
        self.hints: dict[str, None] = {}
        self.stragglers = Stragglers()
        self._dearest: dict[str, Finding] = {}
        self._ranks: dict[str, int | None] = {}
        self._shares: dict[str, float] = {}
        self._counts = Counter[str]()

    def add(self, trace: Trace) -> None:
        self.add_steps(Steps(Timetable(trace)))

    def add_steps(self, steps: Steps) -> None:
        causes, rank = Causes(steps), steps.timetable.trace.info.rank
        self.profiles += 1
        self.steps_in_words = (
            self.steps_in_words or f"{describe_steps(steps)}\n{causes.device_remark()}".strip()
        )
        self.hints |= dict.fromkeys(_would_see_more(steps, causes))
        if rank is not None:
            self.stragglers.add(rank, steps)
        for one in causes.findings():
            self._shares[one.cause] = self._shares.get(one.cause, 0) + one.share
            self._counts[one.cause] += 1
            earlier = self._dearest.setdefault(one.cause, one)
            if (one.share, one.bytes_per_step or 0) >= (earlier.share, earlier.bytes_per_step or 0):
                self._dearest[one.cause], self._ranks[one.cause] = one, rank

    def _of_all(self, cause: str) -> Finding:
        finding, rank = self._dearest[cause], self._ranks[cause]
        if self.profiles == 1:
            return finding
        most = "" if rank is None else f", most in rank {rank}"
        detail = (
            f"{finding.detail} Found in {self._counts[cause]} of {self.profiles} profiles{most}.".lstrip()
        )
        return replace(finding, share=self._shares[cause] / self.profiles, detail=detail)

    def rank_of(self, finding: Finding) -> int | None:
        """The one in which it shows best."""
        late = (one.rank for one in self.stragglers.found() if place_of(one) == finding.where)
        return next(late, self._ranks.get(finding.cause))

    def findings(self) -> list[Finding]:
        """A share is the mean over the profiles. The wait for a straggler does not count as communication too."""
        found, stragglers = [], self.stragglers.found()
        for one in stragglers:
            detail = f"The others wait {format_time(one.lead_us)} longer than it does in a step."
            found.append(Finding("straggler", one.share, place_of(one), ADVICE["straggler"], detail))
        for finding in map(self._of_all, self._dearest):
            if finding.cause == "exposed_communication" and stragglers:
                waited = sum(one.share * (one.peers - 1) for one in stragglers) / self.profiles
                finding = replace(finding, share=finding.share - waited)
                if finding.share < LEAST_SHARE[finding.cause]:
                    continue
            found.append(finding)
        return sorted(found, key=lambda finding: -finding.share)

"""Combines the findings of one or more profiles, and describes their steps in words."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opscope.analysis.account.steps import INCOMPLETE, Steps
from opscope.analysis.account.timetable import PHASES, Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.allocations.leaks import LEAST_STEPS
from opscope.analysis.causes.detection import ADVICE, LEAST_SHARE, Causes
from opscope.analysis.causes.finding import Finding
from opscope.analysis.ranks.stragglers import Stragglers
from opscope.trace.context import Context
from opscope.trace.tables import Array
from opscope.trace.trace import Trace
from opscope.units import format_time

_MOST_NAMED = 3


def describe_steps(steps: Steps) -> str:
    median = format_time(float(np.median(steps.wall[steps.counted])) / 1000)
    if len(steps) == 1:
        return f"There is one step, of {median}. It is {steps.definition}."
    text = f"{len(steps.counted):,} of {len(steps):,} steps are counted, with a median of {median}."
    lines = [f"{text} A step is {steps.definition}."]
    if uncounted := np.setdiff1d(np.arange(len(steps)), steps.counted).tolist():
        longest = sorted(uncounted, key=lambda step: -steps.wall[step])[:_MOST_NAMED]
        named = ", ".join(_describe_step(steps, step) for step in sorted(longest))
        more = f" and {len(uncounted) - _MOST_NAMED:,} more" if len(uncounted) > _MOST_NAMED else ""
        share = steps.wall[uncounted].sum() / max(steps.wall.sum(), 1)
        lines.append(f"Not counted: {named}{more}, {share:.0%} of the time.")
    return "\n".join([*lines, *_describe_other_work(steps)])


def _describe_other_work(steps: Steps) -> Iterator[str]:
    """Point out long work before or after the steps, such as an encoder's pass or an evaluation after training."""
    timetable = steps.timetable
    origin = timetable.trace.info.start_ns
    noticeable_ns = steps.wall.sum() / 3
    before_ns = steps.work.before(steps.start[:1]).item()
    if steps.are_guessed and before_ns >= noticeable_ns:
        option = f"--time :{(steps.start[0] - origin) / 1e9:.3f}"
        yield f"Before the first step, ops run for {format_time(before_ns / 1000)}. Use {option} to see them."
    edges = steps.end[-1:], np.append(0, timetable.in_torch.end)[-1:]
    after_ns = timetable.whole.between(*edges).item()
    if after_ns >= noticeable_ns:
        option = f"--time {(steps.end[-1] - origin) / 1e9:.3f}:"
        length = f"{format_time(after_ns / 1000)} (mostly {_longest_phase(timetable, *edges)})"
        yield f"After the last step, the program runs for {length}. Use {option} to see that part."


def _longest_phase(timetable: Timetable, start: Array, end: Array) -> str:
    return max(PHASES, key=lambda phase: timetable.phases[phase].between(start, end).item())


def _describe_step(steps: Steps, position: int) -> str:
    name = f"step {steps.numbers[position]}"
    if steps.kinds[position] == INCOMPLETE:
        return f"{name} ({INCOMPLETE})"
    phase = _longest_phase(steps.timetable, steps.start[[position]], steps.end[[position]])
    return f"{name} ({steps.kinds[position]}, {format_time(steps.wall[position] / 1000)}, mostly {phase})"


def _hints(steps: Steps, causes: Causes) -> Iterator[str]:
    info = steps.timetable.trace.info
    if causes.lacks_steps:
        yield "To separate the steps from the start-up, put a record_function around each step, or use --step-on."
    if not info.with_stack:
        yield "To see the names of your functions, record with with_stack=True (--stack)."
        if steps.are_guessed:
            yield "Without stacks, the layers of a model can be mistaken for steps."
    if not info.profile_memory:
        yield "To find memory leaks, record with profile_memory=True (--memory)."
    elif len(steps.counted) < LEAST_STEPS:
        yield f"To find memory leaks, record at least {LEAST_STEPS} steps."
    if info.from_json and info.context == Context():
        yield "To see garbage collections and the compiler's reasons, record with opscope."
    if not causes.uses_device and len(steps.timetable.rows(Meaning.RUNTIME_CALL)):
        yield "To see why the device is idle, record its kernels too."


class Explainer:
    """Collects the findings of profiles, one profile at a time. It keeps the largest finding of each cause."""

    def __init__(self) -> None:
        self.profiles = 0
        self.steps_in_words = ""  # describes the first profile
        self.hints: dict[str, None] = {}
        self.stragglers = Stragglers()
        self._largest: dict[str, Finding] = {}
        self._ranks: dict[str, int | None] = {}
        self._shares: dict[str, float] = {}
        self._counts = Counter[str]()

    def add(self, trace: Trace) -> None:
        self.add_steps(Steps(Timetable(trace)))

    def add_steps(self, steps: Steps) -> None:
        causes = Causes(steps)
        rank = steps.timetable.trace.info.rank
        self.profiles += 1
        if not self.steps_in_words:
            self.steps_in_words = f"{describe_steps(steps)}\n{causes.device_remark()}".strip()
        self.hints |= dict.fromkeys(_hints(steps, causes))
        if rank is not None:
            self.stragglers.add(rank, steps)
        for finding in causes.findings():
            self._shares[finding.cause] = self._shares.get(finding.cause, 0) + finding.share
            self._counts[finding.cause] += 1
            earlier = self._largest.setdefault(finding.cause, finding)
            if (finding.share, finding.bytes_per_step or 0) >= (earlier.share, earlier.bytes_per_step or 0):
                self._largest[finding.cause], self._ranks[finding.cause] = finding, rank

    def _combined(self, cause: str) -> Finding:
        finding, rank = self._largest[cause], self._ranks[cause]
        if self.profiles == 1:
            return finding
        detail = (
            f"{finding.detail} This was found in {self._counts[cause]} of {self.profiles} profiles.".lstrip()
        )
        if rank is not None:
            detail += f" It is largest on rank {rank}."
        return replace(finding, share=self._shares[cause] / self.profiles, detail=detail)

    def rank_of(self, finding: Finding) -> int | None:
        """Return the rank whose profile shows the finding most clearly."""
        late_ranks = {straggler.where: straggler.rank for straggler in self.stragglers.found()}
        return late_ranks.get(finding.where, self._ranks.get(finding.cause))

    def findings(self) -> list[Finding]:
        """Return the findings, the most expensive first. Each share is the mean over the profiles."""
        findings = []
        stragglers = self.stragglers.found()
        for late in stragglers:
            detail = f"The other ranks wait {format_time(late.lead_us)} longer than this rank in each step."
            findings.append(Finding("straggler", late.share, late.where, ADVICE["straggler"], detail))
        for finding in map(self._combined, self._largest):
            if finding.cause == "exposed_communication" and stragglers:
                # The wait for a straggler must not count as communication too.
                waited = sum(late.share * (late.peers - 1) for late in stragglers) / self.profiles
                finding = replace(finding, share=finding.share - waited)
                if finding.share < LEAST_SHARE[finding.cause]:
                    continue
            findings.append(finding)
        return sorted(findings, key=lambda finding: -finding.share)

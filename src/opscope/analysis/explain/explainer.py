"""Tests each cause on one or more profiles, and combines their findings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.lines import Line, line_rows
from opscope.analysis.account.segments import State
from opscope.analysis.account.steps import Steps
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.allocations.leaks import LEAST_STEPS
from opscope.analysis.causes import CAUSES, exposed_communication
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Diagnosis
from opscope.analysis.causes.finding import Finding
from opscope.analysis.explain.summary import describe_run, describe_steps, device_remark
from opscope.analysis.ranks.stragglers import Stragglers
from opscope.trace.context import Context
from opscope.trace.trace import Trace

_MUCH = 0.1


def _claim(case: Case, cause: str, diagnosis: Diagnosis) -> Finding:
    cost = diagnosis.cost
    if isinstance(cost, Intervals):
        share = case.share(cost)
        case.claim(cost)
    else:
        share = cost / max(case.time.total, 1)
    saved_ns = diagnosis.saved_ns
    saving = None if saved_ns is None else min(float(saved_ns) / max(case.steps.run.total, 1), 1)
    return Finding(
        cause,
        float(share),
        diagnosis.where,
        diagnosis.advice,
        diagnosis.detail,
        diagnosis.bytes_per_step,
        saving,
    )


def findings_of(case: Case) -> list[Finding]:
    causes = [cause for cause in CAUSES if not (cause.needs_steps and case.lacks_steps)]
    findings = {}
    for cause in causes:
        if diagnosis := cause.find(case):
            findings[cause.name] = _claim(case, cause.name, diagnosis)
    for cause in causes:
        if cause.name not in findings and (diagnosis := cause.find_in_the_rest(case)):
            findings[cause.name] = _claim(case, cause.name, diagnosis)
    return list(findings.values())


def _hints(case: Case) -> Iterator[str]:
    steps = case.steps
    info = case.trace.info
    if case.lacks_steps:
        yield "To separate the steps from the start-up, put a record_function around each step, or use --step-on."
    if not case.account.stacks.are_known:
        yield "To see your lines, record with opscope run, with_lines=True or with_stack=True."
        if (share := case.share(case.account.states[State.NOT_RECORDED])) >= _MUCH and not case.uses_device:
            yield f"Without lines, the profile cannot say what happens in {share:.0%} of the time, between the ops."
        if steps.are_guessed:
            yield "Without stacks, the layers of a model can be mistaken for steps."
    if not info.profile_memory and (case.uses_device or not steps.usage.is_known):
        yield "To find memory leaks, record with profile_memory=True (--memory)."
    elif info.profile_memory and len(steps.counted) < LEAST_STEPS:
        yield f"To find memory leaks, record at least {LEAST_STEPS} steps."
    if info.from_json and info.context == Context():
        yield "To see garbage collections and the compiler's reasons, record with opscope."
    if not case.uses_device and len(steps.timetable.rows(Meaning.RUNTIME_CALL)):
        yield "To see why the device is idle, record its kernels too."


def _weight(finding: Finding) -> float:
    if finding.bytes_per_step:  # A leak costs no time, until it ends the job.
        return _MUCH
    return finding.share if finding.saving is None else finding.saving


class _OnRank(NamedTuple):
    rank: int | None
    finding: Finding


class Explainer:
    """Collects the findings of profiles, one profile at a time. The texts and the lines describe the first."""

    def __init__(self) -> None:
        self.stragglers = Stragglers()
        self._standing = (False, False)
        self._forget_profiles()

    def _forget_profiles(self) -> None:
        self.profiles = 0
        self.steps_in_words = ""
        self.run_in_words = ""
        self.lines: list[Line] = []
        self.hints: dict[str, None] = {}
        self._by_cause: dict[str, list[_OnRank]] = {}

    def add(self, trace: Trace) -> None:
        self.add_steps(Steps(Timetable(trace)))

    def add_steps(self, steps: Steps) -> None:
        info = steps.timetable.trace.info
        if info.rank is not None:
            self.stragglers.add(info.rank, steps)
        # A DataLoader's worker, or a helper process without steps, must not dilute the findings of the job.
        standing = (not info.is_data_worker, info.rank is not None or len(steps) > 1)
        if standing < self._standing:
            return
        if standing > self._standing:
            self._standing = standing
            self._forget_profiles()
        case = Case(steps)
        self.profiles += 1
        if self.profiles == 1:
            self.steps_in_words = f"{describe_steps(steps)}\n{device_remark(case)}".strip()
            self.run_in_words = describe_run(case)
            self.lines = line_rows(steps)
        self.hints |= dict.fromkeys(_hints(case))
        for finding in findings_of(case):
            self._by_cause.setdefault(finding.cause, []).append(_OnRank(info.rank, finding))

    def _combined(self, found: list[_OnRank]) -> _OnRank:
        """Return the largest finding of one cause, with the means over all profiles."""
        rank, finding = max(
            reversed(found), key=lambda on: (on.finding.share, on.finding.bytes_per_step or 0)
        )
        if self.profiles == 1:
            return _OnRank(rank, finding)
        detail = f"{finding.detail} This was found in {len(found)} of {self.profiles} profiles.".lstrip()
        if rank is not None:
            detail += f" It is largest on rank {rank}."
        share = sum(on.finding.share for on in found) / self.profiles
        saving = finding.saving and sum(on.finding.saving or 0 for on in found) / self.profiles
        return _OnRank(rank, replace(finding, share=share, saving=saving, detail=detail))

    def _without_stragglers(self, finding: Finding) -> Finding | None:
        """The wait for a straggler must not count as communication too."""
        stragglers = self.stragglers.found()
        if finding.cause != exposed_communication.ExposedCommunication.name or not stragglers:
            return finding
        share = finding.share - sum(late.share * (late.peers - 1) for late in stragglers) / self.profiles
        if share < exposed_communication.LEAST_SHARE:
            return None
        return replace(finding, share=share, saving=finding.saving and finding.saving * share / finding.share)

    def findings_with_ranks(self) -> list[tuple[int | None, Finding]]:
        """Return the findings, the largest saving first, each with the rank whose profile shows it most clearly."""
        found: list[tuple[int | None, Finding]] = []
        for cause in CAUSES:
            found += cause.find_across_ranks(self.stragglers)
        for rank, combined in map(self._combined, self._by_cause.values()):
            if finding := self._without_stragglers(combined):
                found.append((rank, finding))
        return sorted(found, key=lambda on_rank: -_weight(on_rank[1]))

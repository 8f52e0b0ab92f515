"""Combines the digests of one or more profiles into the findings for a job."""

from dataclasses import replace
from typing import NamedTuple

from opscope.analysis.causes import CAUSES, exposed_communication
from opscope.analysis.causes.finding import Finding
from opscope.analysis.explain.digest import MUCH, Digest, digests_of
from opscope.analysis.explain.verdicts import Verdicts
from opscope.analysis.ranks.stragglers import Stragglers
from opscope.trace.trace import Trace

_MOST_DEVICES_DESCRIBED = 8


def _weight(finding: Finding) -> float:
    if finding.bytes_per_step:  # A leak costs no time, until it ends the job.
        return MUCH
    return finding.share if finding.saving is None else finding.saving


class _Found(NamedTuple):
    rank: int | None
    device: str
    finding: Finding


class Explainer:
    """Collects the findings of profiles, one file at a time. `first` describes the first of them."""

    def __init__(self, has_all_files: bool = False) -> None:
        """`has_all_files` says that a rank without a file has left none."""
        self.verdicts = Verdicts(has_all_files)
        self.stragglers = Stragglers()
        self._files = 0
        self._standing = (False, False)
        self._forget_profiles()

    def _forget_profiles(self) -> None:
        self.profiles = 0
        self.first: Digest | None = None
        self.device_use: list[str] = []
        self.hints: dict[str, None] = {}
        self._by_cause: dict[str, list[_Found]] = {}

    def add(self, trace: Trace) -> None:
        self.combine(digests_of(trace))

    def combine(self, digests: list[Digest]) -> None:
        """Take in the digests of one file."""
        self._files += 1
        for digest in digests:
            if digest.post_mortem:
                self.verdicts.add(digest.post_mortem)
            if digest.waits:
                self.stragglers.add(digest.waits, self._files)
            if digest.standing > self._standing:
                self._standing = digest.standing
                self._forget_profiles()
            if digest.standing == self._standing:
                self._keep(
                    digest, is_described=self.first is None or any(self.first is other for other in digests)
                )

    def _keep(self, digest: Digest, is_described: bool) -> None:
        self.profiles += 1
        self.first = self.first or digest
        if is_described and len(self.device_use) < _MOST_DEVICES_DESCRIBED:
            self.device_use.append(digest.device_use)
        self.hints |= dict.fromkeys(digest.hints)
        for finding in digest.findings:
            self._by_cause.setdefault(finding.cause, []).append(_Found(digest.rank, digest.device, finding))

    def _combined(self, found: list[_Found]) -> tuple[int | None, Finding]:
        """Return the largest finding of one cause, with the means over all profiles."""
        rank, device, finding = max(
            reversed(found), key=lambda on: (on.finding.share, on.finding.bytes_per_step or 0)
        )
        if self.profiles == 1:
            return rank, finding
        parts = "devices" if device else "profiles"
        detail = f"{finding.detail} This was found in {len(found)} of {self.profiles} {parts}.".lstrip()
        if rank is not None or device:
            detail += f" It is largest on {device if rank is None else f'rank {rank}'}."
        share = sum(on.finding.share for on in found) / self.profiles
        saving = finding.saving and sum(on.finding.saving or 0 for on in found) / self.profiles
        for late in self.stragglers.found():  # What a straggler saves, all ranks save.
            if saving and finding.saving and rank is not None and late.rank == rank:
                saving = max(saving, min(finding.saving, late.share))
        return rank, replace(finding, share=share, saving=saving, detail=detail)

    def _without_late_ranks(self, finding: Finding) -> Finding | None:
        """The wait for a late rank must not count as communication too. Overlapping cannot shorten it."""
        if finding.cause != exposed_communication.ExposedCommunication.name:
            return finding
        # In a balanced pipeline, the stages wait for each other by design.
        clusters = (
            cluster for cluster in self.stragglers.clusters if cluster.straggler or not cluster.is_a_pipeline
        )
        waiting = sum(cluster.waiting_for_late_ranks for cluster in clusters)
        share = finding.share - waiting / self.profiles
        if waiting and share < exposed_communication.LEAST_SHARE:
            return None
        return replace(finding, share=share, saving=finding.saving and finding.saving * share / finding.share)

    def _is_beside_the_point(self, found: list[_Found]) -> bool:
        """Making a few ranks faster saves nothing if they then wait for a straggler."""
        late = {straggler.rank for straggler in self.stragglers.found()} - {None}
        costs_time = not found[0].finding.bytes_per_step
        return (
            bool(late)
            and costs_time
            and 2 * len(found) < self.profiles
            and late.isdisjoint(on.rank for on in found)
        )

    def findings_with_ranks(self) -> list[tuple[int | None, Finding]]:
        """Return why the job stopped, and then the largest savings. Each finding has the rank that shows it best."""
        findings: list[tuple[int | None, Finding]] = []
        for cause in CAUSES:
            findings += cause.find_across_ranks(self.stragglers)
        for found in self._by_cause.values():
            rank, combined = self._combined(found)
            if not self._is_beside_the_point(found) and (finding := self._without_late_ranks(combined)):
                findings.append((rank, finding))
        stops = self.verdicts.findings()
        if stops:  # The wait for a rank that has stopped is no communication.
            findings = [
                on_rank
                for on_rank in findings
                if on_rank[1].cause != exposed_communication.ExposedCommunication.name
            ]
        return stops + sorted(findings, key=lambda on_rank: -_weight(on_rank[1]))

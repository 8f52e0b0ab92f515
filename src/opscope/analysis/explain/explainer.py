"""Combines the digests of one or more profiles into the findings for a job."""

from dataclasses import replace

from opscope.analysis.causes import CAUSES, exposed_communication
from opscope.analysis.causes.cause import Found
from opscope.analysis.causes.finding import Finding
from opscope.analysis.evidence import Breakdown, Part
from opscope.analysis.explain.digest import MUCH, Digest, digests_of
from opscope.analysis.explain.verdicts import Verdicts
from opscope.analysis.ranks.stragglers import Stragglers
from opscope.trace.trace import Trace

_MOST_DEVICES_DESCRIBED = 8
_MOST_NAMED = 3
_COMMUNICATION = exposed_communication.ExposedCommunication.name
_MISLEADING_AFTER_A_STOP = (_COMMUNICATION, "straggler", "imbalance", "allocator")
"""These would blame another rank, or advise what needs more memory."""


def _weight(finding: Finding) -> float:
    if finding.bytes_per_step:  # A leak costs no time, until it ends the job.
        return MUCH
    return finding.share if finding.saving is None else finding.saving


def _is_a_leak_of_that_job(found: Found, stop: Found) -> bool:
    """Files without ranks may be of different jobs."""
    return bool(found.finding.bytes_per_step) and (found.rank is not None or found.file == stop.file)


class Explainer:
    """Collects the findings of profiles, one file at a time. `first` describes the first of them."""

    def __init__(self, has_all_files: bool = False) -> None:
        """`has_all_files` says that a rank without a file has left none."""
        self.verdicts = Verdicts(has_all_files)
        self.stragglers = Stragglers()
        self._file_names: list[str] = []
        self._standing = (False, False)
        self._forget_profiles()

    @property
    def _files(self) -> int:
        return len(self._file_names)

    def _forget_profiles(self) -> None:
        self.profiles = 0
        self.first: Digest | None = None
        self.device_use: list[str] = []
        self.hints: dict[str, None] = {}
        self._by_cause: dict[str, list[Found]] = {}

    def add(self, trace: Trace) -> None:
        self.combine(digests_of(trace))

    def combine(self, digests: list[Digest], file_name: str = "") -> None:
        """Take in the digests of one file."""
        self._file_names.append(file_name or f"file {self._files + 1}")
        for digest in digests:
            if digest.post_mortem:
                self.verdicts.add(digest.post_mortem, self._files - 1)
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
        for found in digest.findings:
            self._by_cause.setdefault(found.finding.cause, []).append(found._replace(file=self._files - 1))

    def _name_of(self, found: Found) -> str:
        if found.rank is not None:
            return f"rank {found.rank}"
        return found.device or self._file_names[found.file or 0]

    def _combined(self, found: list[Found]) -> Found:
        """Return the largest finding of one cause, with the means over all profiles."""
        largest = max(reversed(found), key=lambda on: (on.finding.share, on.finding.bytes_per_step or 0))
        finding, evidence, rank, _, device = largest
        if self.profiles == 1:
            return largest
        parts = "devices" if device else "profiles"
        detail = f"{finding.detail} This was found in {len(found)} of {self.profiles} {parts}.".lstrip()
        if rank is not None or device:
            detail += f" It is largest on {self._name_of(largest)}."
        share = sum(on.finding.share for on in found) / self.profiles
        saving = finding.saving and sum(on.finding.saving or 0 for on in found) / self.profiles
        for late in self.stragglers.found():  # What a straggler saves, all ranks save.
            for_all = min(finding.saving or 0, late.share)
            if saving and rank is not None and late.rank == rank and for_all > saving:
                saving = for_all
                detail += " The other ranks wait for that one, so a fix saves their time too."
        breakdowns = [
            own._replace(title=f"{own.title}, on {self._name_of(largest)} alone")
            for own in evidence.breakdowns
        ]
        if share:
            each = [
                Part(self._name_of(on), on.finding.where, on.finding.share / self.profiles) for on in found
            ]
            breakdowns.insert(
                0, Breakdown.of(f"Its share of the time of all {self.profiles} {parts}", "share", each, 1)
            )
        finding = replace(finding, share=share, saving=saving, detail=detail)
        return largest._replace(finding=finding, evidence=replace(evidence, breakdowns=breakdowns))

    def _without_late_ranks(self, found: Found) -> Found | None:
        """The wait for a late rank must not count as communication too. Overlapping cannot shorten it."""
        finding = found.finding
        if finding.cause != _COMMUNICATION:
            return found
        # In a balanced pipeline, the stages wait for each other by design.
        clusters = (
            cluster for cluster in self.stragglers.clusters if cluster.straggler or not cluster.is_a_pipeline
        )
        waiting = sum(cluster.waiting_for_late_ranks for cluster in clusters) / self.profiles
        if not waiting:
            return found
        if (share := finding.share - waiting) < exposed_communication.LEAST_SHARE:
            return None
        breakdowns = list(found.evidence.breakdowns)
        if breakdowns and (whole := breakdowns[0].whole):
            less = Part("less the wait for late ranks", "", -waiting * whole)
            breakdowns[0] = breakdowns[0]._replace(parts=[*breakdowns[0].parts, less])
        finding = replace(
            finding, share=share, saving=finding.saving and finding.saving * share / finding.share
        )
        return found._replace(finding=finding, evidence=replace(found.evidence, breakdowns=breakdowns))

    def _is_beside_the_point(self, found: list[Found]) -> bool:
        """Making a few ranks faster saves nothing if they then wait for a straggler."""
        late = {straggler.rank for straggler in self.stragglers.found()} - {None}
        costs_time = not found[0].finding.bytes_per_step
        return (
            bool(late)
            and costs_time
            and 2 * len(found) < self.profiles
            and late.isdisjoint(on.rank for on in found)
        )

    def _among_files(self, stop: Found) -> Found:
        """Say which file a verdict is on if no rank does, and where memory ran out in other ways."""
        sentences = [stop.finding.detail]
        if self._files > 1 and stop.rank is None:
            sentences.append(f"This is in {self._name_of(stop)}.")
        others = [
            f"{self._name_of(other)} ({other.finding.where})"
            for other in self.verdicts.out_of_memory
            if other.file != stop.file and (other.rank is None or other.finding.where != stop.finding.where)
        ]
        if others:
            more = f" and {len(others) - _MOST_NAMED:,} more" if others[_MOST_NAMED:] else ""
            sentences.append(
                f"Memory also ran out in {', '.join(others[:_MOST_NAMED])}{more}. Explain each alone."
            )
        return stop._replace(finding=replace(stop.finding, detail=" ".join(sentences)))

    def found(self) -> list[Found]:
        """Return why the job stopped, and then the other findings, the largest saving first."""
        stops = list(map(self._among_files, self.verdicts.found()))
        results = [found for cause in CAUSES for found in cause.find_across_ranks(self.stragglers)]
        for found in self._by_cause.values():
            if not self._is_beside_the_point(found) and (
                combined := self._without_late_ranks(self._combined(found))
            ):
                results.append(combined)
        if stops:
            results = [found for found in results if found.finding.cause not in _MISLEADING_AFTER_A_STOP]
        # The verdict can name the variable that keeps the memory, so its line is better.
        if self.verdicts.is_a_leak:
            results = [found for found in results if not _is_a_leak_of_that_job(found, stops[0])]
        return stops + sorted(results, key=lambda found: -_weight(found.finding))

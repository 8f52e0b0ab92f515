"""Combines the statuses of a job's processes into the findings `out_of_memory` and `hang`."""

from dataclasses import replace

from opscope.analysis.causes.cause import Found
from opscope.analysis.causes.finding import Finding
from opscope.analysis.endings.hangs import describe_ending, find_hang, is_a_hang
from opscope.analysis.endings.post_mortem import PostMortem
from opscope.analysis.endings.process import Process
from opscope.analysis.endings.wording import ranks_in_words, sentence
from opscope.analysis.evidence import Evidence

HANG = "hang"
OUT_OF_MEMORY = "out_of_memory"


class Verdicts:
    def __init__(self, has_all_files: bool) -> None:
        self._has_all_files = has_all_files
        self.processes: list[Process] = []
        self.of_memory: PostMortem | None = None
        """The process that ran out of memory first, or else the first snapshot."""
        self.out_of_memory: list[Found] = []
        """The verdict of each process that ran out of memory."""
        self._files: list[int] = []  # of each process

    def add(self, post_mortem: PostMortem, file: int) -> None:
        process = post_mortem.process
        self.processes.append(process)
        self._files.append(file)
        if verdict := post_mortem.out_of_memory:
            finding = Finding(
                OUT_OF_MEMORY, 0, verdict.where, verdict.advice, verdict.detail, verdict.bytes_per_step
            )
            evidence = Evidence(breakdowns=[verdict.breakdown] if verdict.breakdown else [])
            self.out_of_memory.append(Found(finding, evidence, process.rank, file))
        if post_mortem.live:
            candidates = filter(None, (self.of_memory, post_mortem))
            self.of_memory = min(
                candidates, key=lambda known: (not known.out_of_memory, known.process.time_ns)
            )

    @property
    def is_a_leak(self) -> bool:
        verdict = self.of_memory and self.of_memory.out_of_memory
        return bool(verdict and verdict.is_leak)

    def found(self) -> list[Found]:
        if self.of_memory and self.of_memory.out_of_memory:  # If other ranks hang, they wait for this one.
            file = self._file_of([self.of_memory.process])
            first = next(found for found in self.out_of_memory if found.file == file)
            if ranks := [found.rank for found in self.out_of_memory if found.rank is not None]:
                order = f", first on rank {first.rank}" if ranks[1:] else ""
                detail = (
                    f"{first.finding.detail} {sentence(f'memory ran out on {ranks_in_words(ranks)}{order}')}"
                )
                return [first._replace(finding=replace(first.finding, detail=detail))]
            return [first]
        if hang := find_hang(self.processes, self._has_all_files):
            finding = Finding(HANG, 0, hang.where, hang.advice, hang.detail.strip())
            culprits = [process for process in self.processes if process.rank == hang.rank]
            stuck = list(filter(is_a_hang, culprits))
            return [Found(finding, rank=hang.rank, file=self._file_of(stuck or culprits))]
        return []

    def _file_of(self, processes: list[Process]) -> int:
        """Return the file of the first. A rank that died may have none, and then gets the job's first file."""
        return self._files[self.processes.index(processes[0]) if processes else 0]

    def ending(self) -> str:
        """Say how the job ended, if it failed or stalled and no finding says so."""
        return "" if self.found() else describe_ending(self.processes)

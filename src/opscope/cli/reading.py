"""Finds and reads the files that a command is given, and keeps count of what is wrong with them."""

import argparse
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from pathlib import Path

from opscope.cli.output import byte_progress
from opscope.cli.targets import is_merged_trace
from opscope.cli.values import size
from opscope.errors import FormatError
from opscope.formats.loading import read_trace
from opscope.results.ranks import as_ranges
from opscope.trace.contents import TraceInfo
from opscope.trace.trace import Trace
from opscope.utils.files import MAX_BYTES

_SUFFIXES = (".opscope", ".json", ".json.gz", ".json.zst", ".trace.gz", ".trace.zst")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--strict", action="store_true", help="fail if anything is left out, missing or cut short")
    add("--allow-truncated", action="store_true", help="read what there is of a trace that was cut off")
    add(
        "--max-bytes",
        type=size,
        default=MAX_BYTES,
        metavar="SIZE",
        help=f"the most to read from one file, unpacked (default: {MAX_BYTES >> 30}G)",
    )


def _natural_order(path: Path) -> list[int | str]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _inside(folder: Path, unreadable: list[OSError]) -> Iterator[Path]:
    visited = set()
    for home, folders, names in os.walk(folder, onerror=unreadable.append, followlinks=True):
        if os.path.realpath(home) in visited:  # through a link
            folders.clear()
            continue
        visited.add(os.path.realpath(home))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (
            Path(home, name) for name in names if name.endswith(_SUFFIXES) and not name.startswith(".")
        )


def _first_process(trace: Trace) -> int | str | None:
    """Of the host's."""
    tracks = trace.spans.track[trace.per_signature(one.category == "cpu_op" for one in trace.signatures)]
    return trace.tracks[tracks[0]].pid if len(tracks) else None


class Reading:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self.gaps: list[str] = []
        self.notes: list[str] = []
        """What is worth knowing, though nothing is missing."""
        self._infos: list[TraceInfo] = []
        self._names: dict[Path, str] = {}
        self._recordings: dict[Hashable, Path] = {}
        self._times: dict[Hashable, list[tuple[int, int, Path]]] = defaultdict(list)

    def name_of(self, path: Path) -> str:
        return self._names.get(path, path.name)

    def find(self, paths: Sequence[Path], outputs: Collection[Path]) -> list[Path]:
        found = [one for path in paths for one in (self._in_folder(path) if path.is_dir() else [path])]
        merged = {one for one in found if os.access(one, os.R_OK) and is_merged_trace(one)}
        if len(merged) < len(found):
            found = [one for one in found if one not in merged]
            others = sorted(one for one in merged if one.resolve() not in outputs)
            self.notes += (f"{one} is passed over, as it was merged from other profiles" for one in others)
        for path in found:
            if path.resolve() in outputs:
                raise FormatError(f"{path}: it would be overwritten by its own report")
        return sorted(found, key=_natural_order)

    def _in_folder(self, folder: Path) -> list[Path]:
        unreadable: list[OSError] = []
        inside = list(_inside(folder, unreadable))
        self.gaps += (f"left out {error.filename}: {error.strerror}" for error in unreadable)
        if not inside:
            raise FormatError(f"{folder}: it holds no profiles ({', '.join(_SUFFIXES)})")
        return inside

    def pass_over_the_last(self, note: str) -> None:
        """Its rank then counts as missing, unless another file has it."""
        self._infos.pop()
        self.notes.append(note)

    def each(self, paths: Sequence[Path], may_pass_over: bool = False) -> Iterator[tuple[Path, Trace]]:
        """One at a time. With `may_pass_over`, a file that cannot be read or that repeats another is only named."""
        if len({path.name for path in paths}) < len(paths):
            self._names = {path: str(path) for path in paths}
        arguments, done = self._arguments, 0
        sizes = [path.stat().st_size if path.exists() else 0 for path in paths]
        with byte_progress(sum(sizes)) as show:
            for path, its_size in zip(paths, sizes, strict=True):
                show(done)
                try:
                    trace = read_trace(
                        path,
                        arguments.max_bytes,
                        allow_truncated=arguments.allow_truncated,
                        on_progress=lambda read: show(done + read),  # noqa: B023
                    )
                except (FormatError, OSError) as error:
                    if not may_pass_over:
                        raise
                    self.gaps.append(
                        f"left out {error}" if str(path) in str(error) else f"left out {path}: {error}"
                    )
                    continue
                finally:
                    done += its_size
                if may_pass_over and self._repeats_another(path, trace):
                    continue
                self._note(path, trace.info)
                yield path, trace
                trace.release()
                del trace

    def _note(self, path: Path, info: TraceInfo) -> None:
        self._infos.append(TraceInfo(rank=info.rank, world_size=info.world_size))
        self.gaps += (f"{self.name_of(path)}: {gap}" for gap in info.gaps)
        if info.repaired_events:
            self.notes.append(
                f"{self.name_of(path)}: events with invalid JSON, repaired: {info.repaired_events:,}"
            )

    def _repeats_another(self, path: Path, trace: Trace) -> bool:
        """As an export repeats its saved profile. A mere overlap, as of a trace and a cut of it, is only noted."""
        info = trace.info
        process = info.rank, info.host, _first_process(trace)
        recording = process, info.start_ns, info.end_ns, len(trace)
        if first := self._recordings.get(recording):
            self.notes.append(f"{path} is passed over, as it is the same recording as {first}")
            return True
        self._recordings[recording] = path
        earlier = self._times[process]
        for start_ns, end_ns, other in earlier:
            if start_ns < info.end_ns and info.start_ns < end_ns:
                self.notes.append(f"{path} and {other} overlap in one process, so work may be counted twice")
                break
        earlier.append((info.start_ns, info.end_ns, path))
        return False

    def describe_the_job(self) -> None:
        """Once all of a folder, or several files, have been read."""
        if not self._infos:
            raise FormatError("; ".join(["none of the files could be read", *self.gaps]))
        captures = Counter(info.rank for info in self._infos if info.rank is not None)
        sizes = {info.world_size for info in self._infos if info.world_size}
        world = max([*sizes, *(rank + 1 for rank in captures)], default=0)
        if missing := [rank for rank in range(world) if captures and rank not in captures]:
            self.gaps.append(f"missing ranks: {as_ranges(missing)}")
        most = max(captures.values(), default=0)
        if short := sorted(rank for rank, count in captures.items() if count < most):
            self.gaps.append(f"ranks with fewer captures than the others: {as_ranges(short)}")
        rankless = len(self._infos) - captures.total()
        facts = []
        if most > 1:
            facts.append(f"up to {most} captures of each rank")
        if rankless:
            facts.append(f"{rankless} with no rank")
        if len(sizes) > 1:
            facts.append(f"from jobs of {' and '.join(map(str, sorted(sizes)))} ranks")
        if facts and len(self._infos) > 1:
            self.notes.append(
                f"{len(self._infos)} profiles are summed, which may be unrelated: {', '.join(facts)}"
            )

    def check_strictly(self) -> None:
        if self._arguments.strict and self.gaps:
            raise FormatError(f"with --strict, nothing may be missing: {'; '.join(self.gaps)}")

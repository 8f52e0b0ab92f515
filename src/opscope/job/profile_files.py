"""Chooses the files of a run, so that no profile is overwritten and no old one passes for the new one."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path

from opscope.formats import journal, status_file
from opscope.job.console import say

_PLACEHOLDER = journal.MAGIC
"""A journal with no pieces. Unlike an empty file, it tells other jobs that the name is taken."""
_OF_A_PROCESS = re.compile(r"(?:main|rank(\d+)|child-\d+)\.opscope")


def unfinished_of(path: Path) -> Path:
    """Return the file of the failed step. A report of the folder skips that name, as it does a numbered one."""
    return path.with_name(f"{path.name}.unfinished")


def _numbered(path: Path) -> Iterator[Path]:
    return (path.with_name(f"{path.name}.{number}") for number in count(1))


def _create(path: Path) -> bool:
    """Reserve a name. Return False if there is a file already, which another process may just have made."""
    try:
        with open(path, "xb") as file:
            file.write(_PLACEHOLDER)
    except FileExistsError:
        return False
    return True


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def set_aside(path: Path) -> Path | None:
    """Give an earlier profile, with its failed step and its status, a numbered name. Return that name."""
    real = Path(os.path.realpath(path))
    if not _has_content(real):
        return None
    kept = next(filter(_create, _numbered(real)))
    try:
        real.replace(kept)
    except FileNotFoundError:  # Another process was faster.
        kept.unlink()
        return None
    if kept.stat().st_size == len(_PLACEHOLDER) and kept.read_bytes() == _PLACEHOLDER:
        try:
            status_file.beside(real).replace(kept)  # The job was killed during its first save.
        except FileNotFoundError:
            kept.unlink()
            return None
    for companion_of in (unfinished_of, status_file.beside):
        with suppress(FileNotFoundError):
            companion_of(real).replace(companion_of(kept))
    return kept


def earlier_in(folder: Path) -> list[Path]:
    """Return the files in a folder that this process must set aside. Other ranks may have saved theirs by now."""
    matches = filter(None, map(_OF_A_PROCESS.fullmatch, sorted(os.listdir(folder))))
    rank = os.environ.get("RANK", "")
    world_size = os.environ.get("WORLD_SIZE", "")
    if not (rank.isdecimal() and world_size.isdecimal()):
        return [folder / match[0] for match in matches]

    def owner(saved_rank: str | None) -> int:
        """Rank 0 takes care of the files that belong to no rank of this job."""
        return int(saved_rank) if saved_rank and int(saved_rank) < int(world_size) else 0

    return [folder / match[0] for match in matches if owner(match[1]) == int(rank)]


def keep_earlier(output: Path, is_folder: bool) -> None:
    earlier = earlier_in(output) if is_folder else [output]
    if kept := list(filter(None, map(set_aside, earlier))):
        others = f", and {len(kept) - 1} more beside it" if kept[1:] else ""
        say(f"The earlier profile is kept as {kept[0]}{others}.")


def earlier_mode(path: Path) -> int | None:
    """Return the mode of the latest earlier profile. If the user made that private, the new one is private too."""
    earlier = list(takewhile(Path.exists, _numbered(path)))
    with suppress(OSError, IndexError):
        return stat.S_IMODE(earlier[-1].stat().st_mode)
    return None


class ProfileFile:
    """The file of one process. If another job has taken its name, it gets a numbered one."""

    def __init__(self, wanted: Path) -> None:
        self.path = wanted
        self._wanted = wanted
        self._as_written: tuple[int, int, int] | None = None

    def _status(self) -> tuple[int, int, int] | None:
        if not self.path.is_file():
            return None
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    @property
    def is_as_written(self) -> bool:
        return self._as_written is not None and self._status() == self._as_written

    def claim(self) -> Path:
        """Return the path to write to."""
        is_special = self.path.exists() and not self.path.is_file()
        if is_special or self.is_as_written:
            return self.path
        real = Path(os.path.realpath(self._wanted))
        if _create(real) or not _has_content(real):
            self.path = self._wanted
            if (mode := earlier_mode(real)) is not None:
                with suppress(OSError):
                    real.chmod(mode)
        else:
            self.path = next(filter(_create, _numbered(real)))
        self.note_written()
        return self.path

    def note_written(self) -> None:
        self._as_written = self._status()

    def remove_if_unwritten(self) -> None:
        with suppress(OSError):
            if self.path.is_file() and self.path.stat().st_size <= len(_PLACEHOLDER):
                self.path.unlink()

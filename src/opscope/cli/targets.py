"""Keeps a command from overwriting a file of another kind, as `--html *.json` would with its name forgotten."""

import os
import re
from pathlib import Path

from opscope.errors import ProfilerError
from opscope.formats import compression, journal, memory_snapshot, status_file
from opscope.formats.chrome.merging import MERGING
from opscope.formats.chrome.writer import WRITTEN_BY

_HEAD_BYTES = 4096
_WRITTEN_BY_A_REPORT = re.compile(  # The first release's merged traces have only their process names.
    rb'"%b": "opscope|"process_name", "ts": 0, [^{]*\{"name": "rank \d' % WRITTEN_BY.encode()
)


def _head(path: Path) -> bytes:
    """Return the first bytes of a file, unpacked. Return no bytes if the path is not a regular file."""
    if not path.is_file():
        return b""
    with open(path, "rb") as file:
        raw = file.peek(_HEAD_BYTES)
        try:
            return compression.unpacking(file).read(_HEAD_BYTES) or raw
        except (EOFError, *compression.DAMAGE):
            return raw


def _refusal(path: Path, kind: str) -> ProfilerError:
    return ProfilerError(f"{path} is not {kind}, so it is not overwritten. Remove it, or use another name.")


def check_profile(path: Path) -> None:
    head = _head(path)
    is_archive = head.startswith(b"PK") and b"opscope.json" in head
    if head and not (is_archive or head.startswith((journal.MAGIC, status_file.MAGIC))):
        raise _refusal(path, "a saved profile")


def profile_output(name: str, needs_a_folder: bool) -> tuple[Path, bool]:
    """Return the absolute output path, and whether it is a folder. A bad path fails now, not after the recording."""
    output = Path(os.path.abspath(name))
    is_folder = needs_a_folder or name.endswith(os.sep) or output.is_dir()
    if is_folder and output.is_file():
        raise ProfilerError(f"{output} is a file, but this run writes a folder. Remove it, or change -o.")
    check_profile(output)
    folder = output if is_folder else output.parent
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK) and not output.is_char_device():
        raise PermissionError(f"The folder {folder} is not writable. Choose another path with -o.")
    return output, is_folder


def check_page(path: Path) -> None:
    head = _head(path).lstrip().lower()
    is_other_kind = head.startswith((b"pk", b"{", b"[")) or path.suffix not in (".html", ".htm")
    if head and is_other_kind and not head.startswith(b"<!doctype html"):
        raise _refusal(path, "an HTML page")


def check_trace(path: Path) -> None:
    """Refuse any trace that `opscope report` did not write, because it may be the only copy of a recording."""
    head = _head(path)
    if head and not _WRITTEN_BY_A_REPORT.search(head):
        raise _refusal(path, "a trace that opscope report wrote")


def is_snapshot(path: Path) -> bool:
    return os.access(path, os.R_OK) and _head(path).startswith(memory_snapshot.MAGIC)


def is_merged_trace(path: Path) -> bool:
    return f'"{WRITTEN_BY}": "{MERGING}"'.encode() in _head(path)

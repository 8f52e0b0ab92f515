"""No command writes over a file of another kind, as it would when an output's name is forgotten before `*`."""

import re
from pathlib import Path

from opscope.errors import ProfilerError
from opscope.formats import compression
from opscope.formats.chrome.merging import MERGING
from opscope.formats.chrome.writer import WRITTEN_BY

_ENOUGH = 4096
_WRITTEN_BY_A_REPORT = re.compile(
    rb'"%b": "opscope|"process_name", "ts": 0, [^{]*\{"name": "rank \d' % WRITTEN_BY.encode()
)


def _beginning(path: Path) -> bytes:
    """Nothing, if there is nothing to lose."""
    if not path.is_file():
        return b""
    with open(path, "rb") as file:
        raw = file.peek(_ENOUGH)
        try:
            return compression.unpacking(file).read(_ENOUGH) or raw
        except (EOFError, *compression.DAMAGE):
            return raw


def _refusal(path: Path, kind: str) -> ProfilerError:
    return ProfilerError(
        f"{path} exists and is not {kind}, so it is not overwritten: choose another name, or remove it"
    )


def check_profile(path: Path) -> None:
    if (data := _beginning(path)) and not (data.startswith(b"PK") and b"opscope.json" in data):
        raise _refusal(path, "a saved profile")


def check_page(path: Path) -> None:
    data = _beginning(path).lstrip().lower()
    is_other = data.startswith((b"pk", b"{", b"[")) or path.suffix not in (".html", ".htm")
    if data and is_other and not data.startswith(b"<!doctype html"):
        raise _refusal(path, "an HTML page")


def check_trace(path: Path) -> None:
    """Any other trace may be the only copy of a recording."""
    if (data := _beginning(path)) and not _WRITTEN_BY_A_REPORT.search(data):
        raise _refusal(path, "a trace that opscope report wrote")


def is_merged_trace(path: Path) -> bool:
    return f'"{WRITTEN_BY}": "{MERGING}"'.encode() in _beginning(path)

"""Writes files so that no reader ever sees a half-written one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]
MAX_BYTES = 32 << 30
"""The default limit for the size of one file that is read, after decompression."""


def _private_opener(path: str, flags: int) -> int:
    """Open a draft that only its owner can read, because the file that it will replace may be private."""
    return os.open(path, flags, 0o600)


def _copy_permissions(source: Path, to: Path) -> None:
    # There may be no earlier file, and not every user or file system may set owners and modes.
    with suppress(OSError):
        if hasattr(os, "chown"):
            os.chown(to, -1, source.stat().st_gid)
            os.chown(to, source.stat().st_uid, -1)
    with suppress(OSError):
        shutil.copymode(source, to)


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Open a draft that replaces `path` when it is complete. It keeps the mode and owner of the earlier file."""
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path}: The folder {target.parent} does not exist. Create it first.")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb", opener=_private_opener if target.exists() else None) as file:
            yield file
        if target.exists() and not target.stat().st_size:
            # An empty file is usually a temporary one that the caller holds open and will read.
            shutil.copyfile(draft, target)
        else:
            _copy_permissions(target, draft)
            os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: StrPath, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))

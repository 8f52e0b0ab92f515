"""Writing a file so that nobody ever sees half of it."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]
MAX_BYTES = 32 << 30
"""The most that is read from one file, after unpacking."""


def _private_opener(path: str, flags: int) -> int:
    """What replaces a private file must not be readable while it is written."""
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
    """Open a file that takes the place of `path`, with its mode and owner, once it is complete."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with open(path, "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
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

"""Asks the main thread of a process on Python 3.14 to run a script, and can take that request back."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opscope.attach.processes import Target
from opscope.errors import ProfilerError

_FIRST_PYTHON = 14


def is_possible(target: Target) -> bool:
    """Both processes need the same minor version, and the job must see our files."""
    has_same_python = (
        sys.version_info.minor == target.python_minor and sys.version_info.minor >= _FIRST_PYTHON
    )
    temporary = Path(tempfile.gettempdir())
    with suppress(OSError):
        return has_same_python and temporary.samefile(f"{target.folder}/root{temporary}")
    return False


def _take_back(target: Target, script: Path) -> None:
    """Blank the script's path, which waits in the main thread's state, among the interpreter's own variables.

    PEP 768 describes the request. Python ignores one whose path is empty.
    """
    with suppress(OSError), open(target.folder / "mem", "r+b", buffering=0) as memory:
        for addresses, rights, *_ in map(str.split, target.python_mappings):
            start, end = (int(address, 16) for address in addresses.split("-"))
            if (
                "w" in rights
                and (at := os.pread(memory.fileno(), end - start, start).find(bytes(script))) >= 0
            ):
                os.pwrite(memory.fileno(), b"\0", start + at)


@contextmanager
def requested(target: Target, code: str) -> Iterator[None]:
    """The process may run the code during the block, and not afterwards."""
    folder = Path(tempfile.mkdtemp(prefix="opscope-"))
    script = folder / "attach.py"
    try:
        script.write_text(code)
        script.chmod(0o444)
        if target.user != os.geteuid():
            folder.chmod(0o711)  # The job's user may read the script, but not replace it.
        try:
            sys.remote_exec(target.pid, script)  # type: ignore[attr-defined]
        except (RuntimeError, OSError) as error:
            raise ProfilerError(f"Process {target.pid} refuses to run our code. {error}") from None
        yield
    finally:
        _take_back(target, script)
        shutil.rmtree(folder)

"""Starts the programs in job/programs, and finds their marked lines."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PROGRAMS = Path(__file__).parent / "job/programs"


def marked(program, marker):
    """Return how the place of the line begins whose comment has this word."""
    lines = (PROGRAMS / program).read_text().splitlines()
    [number] = (at for at, line in enumerate(lines, 1) if marker in line.partition("  # ")[2].split(", "))
    return f"{program}({number}): "


@contextmanager
def running(*arguments, cwd, **options):
    """Run Python. All its processes get SIGKILL at the end."""
    job = subprocess.Popen([sys.executable, *map(str, arguments)], cwd=cwd, start_new_session=True, **options)
    with job:
        try:
            yield job
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)

"""Runs a command so that none of its processes outlives the call, even if the caller is killed."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

# A compiler is several processes, so it gets a group of its own, which can be killed as one. Signals to the
# caller's group then miss it. So a watcher kills the group when its input closes, which happens if the caller dies.
_WATCHED = """
exec 3<&0 </dev/null
(read -r line <&3; kill -s KILL 0) >/dev/null 2>&1 &
"$@" 3<&-
"""


def run(command: Sequence[str], environment: Mapping[str, str]) -> tuple[int, str]:
    """Run the command, and return its exit status and what it wrote to stderr."""
    watched_end, held_end = os.pipe()
    with (
        open(watched_end, "rb") as watched,
        open(held_end, "wb"),
        subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, "sh", *command],
            env=environment,
            stdin=watched,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process,
    ):
        try:
            _, errors = process.communicate()
        finally:
            with suppress(OSError):  # the group has already gone
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, errors

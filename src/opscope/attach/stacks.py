"""Shows where the threads of a process are, with py-spy, which needs nothing from the process."""

import json
import os
import shutil
import subprocess
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator

from opscope.attach.processes import Target
from opscope.formats.table import one_line

_SECONDS_FOR_PY_SPY = 20
_ATTEMPTS = 3


def _dump(target: Target) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the name and the stack of each thread."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    if (program := shutil.which("py-spy", path=folders)) is None:
        yield "no threads", ("py-spy was not found. Install it with `pip install py-spy`.",)
        return
    command = [program, "dump", "--nonblocking", "--json", "--pid", str(target.pid)]
    for _ in range(_ATTEMPTS):  # A stack may change while it is read.
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_SECONDS_FOR_PY_SPY
        )
        if not done.returncode:
            break
    else:
        yield "no threads", (f"py-spy failed. {done.stderr.strip().partition(chr(10))[0]}",)
        return
    for thread in json.loads(done.stdout)[::-1]:
        calls = [f"{call['short_filename']}({call['line']}): {call['name']}" for call in thread["frames"]]
        if calls:
            yield thread["thread_name"] or "a thread", tuple(calls)


def where_threads_are(targets: Iterable[Target]) -> str:
    """Return the stacks of the processes and of their workers. Threads with the same stack are listed together."""
    threads = defaultdict(list)
    for target in targets:
        rank = target.environment.get("RANK")
        name = f"process {target.pid}" if rank is None else f"rank {rank} (process {target.pid})"
        workers = {child: f"child {child.pid} of {name}" for child in target.children() if child.has_torch}
        for process, title in ({target: name} | workers).items():
            for thread, stack in _dump(process):
                threads[stack].append(f"{thread} of {title}")
    parts = ("\n  ".join(map(one_line, [f"{', '.join(names)}:", *stack])) for stack, names in threads.items())
    return "Where each thread is, with the innermost call first:\n\n" + "\n\n".join(parts) + "\n"

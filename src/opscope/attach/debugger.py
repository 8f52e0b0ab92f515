"""Makes a process run one line of Python, through gdb's machine interface.

The line runs when any thread calls `PyEval_SaveThread`. That thread holds the GIL and is about to give it up, so any
other Python code could run at that point too. Nothing is queued, so nothing is left behind if no thread gets there.
"""

import json
import queue
import re
import shutil
import subprocess
import threading
import time
from contextlib import suppress

from opscope.attach.processes import Target
from opscope.errors import ProfilerError

_SETTINGS = (
    "set auto-load off",
    "set auto-solib-add off",  # To read torch's symbols would stop the job for many seconds.
    "set mi-async on",
    "set print thread-events off",
    "set language c",
)
_SECONDS_FOR_AN_ANSWER = 60
_POLL_SECONDS = 0.05


class _Gdb:
    """gdb gets a session of its own, so no Ctrl-C reaches it. If we die, it sees the end of its input, and detaches."""

    def __init__(self, program: str, pid: int) -> None:
        self._pid = pid
        options = [part for setting in _SETTINGS for part in ("-iex", setting)]
        self._process = subprocess.Popen(
            [program, "--quiet", "--nx", "--readnever", "--interpreter=mi", *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={"LC_ALL": "C"},  # Without DEBUGINFOD_URLS, it downloads nothing.
            text=True,
            errors="replace",
            start_new_session=True,
            restore_signals=False,  # SIGPIPE stays ignored, so it cannot end gdb while a breakpoint is set.
        )
        self._records: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._stops: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            for line in output:
                if line.startswith("^"):
                    self._records.put(line)
                elif line.startswith("*stopped"):
                    self._stops.put(line)
        self._records.put('^error,msg="gdb has ended."')

    def ask(self, command: str) -> str:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            print(command, file=self._process.stdin, flush=True)
        try:
            answer = self._records.get(timeout=_SECONDS_FOR_AN_ANSWER)
        except queue.Empty:
            answer = '^error,msg="It does not answer."'
        if failure := re.match(r'\^error,msg="((?:[^"\\]|\\.)*)', answer):
            if "already traced" in failure[1]:
                raise ProfilerError(f"Process {self._pid} already has a debugger, or another opscope attach.")
            cause = failure[1].replace("\\n", " ")
            raise ProfilerError(f"gdb cannot attach to process {self._pid}: {cause}")
        return answer

    def run(self, command: str) -> None:
        self.ask(f"-interpreter-exec console {json.dumps(command)}")

    def value_of(self, expression: str) -> int:
        answer = self.ask(f"-data-evaluate-expression {json.dumps(expression)}")
        return int(answer.split('"')[1])

    def next_stop(self, seconds: float) -> str:
        with suppress(queue.Empty):
            return self._stops.get(timeout=seconds)
        return ""

    def reach(self, function: str, deadline: float, is_cancelled: threading.Event) -> bool:
        """Let the job run until a thread calls the function. Return False if none has by the deadline."""
        self.ask(f"-break-insert -t *{function}")
        while self.next_stop(0):
            pass
        self.ask("-exec-continue")
        while time.monotonic() < deadline and not is_cancelled.is_set():
            stop = self.next_stop(_POLL_SECONDS)
            if "breakpoint-hit" in stop or "exited" in stop:
                return "breakpoint-hit" in stop
            if stop:
                self.ask("-exec-continue")
        return False

    def close(self) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # To kill it could leave a breakpoint in the job.
            self._process.wait(_SECONDS_FOR_AN_ANSWER)


def find_gdb(target: Target, why: str) -> str:
    if (program := shutil.which("gdb")) is None:
        raise ProfilerError(f"gdb was not found. Install it, as with `apt install gdb`. {why}")
    if (tracer := target.status("TracerPid")) not in ([], ["0"]):
        raise ProfilerError(f"Process {target.pid} already has a debugger, which is process {tracer[0]}.")
    return program


def run_line(program: str, target: Target, code: str, seconds: float, is_cancelled: threading.Event) -> bool:
    """Return False if no thread got to a safe point in that time."""
    gdb = _Gdb(program, target.pid)
    try:
        gdb.run("handle all nostop noprint pass")
        gdb.run("handle SIGINT nostop noprint pass")
        gdb.ask(f"-target-attach {target.pid}")
        gdb.next_stop(_SECONDS_FOR_AN_ANSWER)
        gdb.run(r"sharedlibrary libpython3\|/libc[.-]\|libpthread")
        deadline = time.monotonic() + seconds
        while gdb.reach("PyEval_SaveThread", deadline, is_cancelled):
            if not gdb.value_of("(long) PyErr_Occurred()"):  # Our line would lose that exception.
                gdb.value_of(f"(int) PyRun_SimpleString({json.dumps(code)})")
                return True
        return False
    finally:
        gdb.close()

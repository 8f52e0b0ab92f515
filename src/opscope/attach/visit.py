"""The side of `opscope attach` that talks to one process."""

import inspect
import os
import select
import socket
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opscope._version import __version__
from opscope.attach import bootstrap, debugger, remote_exec
from opscope.attach.channel import Channel, peer_of
from opscope.attach.processes import Target
from opscope.errors import ProfilerError

_SECONDS_FOR_THE_MAIN_THREAD = 2
_SECONDS_FOR_ANY_THREAD = 6
"""A DataLoader that waits for a worker wakes every five seconds."""
_SECONDS_OF_SILENCE = 60
_LONGEST_ERROR = 500
_POLL_SECONDS = 0.05


class Stuck(Exception):
    """The process does not run our code."""


class Visit:
    def __init__(self, target: Target, is_cancelled: threading.Event) -> None:
        self.target = target
        self._is_cancelled = is_cancelled
        self._channel: Channel | None = None
        self._facts: dict[str, Any] = {}
        self.notes: list[str] = []

    # Getting in.

    def connect(self) -> None:
        """Start our thread in the job, and wait until it has introduced itself."""
        address = f"\0opscope-{uuid.uuid4().hex}"
        # A function that stayed in its own globals would be left in the job as garbage.
        program = f"{inspect.getsource(bootstrap.main)}\nglobals().pop('main')({address!r}, {os.getpid()})"
        line = f"__import__('_thread').start_new_thread(__import__('builtins').exec, ({program!r}, {{}}))"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen()
            connection = self._get_in(line, listener)
        self._channel = Channel(connection)
        connection.settimeout(_SECONDS_OF_SILENCE)
        with self._talking():
            self._wait_for_an_answer(_SECONDS_OF_SILENCE)
            if connection.recv(1) == b"?":
                cause = connection.recv(_LONGEST_ERROR).decode(errors="replace")
                raise ProfilerError(
                    f"Process {self.target.pid} cannot import opscope ({cause}). Install it in the job's environment."
                )
        self._facts = self._receive(_SECONDS_OF_SILENCE)
        if self._facts["version"] != __version__:
            raise ProfilerError(
                f"Process {self.target.pid} has opscope {self._facts['version']}, but this is {__version__}. "
                "Use the opscope command of the job's environment."
            )

    def _get_in(self, line: str, listener: socket.socket) -> socket.socket:
        target = self.target
        if target.is_stopped:
            raise Stuck(f"Process {target.pid} is stopped. To resume it, send it SIGCONT.")
        why_gdb = f"opscope needs it to get into a job on Python 3.{target.python_minor}."
        if remote_exec.is_possible(target):
            with remote_exec.requested(target, line):
                if connection := self._accept(listener, _SECONDS_FOR_THE_MAIN_THREAD):
                    return connection
            try:
                gdb = debugger.find_gdb(target, "With it, opscope can use the other threads.")
            except ProfilerError as error:
                return self._try_main_thread_again(line, listener, str(error))
        else:
            gdb = debugger.find_gdb(target, why_gdb)
        has_run = debugger.run_line(gdb, target, line, _SECONDS_FOR_ANY_THREAD, self._is_cancelled)
        if connection := self._accept(listener, _SECONDS_FOR_ANY_THREAD if has_run else 0):
            return connection
        raise self._stuck("")

    def _try_main_thread_again(self, line: str, listener: socket.socket, remark: str) -> socket.socket:
        with remote_exec.requested(self.target, line):
            if connection := self._accept(listener, _SECONDS_FOR_ANY_THREAD - _SECONDS_FOR_THE_MAIN_THREAD):
                return connection
        raise self._stuck(remark)

    def _stuck(self, remark: str) -> Exception:
        if not self.target.is_alive:
            return ProfilerError(f"Process {self.target.pid} has ended.")
        return Stuck(
            f"Process {self.target.pid} is stuck or idle, and does not run our code. {remark}".strip()
        )

    def _is_readable(self, source: socket.socket, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._is_cancelled.is_set() and self.target.is_alive:
            if select.select([source], [], [], _POLL_SECONDS)[0]:
                return True
            if time.monotonic() >= deadline:
                return False
        return bool(select.select([source], [], [], 0)[0])

    def _accept(self, listener: socket.socket, seconds: float) -> socket.socket | None:
        """Any process can connect to the socket, so the kernel must confirm that it is the job."""
        deadline = time.monotonic() + seconds
        while self._is_readable(listener, deadline - time.monotonic()):
            connection, _ = listener.accept()
            if peer_of(connection) == self.target.pid:
                return connection
            connection.close()
        return None

    # Talking.

    @contextmanager
    def _talking(self) -> Iterator[Channel]:
        assert self._channel is not None
        try:
            yield self._channel
        except ConnectionError:
            raise ProfilerError(
                f"Process {self.target.pid} ended before it could send its profile."
            ) from None
        except TimeoutError:
            raise self._stuck("") from None

    def _wait_for_an_answer(self, seconds: float) -> None:
        assert self._channel is not None
        if not self._is_readable(self._channel.connection, seconds):
            raise self._stuck("")

    def _receive(self, seconds: float) -> dict[str, Any]:
        with self._talking() as channel:
            self._wait_for_an_answer(seconds)
            message = channel.receive()
        if "error" in message:
            raise ProfilerError(f"Process {self.target.pid} {message['error']}")
        return message

    @property
    def needs_a_build(self) -> bool:
        return bool(self._facts["missing"])

    def build(self) -> None:
        """Compile the recorder for the job's torch, as the job's user, and in a process of our own."""
        if not self.needs_a_build:
            return
        target = self.target
        facts = self._facts
        identity: dict[str, Any] = {}
        if target.user != os.geteuid():
            groups = list(map(int, target.status("Groups")))
            identity = {"user": target.user, "group": int(target.status("Gid")[1]), "extra_groups": groups}
        done = subprocess.run(
            [facts["python"], "-m", "opscope.attach.compiling", *facts["missing"]],
            cwd="/",
            env=target.environment
            | {"PYTHONPATH": os.pathsep.join(facts["path"]), "OPSCOPE_CACHE_DIR": facts["cache"]},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            **identity,
        )
        if done.returncode:
            self.notes.append(
                f"The recorder could not be built. {done.stderr.strip().rpartition(chr(10))[2]}"
            )

    def record(self, seconds: float) -> bytes:
        """Return the content of a saved profile."""
        with self._talking() as channel:
            channel.send(seconds=seconds)
            self._receive(_SECONDS_OF_SILENCE)
            self.notes += self._receive(seconds + _SECONDS_OF_SILENCE)["problems"]
            return channel.receive_bytes()

    def leave(self) -> None:
        """The job's thread sees the end of the socket, and stops."""
        if self._channel is not None:
            self._channel.connection.close()

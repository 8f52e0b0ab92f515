"""Records a running job from a thread inside it, and leaves the job as it was."""

import atexit
import io
import os
import select
import socket
import sys
import threading
import time
from contextlib import ExitStack

import torch

from opscope import torch_internals
from opscope._version import __version__
from opscope.activity_profilers.lines import loaders
from opscope.activity_profilers.native import build
from opscope.attach.channel import Channel
from opscope.config import DEVICES, ProfilerActivity, ProfilerConfig
from opscope.errors import warnings_kept
from opscope.formats import saved
from opscope.job import resources, torch_hooks
from opscope.job.record import with_gap
from opscope.recording import slot
from opscope.recording.session import Session
from opscope.trace.trace import Trace
from opscope.utils.wrapping import wrap

_POLL_MILLISECONDS = 50
_MOST_EVENTS = 10_000_000
_FREE_BYTES_PER_EVENT = 600
"""Four times what an event takes at most, so that the recording cannot use up the job's memory."""
_SECONDS_TO_SEND_AT_EXIT = 10
_ALREADY_PROFILED = "is already being profiled."
_one_guest = threading.Lock()


def _activities() -> frozenset[ProfilerActivity]:
    """Leave out a device that the job has not used. To ask about it would start its driver."""
    modules = {device: torch_internals.device_module(device) for device in DEVICES}
    used = [device for device, module in modules.items() if getattr(module, "is_initialized", bool)()]
    return frozenset([ProfilerActivity.CPU, *filter(torch_internals.can_trace, used)])


def _is_profiled() -> bool:
    return slot.is_taken() or torch_internals.is_any_profiler_announced()


class Guest:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._pid = os.getpid()
        self._session: Session | None = None
        self._why_cut = ""
        self._has_left = threading.Event()

    def serve(self) -> None:
        if torch_hooks.is_data_worker():
            self._channel.send(
                error=f"is a DataLoader's worker. Attach to its job, which is process {os.getppid()}."
            )
            return
        if _is_profiled() or not _one_guest.acquire(blocking=False):
            is_under_run = any(not isinstance(host, Guest) for host in slot.hosts)
            advice = " To make opscope run save now, send it SIGUSR2." if is_under_run else ""
            self._channel.send(error=_ALREADY_PROFILED + advice)
            return
        with ExitStack() as undo:
            undo.callback(_one_guest.release)
            undo.callback(self._has_left.set)
            self._introduce()
            seconds = float(self._channel.receive()["seconds"])
            if not loaders.is_watching():
                undo.callback(loaders.stop_watching)
            atexit.register(self._before_exit)
            undo.callback(atexit.unregister, self._before_exit)
            self._record_and_send(seconds)

    def _introduce(self) -> None:
        """Tell `opscope attach` what it must compile, so that no compiler runs inside the job."""
        parts = [build.OBSERVER, build.SAMPLER]
        if ProfilerActivity.CUDA in _activities():
            parts.append(build.DEVICE_TRACER)
        self._channel.send(
            version=__version__,
            missing=[part.module for part in parts if not build.is_cached(part)],
            python=sys.executable,
            path=[os.path.abspath(folder) for folder in sys.path[1:]],
            cache=str(build.cache_folder().absolute()),
        )

    def _record_and_send(self, seconds: float) -> None:
        if _is_profiled():
            self._channel.send(error=_ALREADY_PROFILED)
            return
        with warnings_kept() as warnings:
            trace, problems = self._record(seconds)
        content = io.BytesIO()
        saved.write(with_gap(trace, self._why_cut) if self._why_cut else trace, content)
        trace.release()
        self._channel.send(problems=[*warnings, *problems])
        self._channel.send_bytes(content.getbuffer())

    def _record(self, seconds: float) -> tuple[Trace, list[str]]:
        config = ProfilerConfig(
            activities=_activities(),
            all_threads=True,
            with_lines=True,
            max_events=min(max(resources.available_bytes() // _FREE_BYTES_PER_EVENT, 1), _MOST_EVENTS),
            opaque_files=torch_hooks.OPAQUE_FILES,
        )
        with ExitStack() as undo:
            with build.without_compiling():
                session = Session(config, owner=self)
            undo.callback(session.discard)
            undo.callback(session.stop, waits_for_device=False)  # A wait could break a capture, or never end.
            self._session = session
            session.start()
            slot.hosts.append(self)
            undo.callback(slot.hosts.remove, self)
            for unhook in torch_internals.before_torchs_profiler(self.give_way):
                undo.callback(unhook)
            if config.device is ProfilerActivity.CUDA:
                undo.callback(wrap(torch.cuda.CUDAGraph, "capture_begin", before=self._before_capture))
            self._channel.send(is_recording=True)
            self._wait(seconds)
            session.stop(waits_for_device=False)
            trace = session.collect()
            return trace, session.problems(trace)

    def _wait(self, seconds: float) -> None:
        """Return after that time, or when the recording is cut. Raise if `opscope attach` is gone."""
        poller = select.poll()
        poller.register(self._channel.connection, select.POLLIN)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._why_cut:
            if poller.poll(_POLL_MILLISECONDS):
                raise ConnectionError

    # The job's own threads call the methods below.

    def _cut(self, why: str) -> None:
        if self._session is not None and os.getpid() == self._pid:
            if self._session.is_live:
                self._why_cut = f"The recording ended early, because {why}."
            self._session.stop(waits_for_device=False)

    def give_way(self, *_: object) -> None:
        self._cut("the job started its own profiler")

    def come_back(self) -> None:
        """The recording does not go on after the job's own profiler."""

    def _before_capture(self, *_: object) -> None:
        self._cut("the job began to capture a CUDA graph")

    def _before_exit(self) -> None:
        self._cut("the job ended")
        if os.getpid() == self._pid:
            self._has_left.wait(_SECONDS_TO_SEND_AT_EXIT)


def serve(descriptor: int) -> None:
    """Talk with `opscope attach` until it has its profile. No error gets into the job's own output."""
    with socket.socket(fileno=descriptor) as connection:
        connection.settimeout(None)
        channel = Channel(connection)
        try:
            Guest(channel).serve()
        except ConnectionError:
            pass
        except Exception as error:
            channel.send(error=f"cannot be recorded. {type(error).__name__}: {error}")

"""One recording: the activity profilers that take part, from start to Trace."""

import os
import socket
import threading
from dataclasses import replace

import torch

from opscope import torch_internals
from opscope.activity_profilers import registry
from opscope.activity_profilers.plugin_runner import PluginRunner
from opscope.config import DEVICES, Activity, ProfilerActivity, ProfilerConfig
from opscope.errors import ProfilerError, warn
from opscope.trace.trace import OPTION_FLAGS, Trace

_running: "Session | None" = None
_starting = threading.Lock()


def present_devices() -> list[ProfilerActivity]:
    return [
        device
        for device in DEVICES
        if torch_internals.can_trace(device) and torch_internals.is_present(device)
    ]


def without_absent_devices(config: ProfilerConfig) -> ProfilerConfig:
    absent = [
        device for device in DEVICES if device in config.activities and not torch_internals.is_present(device)
    ]
    for device in absent:
        warn(f"{device.name} is not available, so only the CPU is profiled")
    if not absent:
        return config
    return replace(config, activities=config.activities.difference(absent) | {ProfilerActivity.CPU})


class Session:
    """Making one does the slow work, such as building the observer, so that `start` is quick."""

    def __init__(self, config: ProfilerConfig) -> None:
        _refuse_second_profiler()
        self.config = config
        self._name, self._main = registry.configure_main(config)
        self._plugins = PluginRunner(config)
        self._thread: threading.Thread | None = None
        self.forked = False
        """True in a child that was forked during the recording, where nothing is recorded."""

    def start(self) -> None:
        global _running
        with _starting:
            try:
                _refuse_second_profiler()
            except ProfilerError:
                self.discard()
                raise
            self._plugins.start()
            try:
                self._main.start()
            except BaseException:
                self._plugins.stop()
                self._plugins.release()
                raise
            torch_internals.announce_profiler(True)
            self._thread = threading.current_thread()
            _running = self

    def discard(self) -> None:
        """Let go of a session that will never start."""
        self._plugins.release()

    def check_thread(self) -> None:
        """torch keeps profiler state per thread, and only that thread can take it away."""
        starter = self._thread
        if starter is not None and starter is not threading.current_thread() and starter.is_alive():
            raise ProfilerError(
                f"the profiler was started on thread {starter.name!r} and must be stepped and stopped there; "
                "it is still running"
            )

    def pause(self, paused: bool, activities: frozenset[Activity]) -> None:
        self._main.pause(paused, activities)

    def stop(self) -> Trace:
        global _running
        if self.forked:
            return Trace()
        self.check_thread()
        try:
            try:
                self._main.stop()
            finally:
                torch_internals.announce_profiler(False)
                _running = None
                self._plugins.stop()
            trace = self._plugins.join(self._described(self._main.collect()))
        finally:
            self._plugins.release()
        return trace

    def abandon(self) -> None:
        self.forked = True
        self._main.abandon()

    def report(self, trace: Trace) -> None:
        """Warn of what went wrong. Call it once the trace is kept, as warnings may be errors."""
        for failure in self._plugins.take_failures():
            warn(failure)
        if trace.info.truncated:
            warn(
                f"recording stopped at max_events={self.config.max_events:,}; the profile holds what came before"
            )

    def _described(self, trace: Trace) -> Trace:
        config = self.config
        rank = world_size = None
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        elif os.environ.get("RANK", "").isdigit() and os.environ.get("WORLD_SIZE", "").isdigit():
            rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        return trace.with_info(
            profiler=self._name,
            device=config.device and torch_internals.device_name(config.device),
            host=socket.gethostname(),
            rank=rank,
            world_size=world_size,
            **{flag: getattr(config, flag) for flag in OPTION_FLAGS},
        )


def _refuse_second_profiler() -> None:
    if _running is not None or torch_internals.thread_is_profiled():
        which = "torch's profiler" if _running is None else "another opscope profile"
        raise ProfilerError(f"Profiler is already enabled: {which} is running, and profiles cannot be nested")


def _forget_in_forked_child() -> None:
    """A DataLoader worker would otherwise go on recording events that nobody collects."""
    global _running, _starting
    _starting = threading.Lock()
    if _running is not None:
        session, _running = _running, None
        session.abandon()
        torch_internals.announce_profiler(False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_forked_child)

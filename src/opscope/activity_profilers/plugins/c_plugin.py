"""Activity profilers in shared libraries. The structures mirror <opscope/plugin.h>."""

import ctypes
import json
import os
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int32, c_int64, c_uint32, c_void_p
from itertools import count, takewhile
from typing import Any

from opscope.activity_profilers.interface import ActivityEvent, Factory
from opscope.config import ProfilerConfig
from opscope.errors import ProfilerError

ABI_VERSION = 1
_FLAGS = ("record_shapes", "profile_memory", "with_stack", "all_threads")


class _Config(ctypes.Structure):
    _fields_ = (("activities", POINTER(c_char_p)), *((flag, c_int32) for flag in _FLAGS))


class _Event(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("name", "track")),
        *((name, c_int64) for name in ("start_ns", "end_ns", "cause_thread", "cause_ns")),
        ("args_json", c_char_p),
    )


_Emit = CFUNCTYPE(None, POINTER(_Event))


class _Plugin(ctypes.Structure):
    _fields_ = (
        ("abi_version", c_uint32),
        ("name", c_char_p),
        ("activities", POINTER(c_char_p)),
        ("configure", CFUNCTYPE(c_char_p, POINTER(_Config), POINTER(c_void_p))),
        ("start", CFUNCTYPE(c_char_p, c_void_p)),
        ("stop", CFUNCTYPE(c_char_p, c_void_p)),
        ("collect", CFUNCTYPE(c_char_p, c_void_p, _Emit)),
        ("release", CFUNCTYPE(None, c_void_p)),
    )


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")


def _check(error: bytes | None) -> None:
    if error is not None:
        raise ProfilerError(_text(error))


class _Session:
    def __init__(self, plugin: _Plugin, handle: c_void_p) -> None:
        self._plugin = plugin
        self._handle = handle

    def start(self) -> None:
        _check(self._plugin.start(self._handle))

    def stop(self) -> None:
        _check(self._plugin.stop(self._handle))

    def collect(self) -> list[ActivityEvent]:
        rows: list[list[Any]] = []  # the callback only copies, because ctypes would swallow its exceptions
        fields = [field[0] for field in _Event._fields_]
        emit = _Emit(lambda event: rows.append([getattr(event.contents, field) for field in fields]))
        _check(self._plugin.collect(self._handle, emit))
        events = []
        for name, track, start, end, thread, cause_ns, args in rows:
            cause = (thread, cause_ns) if thread else None
            details = json.loads(args or "{}")
            events.append(ActivityEvent(_text(name), start, end, _text(track), cause, details))
        return events

    def close(self) -> None:
        self._plugin.release(self._handle)


class _Profiler:
    def __init__(self, plugin: _Plugin) -> None:
        self._plugin = plugin
        self.name = _text(plugin.name)
        listed = (plugin.activities[index] for index in count()) if plugin.activities else ()
        self.activities = [_text(name) for name in takewhile(bool, listed)]

    def configure(self, config: ProfilerConfig) -> _Session | None:
        names = [str(getattr(activity, "value", activity)).encode() for activity in config.activities]
        options = _Config((c_char_p * (len(names) + 1))(*names), *(getattr(config, flag) for flag in _FLAGS))
        handle = c_void_p()
        _check(self._plugin.configure(ctypes.byref(options), ctypes.byref(handle)))
        return _Session(self._plugin, handle) if handle else None


def load_plugin(path: str | os.PathLike[str]) -> Factory:
    """Load a C or C++ plug-in from a shared library, and return a factory for `register_activity_profiler`."""
    entry = getattr(ctypes.CDLL(os.path.abspath(path)), "opscope_plugin_entry", None)
    if entry is None:
        raise ProfilerError(f"{path} is not a plug-in, because it does not export opscope_plugin_entry.")
    entry.restype = POINTER(_Plugin)
    plugin = entry().contents
    if plugin.abi_version != ABI_VERSION:
        raise ProfilerError(
            f"{path} has plug-in ABI version {plugin.abi_version}. Compile it again for version {ABI_VERSION}."
        )
    missing = [field[0] for field in _Plugin._fields_[3:] if not getattr(plugin, field[0])]
    if missing:
        raise ProfilerError(f"{path} does not define these required functions: {', '.join(missing)}.")
    return lambda: _Profiler(plugin)

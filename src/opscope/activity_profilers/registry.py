"""The factories of activity profilers, and the choice of the one that records torch's ops."""

import os
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import cast

from opscope.activity_profilers.interface import ActivityProfiler, Factory, OpSession
from opscope.config import ProfilerConfig
from opscope.errors import BuildError, ProfilerError, warn

ENTRY_POINT_GROUP = "opscope.activity_profilers"
_warned_of_fallback = False


class _LazyFactory:
    """A factory that is imported when it is first called."""

    def __init__(self, entry_point: EntryPoint) -> None:
        self._entry_point = entry_point
        self.__name__ = entry_point.name

    def __call__(self) -> ActivityProfiler:
        return cast(ActivityProfiler, self._entry_point.load()())


def _built_in(name: str, where: str) -> Factory:
    return _LazyFactory(EntryPoint(name, f"opscope.activity_profilers.{where}", ENTRY_POINT_GROUP))


_OP_PROFILERS = {
    "native": _built_in("native", "native:NativeProfiler"),
    "kineto": _built_in("kineto", "kineto:KinetoProfiler"),
}
_GARBAGE_COLLECTION = _built_in("gc", "garbage_collection:GarbageCollectionProfiler")
_registrations: "list[Registration]" = []


class Registration:
    """Undoes a registration, by `remove()` or at the end of a `with` block."""

    def __init__(self, factory: Factory) -> None:
        self.factory = factory

    def remove(self) -> None:
        if self in _registrations:
            _registrations.remove(self)

    def __enter__(self) -> "Registration":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def register_activity_profiler(factory: Factory) -> Registration:
    """Have `factory()` make an activity profiler for each recording from now on."""
    if not callable(factory):
        raise TypeError(f"register a factory, such as the profiler's class, not {factory!r}")
    _registrations.append(registration := Registration(factory))
    return registration


@cache
def _installed() -> list[Factory]:
    return [_LazyFactory(entry_point) for entry_point in entry_points(group=ENTRY_POINT_GROUP)]


def plugin_factories() -> list[Factory]:
    return [_GARBAGE_COLLECTION, *_installed(), *(registration.factory for registration in _registrations)]


def configure_main(config: ProfilerConfig) -> tuple[str, OpSession]:
    """The first of `native` and `kineto` that takes the config, or the one named in OPSCOPE_PROFILER."""
    global _warned_of_fallback
    chosen = os.environ.get("OPSCOPE_PROFILER")
    if chosen and chosen not in _OP_PROFILERS:
        raise ValueError(f"OPSCOPE_PROFILER must be {' or '.join(_OP_PROFILERS)}, not {chosen!r}")
    for name in [chosen] if chosen else _OP_PROFILERS:
        try:
            session = _OP_PROFILERS[name]().configure(config)
        except BuildError as error:
            if chosen:
                raise
            if not _warned_of_fallback:
                _warned_of_fallback = True
                warn(f"using the slower kineto profiler, since the native one is not available: {error}")
        else:
            if session is not None:
                return name, cast(OpSession, session)
    raise ProfilerError(
        "devices and experimental_config need the kineto profiler: unset OPSCOPE_PROFILER=native"
    )

"""The factories of activity profilers, and the choice of the one that records torch's ops."""

import os
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import cast

from opscope.activity_profilers.interface import ActivityProfiler, Factory, OpSession
from opscope.config import ProfilerConfig
from opscope.errors import BuildError, ProfilerError, warn

ENTRY_POINT_GROUP = "opscope.activity_profilers"
RECORDER_GROUP = "opscope.recorders"
_warned_of: set[str] = set()


class _LazyFactory:
    """A factory that is imported when it is first called."""

    def __init__(self, entry_point: EntryPoint) -> None:
        self._entry_point = entry_point
        self.__name__ = entry_point.name

    def __call__(self) -> ActivityProfiler:
        return cast(ActivityProfiler, self._entry_point.load()())


def _built_in(name: str, where: str) -> Factory:
    return _LazyFactory(EntryPoint(name, f"opscope.activity_profilers.{where}", ENTRY_POINT_GROUP))


_BUILT_IN_RECORDERS = [
    _built_in("native", "native.recorder:NativeProfiler"),
    _built_in("kineto", "kineto.recorder:KinetoProfiler"),
]
_BUILT_IN_PLUGINS = [_built_in("gc", "plugins.garbage_collection:GarbageCollectionProfiler")]
_registrations: "list[Registration]" = []


class Registration:
    """Undoes a registration, by `remove()` or at the end of a `with` block."""

    def __init__(self, factory: Factory, group: str = ENTRY_POINT_GROUP) -> None:
        self.factory = factory
        self.group = group

    def remove(self) -> None:
        if self in _registrations:
            _registrations.remove(self)

    def __enter__(self) -> "Registration":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _register(factory: Factory, group: str) -> Registration:
    if not callable(factory):
        raise TypeError(f"register a factory, such as the profiler's class, not {factory!r}")
    _registrations.append(registration := Registration(factory, group))
    return registration


def register_activity_profiler(factory: Factory) -> Registration:
    """Have `factory()` make an activity profiler for each recording from now on."""
    return _register(factory, ENTRY_POINT_GROUP)


def register_recorder(factory: Factory) -> Registration:
    """Offer an activity profiler that records torch's ops, ahead of the built-in ones."""
    return _register(factory, RECORDER_GROUP)


@cache
def _installed(group: str) -> list[Factory]:
    return [_LazyFactory(entry_point) for entry_point in entry_points(group=group)]


def _registered(group: str) -> list[Factory]:
    return [registration.factory for registration in _registrations if registration.group == group]


def plugin_factories() -> list[Factory]:
    return [*_BUILT_IN_PLUGINS, *_installed(ENTRY_POINT_GROUP), *_registered(ENTRY_POINT_GROUP)]


def recorder_factories() -> list[Factory]:
    """In the order in which they are asked."""
    return [*reversed(_registered(RECORDER_GROUP)), *_installed(RECORDER_GROUP), *_BUILT_IN_RECORDERS]


def configure_main(config: ProfilerConfig) -> tuple[str, OpSession]:
    """The first recorder that takes the config, or the one named in OPSCOPE_PROFILER."""
    recorders = [factory() for factory in recorder_factories()]
    if chosen := os.environ.get("OPSCOPE_PROFILER"):
        return chosen, _configure_chosen(chosen, recorders, config)
    for recorder in recorders:
        try:
            session = recorder.configure(config)
        except BuildError as error:
            if recorder.name not in _warned_of:
                _warned_of.add(recorder.name)
                warn(
                    f"using the slower kineto profiler, since the {recorder.name} one is not available: {error}"
                )
        else:
            if session is not None:
                return recorder.name, cast(OpSession, session)
    raise ProfilerError("no recorder takes these options")


def _configure_chosen(name: str, recorders: list[ActivityProfiler], config: ProfilerConfig) -> OpSession:
    by_name = {recorder.name: recorder for recorder in reversed(recorders)}
    if name not in by_name:
        raise ValueError(f"OPSCOPE_PROFILER must be {' or '.join(reversed(by_name))}, not {name!r}")
    session = by_name[name].configure(config)
    if session is None:
        raise ProfilerError(
            f"the {name} profiler does not take these options on this torch, and they need the kineto "
            f"profiler: unset OPSCOPE_PROFILER={name}"
        )
    return cast(OpSession, session)

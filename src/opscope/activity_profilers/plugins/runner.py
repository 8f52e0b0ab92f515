"""Runs the plug-ins of one recording. A plug-in that fails loses only its own events."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from operator import index

import numpy as np

from opscope.activity_profilers.interface import ActivityEvent, ActivitySession
from opscope.activity_profilers.registry import plugin_factories
from opscope.config import ProfilerConfig
from opscope.trace.builder import TraceBuilder
from opscope.trace.contents import TraceInfo
from opscope.trace.nesting import nesting_order
from opscope.trace.records import EventKind, Signature, Track
from opscope.trace.tables import NONE
from opscope.trace.trace import Trace, concatenate


@dataclass
class _Plugin:
    name: str
    session: ActivitySession | None = None
    is_started: bool = False


class PluginRunner:
    def __init__(self, config: ProfilerConfig) -> None:
        self._plugins: list[_Plugin] = []
        self._failures: list[str] = []
        unclaimed = {activity for activity in config.activities if isinstance(activity, str)}
        for factory in plugin_factories():
            plugin = _Plugin(getattr(factory, "__name__", repr(factory)))
            with self._guard(plugin, "its factory"):
                profiler = factory()
                plugin.name = str(profiler.name)
                unclaimed.difference_update(profiler.activities)
                with self._guard(plugin, "configure()"):
                    plugin.session = profiler.configure(config)
            self._plugins.append(plugin)
        if unclaimed:
            names = ", ".join(map(repr, sorted(unclaimed)))
            self._failures.append(
                f"No activity profiler offers {names}. Check the name, or register a plug-in."
            )

    @contextmanager
    def _guard(self, plugin: _Plugin, stage: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # The warning comes after the events are stored, because a warning may raise.
            self._failures.append(
                f"The activity profiler {plugin.name!r} failed in {stage}, so its events are left out. "
                f"{type(error).__name__}: {error}"
            )
            self._release(plugin)

    def _release(self, plugin: _Plugin) -> None:
        session = plugin.session
        plugin.session = None
        close = getattr(session, "close", None)
        if close is not None:
            with self._guard(plugin, "close()"):
                close()

    def start(self) -> None:
        for plugin in self._plugins:
            if plugin.session is not None:
                with self._guard(plugin, "start()"):
                    plugin.session.start()
                    plugin.is_started = True

    def stop(self) -> None:
        for plugin in reversed(self._plugins):
            if plugin.session is not None and plugin.is_started:
                with self._guard(plugin, "stop()"):
                    plugin.session.stop()
                    plugin.is_started = False

    def join(self, ops: Trace) -> Trace:
        """Add the plug-ins' events to the trace of the ops."""
        traces = [ops]
        links = [ops.spans.link]
        for plugin in self._plugins:
            if plugin.session is not None:
                with self._guard(plugin, "collect()"):
                    collected = plugin.session.collect()
                    if isinstance(collected, Trace):
                        offset = sum(len(trace.spans) for trace in traces)
                        link = np.where(collected.spans.link == NONE, NONE, collected.spans.link + offset)
                    else:
                        collected, link = _as_trace(plugin.name, collected, ops)
                    if len(collected):
                        traces.append(collected)
                        links.append(link)
        if len(traces) == 1:
            return ops
        joined = concatenate(traces)
        return replace(joined, spans=joined.spans.with_columns(link=np.concatenate(links)))

    def release(self) -> None:
        for plugin in self._plugins:
            self._release(plugin)

    def take_failures(self) -> list[str]:
        failures = self._failures
        self._failures = []
        return failures


def _as_trace(plugin: str, events: Iterable[ActivityEvent], ops: Trace) -> tuple[Trace, np.ndarray]:
    """Return the events as a trace, and for each of its spans the row in `ops` that caused it."""
    builder = TraceBuilder()
    track_of_thread = {track.tid: number for number, track in enumerate(ops.tracks)}
    causes = []
    for event in events:
        start = index(event.start_ns)
        end = index(event.end_ns)
        if not isinstance(event.name, str) or end < start:
            raise ValueError(f"An event needs a name, and must not end before it starts: {event}.")
        lane = str(event.track or plugin)
        signature = builder.signatures[Signature(event.name, EventKind.PLUGIN, plugin)]
        args = builder.texts[json.dumps(dict(event.args), allow_nan=False)] if event.args else NONE
        track = builder.tracks[Track(plugin, lane, name=lane)]
        builder.add_span(start=start, end=end, signature=signature, track=track, args=args)
        thread, time = event.caused_at or (NONE, 0)
        causes.append((index(time), track_of_thread.get(thread, NONE), start, end, track))
    times, on_track, *extents = np.array(causes, np.int64).reshape(-1, 5).T
    link = ops.tree.innermost(times, on_track) if (on_track != NONE).any() else on_track
    return builder.build(TraceInfo(profiler=plugin)), link[nesting_order(*extents)]

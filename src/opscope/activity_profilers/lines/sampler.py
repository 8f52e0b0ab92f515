"""Samples where each Python thread is, beside any recorder."""

import sys
from dataclasses import replace
from types import ModuleType
from typing import Any

from opscope import torch_internals
from opscope.activity_profilers.common.line_names import Lines
from opscope.activity_profilers.lines import loaders, machine
from opscope.activity_profilers.native import build
from opscope.config import ProfilerConfig
from opscope.errors import BuildError
from opscope.trace.context import Context
from opscope.trace.tables import Readings, Samples
from opscope.trace.trace import Trace

_NOT_SAMPLED = "The time between ops has no lines, because Python's stacks cannot be sampled."


class Sampler:
    """Does nothing unless `config.with_lines` is set. Each method can be called again after an interrupt."""

    def __init__(self, config: ProfilerConfig) -> None:
        self._config = config
        self._module: ModuleType | None = None
        self._recorded: dict[str, Any] = {}
        self._context = Context()
        self.notes: list[str] = []
        if config.with_lines:
            loaders.watch()
            loaders.forget_unused()
            self._load()

    def _load(self) -> None:
        if sys.platform != "linux" or sys.version_info >= (3, 15):
            self.notes = [f"{_NOT_SAMPLED} That needs Linux, and Python 3.14 or older."]
            return
        try:
            self._module = build.load(build.SAMPLER)
        except BuildError as error:
            self.notes = [f"{_NOT_SAMPLED} {error}"]

    def start(self) -> None:
        if self._module is None:
            return
        try:
            self._module.start(torch_internals.MODULE_CALL_CODE, self._config.files_without_lines)
        except RuntimeError as error:
            self.notes = [f"{_NOT_SAMPLED} {error}"]
        loaders.listeners["sampler"] = self._watch_workers
        self._watch_workers()

    def _watch_workers(self) -> None:
        if self._module is not None:
            self._module.watch_workers(loaders.workers())

    def pause(self, paused: bool) -> None:
        if self._module is not None:
            self._module.pause(paused)

    def stop(self) -> None:
        if self._module is not None:
            self._module.stop(self._recorded)
            loaders.listeners.pop("sampler", None)
        if self._config.with_lines:
            self._context = Context(machines=(machine.describe(),), loaders=loaders.settings())

    def join(self, trace: Trace) -> Trace:
        if self._config.with_lines:
            trace = trace.with_info(context=trace.info.context | self._context)
        if "lines" not in self._recorded:
            return trace
        lines = Lines(trace.lines)
        samples = Samples(self._recorded["samples"])
        samples = samples.with_columns(line=lines.add([self._recorded["lines"]])[samples.line])
        readings = Readings(self._recorded["readings"])
        return replace(trace, lines=lines.as_list(), samples=samples, readings=readings)

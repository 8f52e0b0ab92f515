"""The hooks in torch that tell `opscope run` when a step ends. They use torch's private names."""

import functools
import gc
import itertools
import multiprocessing
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data._utils import fetch
from torch.utils.weak import WeakIdKeyDictionary

from opscope import torch_internals
from opscope.analysis.account.iterations import Iterations
from opscope.job.settings import Settings
from opscope.job.shared_step import step_of
from opscope.job.torch_hooks import Current, is_data_worker
from opscope.recording.labels import Label
from opscope.uncompiled import never_compile, outside_dynamo
from opscope.utils.wrapping import wrap

_OUTSIDE_BACKWARD = -1
EndStep = Callable[[Sequence[int]], None]
"""Takes the times of the ends of iterations that were missed."""


def install(settings: Settings, current: Current) -> None:
    @outside_dynamo
    def end_step(missed_ends: Sequence[int]) -> None:
        if (listener := current()) is not None:
            listener.on_step(listener.step + 1 + len(missed_ends), missed_ends)

    if settings.step_on:
        _on_label_end(settings.step_on, end_step)
    elif settings.counts_steps:
        _OptimizerSteps(end_step).install()
    else:
        _tell_optimizers_apart(current)
    if settings.children and settings.counts_steps:
        _follow_parents_steps(settings.output, current)


def _tell_optimizers_apart(current: Current) -> None:
    """Note which optimizer steps, so that the reports can find the same iterations as `_OptimizerSteps`."""
    numbers = WeakIdKeyDictionary()
    unused = itertools.count()

    @outside_dynamo
    def note(optimizer: Any) -> None:
        if (listener := current()) is not None:
            listener.on_optimizer(numbers.setdefault(optimizer, next(unused)))

    @never_compile
    def after_step(optimizer: Any, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            note(optimizer)

    register_optimizer_step_post_hook(after_step)


def _existing_optimizers() -> list[Any]:
    """Leave out wrappers, such as accelerate's, that never ran torch's constructor and so report no steps."""
    optimizers = (thing for thing in gc.get_objects() if issubclass(type(thing), torch.optim.Optimizer))
    return [optimizer for optimizer in optimizers if hasattr(type(optimizer).step, "hooked")]


class _Depth(threading.local):
    calls = 0


class _OptimizerSteps:
    """Collects the optimizers that step inside one outermost call, and reports them when it returns.

    That call is an optimizer's step, GradScaler's step, a backward pass with optimizers in its hooks, or the replay
    of a CUDA graph.
    """

    def __init__(self, end_step: EndStep) -> None:
        self._end_step = end_step
        self._iterations = Iterations(_existing_optimizers)
        self._stepped: list[Any] = []
        self._captured: list[Any] = []
        self._in_graph: WeakKeyDictionary[Any, list[Any]] = WeakKeyDictionary()
        self._depth = _Depth()
        self._report = outside_dynamo(self._report_steps)

    def install(self) -> None:
        # A post-hook would run too early, inside the step's label.
        with_label = torch.optim.Optimizer.profile_hook_step
        torch.optim.Optimizer.profile_hook_step = staticmethod(
            lambda step: self._watched(with_label(step), lambda optimizer, *_, **__: [optimizer])
        )
        # An iteration in which GradScaler skips the optimizer counts too.
        scaler = torch.amp.GradScaler
        scaler.step = self._watched(scaler.step, lambda _, optimizer, *__, **___: [optimizer])
        autograd = torch.autograd
        autograd._engine_run_backward = self._watched(autograd._engine_run_backward, lambda *_, **__: [])
        graphs = torch.cuda.CUDAGraph
        graphs.replay = self._watched(graphs.replay, lambda graph: self._in_graph.get(graph, []))
        wrap(graphs, "capture_end", after=self._keep_captured)

    def _watched(self, function: Callable[..., Any], optimizers_of: Callable[..., list[Any]]) -> Any:
        @functools.wraps(function)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling():
                return function(*arguments, **keywords)
            self._depth.calls += 1
            try:
                result = function(*arguments, **keywords)
            finally:
                self._depth.calls -= 1
            self._report(optimizers_of, arguments, keywords)
            return result

        return never_compile(watched)

    def _report_steps(self, optimizers_of: Callable[..., list[Any]], arguments: Any, keywords: Any) -> None:
        self._stepped += optimizers_of(*arguments, **keywords)
        if not self._stepped or self._depth.calls or torch._C._current_graph_task_id() != _OUTSIDE_BACKWARD:
            return
        stepped = self._stepped
        self._stepped = []
        if torch_internals.is_capturing():
            self._captured += stepped
            return
        if ends := self._iterations.after_steps_of(stepped, time.time_ns()):
            self._end_step(ends[:-1])

    def _keep_captured(self, graph: Any, *_: Any) -> None:
        self._in_graph[graph] = self._captured
        self._captured = []


def _on_label_end(wanted: str, end_step: EndStep) -> None:
    """End a step whenever a label named `wanted` ends. A final `*` in the name matches any text."""

    def watched(leave: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(leave)
        def __exit__(self: Any, *exception: Any) -> Any:
            result = leave(self, *exception)
            if self.name == wanted or (wanted.endswith("*") and self.name.startswith(wanted[:-1])):  # noqa: SIM102
                if not torch.compiler.is_compiling():
                    end_step(())
            return result

        return never_compile(__exit__)

    for label in (torch.autograd.profiler.record_function, Label):
        label.__exit__ = watched(label.__exit__)  # type: ignore[method-assign]


def _follow_parents_steps(folder: str, current: Current) -> None:
    def before_fetch(*_: Any) -> None:
        listener = current()
        parent = multiprocessing.parent_process()
        if listener is None or parent is None or not is_data_worker():
            return
        if (step := step_of(folder, parent.pid or 0)) > listener.step:
            listener.on_step(step)

    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        wrap(fetcher, "fetch", before=before_fetch)

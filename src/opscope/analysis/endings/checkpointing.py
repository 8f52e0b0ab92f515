"""Predicts how much activation checkpointing would lower the peak, from the activations that were live."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opscope.analysis.endings.live import Live
from opscope.trace.status import Module

_ALIKE = 0.9
_LEAST_LAYERS_IN_SEQUENCE = 4


class Plan(NamedTuple):
    name: str
    """The modules, in words."""
    how: str
    held: int
    """Their activations in a whole forward pass."""
    saved: int
    not_run: int
    """How many of the modules had not finished. They are assumed to be like the others."""


class _Calls(NamedTuple):
    """What the calls of one module keep."""

    module: Module
    held: int
    output: int
    """A checkpoint still keeps the input of each call, which is about as large as the last block made."""
    calls: int
    newest: int

    @classmethod
    def of(cls, module: Module, parts: Sequence[Live]) -> "_Calls":
        last = max((part.holding for part in parts), key=lambda holding: holding.newest)
        return cls(
            module, sum(part.holding.bytes for part in parts), last.bytes, max(last.blocks, 1), last.newest
        )


def _pattern(path: str) -> str:
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", path)


class _Planner:
    def __init__(self, live: Sequence[Live], modules: Sequence[Module], running: set[int]) -> None:
        self._activations = [part for part in live if part.role == "activation"]
        self._modules = modules
        self._running = running
        held = {
            role: sum(part.holding.bytes for part in live if part.role == role)
            for role in ("parameter", "gradient")
        }
        self._gradients_to_come = max(held["parameter"] - held["gradient"], 0)

    def _calls_by(
        self, level_of: dict[tuple[object, ...], dict[Module, list[Live]]]
    ) -> Iterator[list[_Calls]]:
        for members in level_of.values():
            calls = [_Calls.of(module, parts) for module, parts in members.items()]
            if finished := [call for call in calls if call.module.address not in self._running]:
                yield sorted(finished, key=lambda call: call.newest)

    def _saved(self, held: int, kept: int, recomputed: int, newest: int) -> int:
        """The new peak is at the start of the backward pass, or when a checkpoint is recomputed, or at its end."""
        later = sum(part.holding.bytes for part in self._activations if part.holding.newest > newest)
        later = 0 if self._running else later
        return held + later - max(kept + later, kept + recomputed, recomputed + self._gradients_to_come)

    def by_class(self) -> Iterator[Plan]:
        """Plan a checkpoint around each module of one class, at one depth of the model."""
        levels: dict[tuple[object, ...], dict[Module, list[Live]]] = defaultdict(lambda: defaultdict(list))
        for part in self._activations:
            for depth, module in enumerate(part.modules):
                levels[depth, module.cls_name][module].append(part)
        for calls in self._calls_by(levels):
            last = calls[-1]
            patterns = {_pattern(call.module.path) for call in calls}
            alike = [
                module
                for module in self._modules
                if module.path
                and module.cls_name == last.module.cls_name
                and _pattern(module.path) in patterns
            ]
            are_equal = min(call.held for call in calls) >= _ALIKE * max(call.held for call in calls)
            not_run = max(len(alike) - len(calls), 0) if self._running and are_equal else 0
            held = sum(call.held for call in calls) + not_run * last.held
            kept = sum(call.output for call in calls) + not_run * last.output
            recomputed = max((call.held - call.output) // call.calls for call in calls)
            count = len(calls) + not_run
            name = (
                f"the {count} {last.module.cls_name} modules"
                if count > 1
                else f"the {last.module.cls_name} module"
            )
            paths = ", ".join(sorted(filter(None, patterns))[:4]) if count > 1 else last.module.path
            how = "Call each through torch.utils.checkpoint.checkpoint(module, ..., use_reentrant=False)."
            saved = self._saved(held, kept, recomputed, last.newest)
            yield Plan(f"{name} ({paths})" if paths else name, how, held, saved, not_run)

    def by_sequence(self) -> Iterator[Plan]:
        """Plan checkpoints around runs of layers, which helps if each layer keeps only its output."""
        levels: dict[tuple[object, ...], dict[Module, list[Live]]] = defaultdict(lambda: defaultdict(list))
        for part in self._activations:
            for parent, child in zip(part.modules, part.modules[1:], strict=False):
                if parent.cls_name == "Sequential":
                    levels[(parent,)][child].append(part)
        for calls in self._calls_by(levels):
            if len(calls) < _LEAST_LAYERS_IN_SEQUENCE:
                continue
            path, _, index = calls[-1].module.path.rpartition(".")
            layers = sum(
                bool(re.fullmatch(rf"{re.escape(path)}\.?\d+", module.path)) for module in self._modules
            )
            finished = int(index) + 1 if index.isdecimal() and self._running else layers
            scale = max(layers / max(finished, 1), 1)
            held = round(sum(call.held for call in calls) * scale)
            output = sum(call.output for call in calls) // len(calls)
            segments = max(round(math.sqrt(held / max(output, 1))), 2)
            saved = self._saved(held, (segments - 1) * output, held // segments, calls[-1].newest)
            how = f"Use torch.utils.checkpoint.checkpoint_sequential(it, {segments}, input, use_reentrant=False)."
            yield Plan(
                f"the layers of {path or 'the Sequential'}", how, held, saved, max(layers - finished, 0)
            )


def best_plan(live: Sequence[Live], modules: Sequence[Module], running: set[int]) -> Plan | None:
    """Return the plan that saves most. `running` has the addresses of the modules that were being called."""
    planner = _Planner(live, modules, running)
    by_class = max(planner.by_class(), key=lambda plan: plan.saved, default=None)
    if by_class is not None and 2 * by_class.saved >= by_class.held:  # It is the usual way, and simpler.
        return by_class
    plans = filter(None, [by_class, *planner.by_sequence()])
    return max(
        (plan for plan in plans if plan.saved > plan.held / 10), key=lambda plan: plan.saved, default=None
    )

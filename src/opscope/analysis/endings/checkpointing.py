"""Predicts how much activation checkpointing would lower the peak, from the activations that were live."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from opscope.analysis.endings.live import Live, bytes_by
from opscope.trace.status import Module

_ALIKE = 0.9
_LEAST_SAVING = 0.1
_MOST_PATHS = 8
_LARGE_BYTES = 64 << 10
"""The monitor only samples smaller blocks."""
_EACH_MODULE = "Call each through torch.utils.checkpoint.checkpoint(module, ..., use_reentrant=False)."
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
    count_of_calls: int
    newest: int

    @classmethod
    def of(cls, module: Module, parts: Sequence[Live]) -> "_Calls":
        holdings = [part.holding for part in parts]
        held = sum(holding.bytes for holding in holdings)
        large = [holding for holding in holdings if holding.bytes >= _LARGE_BYTES * holding.blocks]
        last = max(large or holdings, key=lambda holding: holding.newest)
        return cls(module, held, last.bytes, max(last.blocks, 1) if large else 1, last.newest)


def _pattern(path: str) -> str:
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", path)


class _Planner:
    def __init__(self, live: Sequence[Live], modules: Sequence[Module], running: set[int]) -> None:
        self._activations = [part for part in live if part.role == "activation"]
        self._modules = modules
        self._running = running
        held = dict(bytes_by(live, lambda part: part.role))
        self._gradients_to_come = max(held.get("parameter", 0) - held.get("gradient", 0), 0)

    def _finished(self, members: dict[Module, list[Live]]) -> list[_Calls]:
        calls = (
            _Calls.of(module, parts)
            for module, parts in members.items()
            if module.address not in self._running
        )
        return sorted(calls, key=lambda call: call.newest)

    def _saved(self, calls: Sequence[_Calls], later: int) -> int:
        """The new peak is at the start of the backward pass, or when a checkpoint is recomputed.

        `later` is the size of the activations that come after those of the calls.
        """
        kept = peak = 0
        for done, call in enumerate(calls):
            kept += call.output
            gradients = self._gradients_to_come * (len(calls) - done) // len(calls)
            peak = max(peak, kept + (call.held - call.output) // call.count_of_calls + gradients)
        return sum(call.held for call in calls) + later - max(peak, kept + later)

    def _later(self, last: _Calls, planned: Collection[Module]) -> int:
        parts = (part for part in self._activations if part.holding.newest > last.newest)
        return sum(
            part.holding.bytes for part in parts if not any(module in planned for module in part.modules)
        )

    def _to_come(self, finished: Sequence[_Calls]) -> Iterator[_Calls]:
        """Guess the calls that the failure has cut off, in a list whose last two modules were alike."""
        last = finished[-1]
        pattern = _pattern(last.module.path)
        sizes = [call.held for call in finished if _pattern(call.module.path) == pattern][-2:]
        if not self._running or not pattern or min(sizes) < _ALIKE * max(sizes):
            return
        seen = {call.module for call in finished}
        for module in self._modules:
            if (
                module.cls_name == last.module.cls_name
                and _pattern(module.path) == pattern
                and module not in seen
            ):
                yield last._replace(module=module)

    def by_class(self) -> Iterator[Plan]:
        """Plan a checkpoint around each module of one class, at one depth of the model."""
        levels: dict[tuple[int, str], dict[Module, list[Live]]] = defaultdict(lambda: defaultdict(list))
        for part in self._activations:
            for depth, module in enumerate(part.modules):
                levels[depth, module.cls_name][module].append(part)
        for finished in filter(None, map(self._finished, levels.values())):
            calls = [*finished, *self._to_come(finished)]
            planned = {call.module for call in calls}
            saved = self._saved(calls, self._later(finished[-1], planned))
            held = sum(call.held for call in calls)
            yield Plan(self._name(planned), _EACH_MODULE, held, saved, len(calls) - len(finished))

    def _name(self, planned: set[Module]) -> str:
        """A `*` stands for a number, if the plan has all modules of the class that it matches."""
        cls_name = next(iter(planned)).cls_name
        others = {
            _pattern(other.path)
            for other in self._modules
            if other.cls_name == cls_name and other not in planned
        }
        paths = {
            module.path if _pattern(module.path) in others else _pattern(module.path) for module in planned
        }
        named = sorted(filter(None, paths))
        listed = ", ".join(named[:_MOST_PATHS]) + (" and more" if named[_MOST_PATHS:] else "")
        name = f"the {len(planned)} {cls_name} modules" if len(planned) > 1 else f"the {cls_name} module"
        return f"{name} ({listed})" if listed else name

    def by_sequence(self) -> Iterator[Plan]:
        """Plan checkpoints around runs of layers, which helps if each layer keeps only its output."""
        sequences: dict[Module, dict[Module, list[Live]]] = defaultdict(lambda: defaultdict(list))
        for part in self._activations:
            for parent, child in pairwise(part.modules):
                if parent.cls_name == "Sequential":
                    sequences[parent][child].append(part)
        for sequence, members in sequences.items():
            if len(finished := self._finished(members)) < _LEAST_LAYERS_IN_SEQUENCE:
                continue
            not_run = self._layers_to_come(sequence, finished[-1].module)
            index = finished[-1].module.path.rpartition(".")[2]
            held = sum(call.held for call in finished)
            held += held * not_run // (int(index) + 1) if not_run else 0
            output = sum(call.output for call in finished) // len(finished)
            count = max(round(math.sqrt(held / max(output, 1))), 2)
            segments = [_Calls(sequence, held // count, output, 1, 0)] * count
            saved = self._saved(segments, self._later(finished[-1], [sequence]))
            how = (
                f"Use torch.utils.checkpoint.checkpoint_sequential(it, {count}, input, use_reentrant=False)."
            )
            yield Plan(f"the layers of {sequence.path or 'the Sequential'}", how, held, saved, not_run)

    def _layers_to_come(self, sequence: Module, last: Module) -> int:
        index = last.path.rpartition(".")[2]
        if sequence.address not in self._running or not index.isdecimal():
            return 0
        places = (module.path.rpartition(".") for module in self._modules)
        return sum(
            path == sequence.path and name.isdecimal() and int(name) > int(index) for path, _, name in places
        )


def best_plan(live: Sequence[Live], modules: Sequence[Module], running: set[int]) -> Plan | None:
    """Return the plan that saves most. `running` has the addresses of the modules that were being called."""
    planner = _Planner(live, modules, running)
    by_class = max(planner.by_class(), key=lambda plan: plan.saved, default=None)
    if by_class is not None and 2 * by_class.saved >= by_class.held:  # It is the usual way, and simpler.
        return by_class
    plans = (
        plan for plan in (by_class, *planner.by_sequence()) if plan and plan.saved > _LEAST_SAVING * plan.held
    )
    return max(plans, key=lambda plan: plan.saved, default=None)

"""Describes the modules and optimizers that are called during a recording, without keeping them alive."""

import gc
import sys
import time
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import torch

from opscope import torch_internals
from opscope.trace.context import Pause
from opscope.trace.identity import (
    ClassId,
    InstanceId,
    ModuleInfo,
    OptimizerInfo,
    Owner,
    ParameterInfo,
    StorageId,
    TensorId,
    TensorInfo,
)
from opscope.trace.records import MODULE_PREFIX, Role, device_number
from opscope.trace.tables import NONE, Sightings
from opscope.utils.interrupts import failure_of

_SHORTEST_PAUSE_NS = 1_000_000
_generations: dict[int, tuple[Any, int]] = {}
_next_generation = count(1)


def _generation(thing: object) -> int:
    """Return a number that stays the same while `thing` lives, across recordings."""
    address = id(thing)
    if address not in _generations:
        # A callback written in Python would swallow a Ctrl-C that arrived just then.
        forget = weakref.ref(thing, partial(_generations.pop, address))
        _generations[address] = forget, next(_next_generation)
    return _generations[address][1]


def device_numbers(device: torch.device) -> tuple[int, int]:
    """Return the device's type and index, as the columns store them."""
    return device_number(device.type), -1 if device.index is None else device.index


class Owners:
    def __init__(self, end_ns: int | None = None) -> None:
        """Pass `end_ns` if the recording is already over."""
        self._end_ns = end_ns
        self.infos: list[Owner] = []
        self.pauses: list[Pause] = []
        self._numbers: dict[tuple[int, int], int] = {}
        self._described: set[int] = set()
        self._placed: set[int] = set()
        self._failures: dict[str, str] = {}
        self._alive: dict[int, Any] = {}
        self._call_names: dict[int, str] = {}
        self._instances: Counter[str] = Counter()
        self._pins: dict[int, Any] = {}
        self._sightings: list[tuple[int, ...]] = []

    def identify(self, thing: Any) -> int:
        """Describe a module or an optimizer at its first call, and return its number."""
        if not isinstance(thing, torch.nn.Module | torch.optim.Optimizer):
            return NONE
        start_ns = time.time_ns()
        number = self._number(thing)
        if isinstance(thing, torch.nn.Module):
            name = type(thing).__name__
            self._call_names[number] = f"{MODULE_PREFIX}{name}_{self._instances[name]}"
            self._instances[name] += 1
            if number not in self._placed:
                self._try(partial(self._place_inside, thing), number)
        self._describe_once(number)
        if (end_ns := time.time_ns()) - start_ns >= _SHORTEST_PAUSE_NS:
            self.pauses.append(Pause(start_ns, end_ns))
        return number

    @property
    def notes(self) -> list[str]:
        return [
            f"The parameters or submodules of {name} are left out, because reading them raised {error}."
            for name, error in self._failures.items()
        ]

    def _try(self, step: Callable[[], None], number: int) -> None:
        """Run a step and note its failure. An unusual module must not raise in the user's program."""
        if error := failure_of(step):
            self._failures.setdefault(self.infos[number].cls_name, repr(error))

    def _describe_once(self, number: int) -> None:
        if number not in self._described:
            self._try(partial(self._look_at, number), number)
            self._described.add(number)

    def call_name(self, number: int) -> str | None:
        return self._call_names.get(number)

    def _number(self, thing: Any) -> int:
        self_ptr = InstanceId(id(thing), _generation(thing))
        cls = type(thing)
        if self_ptr.key not in self._numbers:
            kind = ModuleInfo if isinstance(thing, torch.nn.Module) else OptimizerInfo
            self.add(kind(self_ptr, ClassId(id(cls), _generation(cls)), cls.__name__), thing)
        return self._numbers[self_ptr.key]

    def add(self, info: Owner, thing: object = None) -> int:
        """Add an owner and return its number. `thing` is None if the object no longer exists."""
        number = len(self.infos)
        self._alive[number] = (lambda: None) if thing is None else weakref.ref(thing)
        self.infos.append(info)
        self._numbers[info.self_ptr.key] = number
        return number

    def _place_inside(self, root: Any) -> None:
        """Give paths to the modules inside `root`. A module that an earlier root holds keeps its first path."""
        placed: dict[str, InstanceId] = {}
        adopted: set[InstanceId | None] = set()
        for path, module in root.named_modules():
            info = self.infos[number := self._number(module)]
            assert isinstance(info, ModuleInfo)
            placed[path] = info.self_ptr
            self._describe_once(number)
            self._placed.add(number)
            if path and (info.parent_ptr is None or info.parent_ptr in adopted):
                self.infos[number] = replace(info, path=path, parent_ptr=placed[path.rpartition(".")[0]])
                adopted.add(info.self_ptr)

    def _place_inside_holders(self) -> None:
        """Find parent modules that were never called, but entered by a method such as `training_step`."""
        modules = (info for info in self.infos if isinstance(info, ModuleInfo))
        roots = {int(info.self_ptr) for info in modules if info.parent_ptr is None}
        has_lightning = "lightning" in sys.modules or "pytorch_lightning" in sys.modules
        min_roots = 1 if has_lightning else 2  # the search is slow, and most lone models have no holder
        if len(roots) < min_roots:
            return
        living = [thing for thing in gc.get_objects() if issubclass(type(thing), torch.nn.Module)]
        holder_of = {
            id(child): holder
            for holder in living
            for child in torch_internals.named_children_of(holder).values()
        }
        for number, info in enumerate(list(self.infos)):
            thing = self._alive[number]()
            if thing is None or int(info.self_ptr) not in roots or id(thing) not in holder_of:
                continue
            visited = set()
            while id(thing) in holder_of and id(thing) not in visited:
                visited.add(id(thing))
                thing = holder_of[id(thing)]
            if self._number(thing) not in self._placed:
                self._try(partial(self._place_inside, thing), number)

    def _look_at(self, number: int) -> None:
        thing = self._alive[number]()
        now = self._end_ns or time.time_ns()
        if thing is None:
            return
        is_module = isinstance(thing, torch.nn.Module)
        owner = number if is_module else NONE

        def seen(tensor: Any, role: Role) -> TensorInfo | None:
            return self.sight(self._describe(tensor), role, owner, now)

        with torch_internals.unobserved():
            if is_module:
                named = list(torch.nn.Module.named_parameters(thing, recurse=False))
                for buffer in torch.nn.Module.buffers(thing, recurse=False):
                    seen(buffer, Role.UNKNOWN)
            else:
                listed = (parameter for group in thing.param_groups for parameter in group["params"])
                named = [(str(index), parameter) for index, parameter in enumerate(listed)]
            parameters = []
            for name, parameter in named:
                kept = {} if is_module else thing.state.get(parameter, {})
                described = ((str(key), seen(item, Role.OPTIMIZER_STATE)) for key, item in kept.items())
                state = [(key, info) for key, info in described if info]
                if value := seen(parameter, Role.PARAMETER):
                    grad = seen(parameter.grad if parameter.is_leaf else None, Role.GRADIENT)
                    parameters.append(ParameterInfo(name, value, grad, tuple(state)))
        self.infos[number] = replace(self.infos[number], parameters=tuple(parameters))

    def _describe(self, tensor: Any) -> TensorInfo | None:
        facts = torch_internals.tensor_facts(tensor, self._pins)
        if facts is None:
            return None
        impl, data, nbytes = facts
        device = device_numbers(tensor.device)
        return TensorInfo(TensorId(impl), StorageId(data), tuple(tensor.shape), nbytes, *device)

    def sight(self, tensor: TensorInfo | None, role: Role, owner: int, time_ns: int) -> TensorInfo | None:
        if tensor is not None and tensor.storage:
            storage = (tensor.storage, tensor.nbytes, tensor.device_type, tensor.device_index)
            self._sightings.append((time_ns, *storage, role.value, owner))
        return tensor

    def finish(self, end_ns: int) -> Sightings:
        """Describe the living owners again, to find the gradients and optimizer state that are new."""
        self._end_ns = end_ns
        self._place_inside_holders()
        for number in range(len(self.infos)):
            self._try(partial(self._look_at, number), number)
        self._pins.clear()
        names = ("time", "address", "bytes", "device_type", "device_index", "role", "owner")
        return Sightings(dict(zip(names, zip(*self._sightings, strict=True), strict=False)))

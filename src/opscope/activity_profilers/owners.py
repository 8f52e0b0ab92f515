"""Describes the modules and optimizers that a recording meets, and keeps none of them alive."""

import time
import weakref
from collections import Counter
from dataclasses import replace
from itertools import count
from typing import Any

import torch

from opscope import torch_internals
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
from opscope.trace.records import Role, device_number
from opscope.trace.tables import NONE, Sightings

_generations: dict[int, tuple[Any, int]] = {}
_next_generation = count(1)


def _generation(thing: object) -> int:
    """The same number for as long as `thing` lives, across recordings."""
    address = id(thing)
    if address not in _generations:
        forget = weakref.ref(thing, lambda _, known=_generations: known.pop(address, None))  # type: ignore[misc]
        _generations[address] = forget, next(_next_generation)
    return _generations[address][1]


class Owners:
    def __init__(self, end_ns: int | None = None) -> None:
        """`end_ns` is given if the recording is already over."""
        self._end_ns = end_ns
        self.infos: list[Owner] = []
        self._numbers: dict[InstanceId, int] = {}
        self._alive: list[Any] = []
        self._call_names: dict[int, str] = {}
        self._instances: Counter[str] = Counter()
        self._pins: dict[int, Any] = {}
        self._sightings: list[tuple[int, ...]] = []

    def identify(self, thing: Any, self_ptr: InstanceId | None = None, cls_ptr: ClassId | None = None) -> int:
        """Number a module or an optimizer that is being called for the first time."""
        if not isinstance(thing, torch.nn.Module | torch.optim.Optimizer):
            return NONE
        known = InstanceId(self_ptr or id(thing), _generation(thing)) in self._numbers
        number = self._number(thing, cls_ptr)
        if isinstance(thing, torch.nn.Module):
            name = type(thing).__name__
            self._call_names[number] = f"nn.Module: {name}_{self._instances[name]}"
            self._instances[name] += 1
            if not known:
                self._place_inside(thing)
        return number

    def call_name(self, number: int) -> str | None:
        return self._call_names.get(number)

    def _number(self, thing: Any, cls_address: int | None = None) -> int:
        self_ptr, cls = InstanceId(id(thing), _generation(thing)), type(thing)
        if self_ptr not in self._numbers:
            kind = ModuleInfo if isinstance(thing, torch.nn.Module) else OptimizerInfo
            cls_ptr = ClassId(cls_address or id(cls), _generation(cls))
            self._look_at(self.add(kind(self_ptr, cls_ptr, cls.__name__), thing))
        return self._numbers[self_ptr]

    def add(self, info: Owner, thing: object = None) -> int:
        """`thing` is None for one that has died."""
        self._numbers[info.self_ptr] = len(self.infos)
        self.infos.append(info)
        self._alive.append((lambda: None) if thing is None else weakref.ref(thing))
        return len(self.infos) - 1

    def _place_inside(self, root: Any) -> None:
        """Name the modules inside `root`. One that an earlier root holds too keeps its first path."""
        placed: dict[str, InstanceId] = {}
        adopted: set[InstanceId | None] = set()
        for path, module in root.named_modules():
            info = self.infos[number := self._number(module)]
            assert isinstance(info, ModuleInfo)
            placed[path] = info.self_ptr
            if path and (info.parent_ptr is None or info.parent_ptr in adopted):
                self.infos[number] = replace(info, path=path, parent_ptr=placed[path.rpartition(".")[0]])
                adopted.add(info.self_ptr)

    def _look_at(self, number: int) -> None:
        thing, now = self._alive[number](), self._end_ns or time.time_ns()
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
                named = [(str(at), parameter) for at, parameter in enumerate(listed)]
            parameters = []
            for name, parameter in named:
                kept = {} if is_module else thing.state.get(parameter, {})
                state = [
                    (str(key), info)
                    for key, item in kept.items()
                    if (info := seen(item, Role.OPTIMIZER_STATE))
                ]
                if value := seen(parameter, Role.PARAMETER):
                    grad = seen(parameter.grad if parameter.is_leaf else None, Role.GRADIENT)
                    parameters.append(ParameterInfo(name, value, grad, tuple(state)))
        self.infos[number] = replace(self.infos[number], parameters=tuple(parameters))

    def _describe(self, tensor: Any) -> TensorInfo | None:
        facts = torch_internals.tensor_facts(tensor, self._pins)
        if facts is None:
            return None
        impl, data, nbytes = facts
        return TensorInfo(
            TensorId(impl), StorageId(data), tuple(tensor.shape), nbytes, device_number(tensor.device.type)
        )

    def sight(self, tensor: TensorInfo | None, role: Role, owner: int, time_ns: int) -> TensorInfo | None:
        if tensor is not None and tensor.storage:
            self._sightings.append(
                (time_ns, tensor.storage, tensor.nbytes, tensor.device_type, role.value, owner)
            )
        return tensor

    def finish(self, end_ns: int) -> Sightings:
        """Look once more at all that is still alive, for the gradients and the state made meanwhile."""
        self._end_ns = end_ns
        for number in range(len(self.infos)):
            self._look_at(number)
        self._pins.clear()
        names = ("time", "address", "bytes", "device_type", "role", "owner")
        return Sightings(dict(zip(names, zip(*self._sightings, strict=True), strict=False)))

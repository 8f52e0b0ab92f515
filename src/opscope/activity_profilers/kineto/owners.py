"""Reads modules, optimizers and their tensors from torch's event tree."""

import gc
from functools import cached_property
from typing import Any

import torch

from opscope.activity_profilers.common.owners import Owners, device_numbers
from opscope.trace.identity import (
    ClassId,
    InstanceId,
    ModuleInfo,
    OptimizerInfo,
    StorageId,
    TensorId,
    TensorInfo,
)
from opscope.trace.records import Role
from opscope.trace.tables import NONE


def _tensor_info(metadata: Any) -> TensorInfo | None:
    if getattr(metadata, "storage_data_ptr", None) is None or (not metadata.strides and metadata.sizes):
        return None
    sizes = metadata.sizes
    reach = 1 + sum((size - 1) * stride for size, stride in zip(sizes, metadata.strides, strict=True))
    ids = TensorId(metadata.impl_ptr or 0), StorageId(metadata.storage_data_ptr)
    nbytes = 0 if 0 in sizes else reach * metadata.dtype.itemsize
    return TensorInfo(*ids, tuple(sizes), nbytes, *device_numbers(metadata.device))


class KinetoOwners(Owners):
    """The event tree has only addresses, so paths are known only for modules that outlive the recording."""

    def __init__(self, end_ns: int) -> None:
        super().__init__(end_ns)
        self._by_address: dict[int, int] = {}

    @cached_property
    def _living(self) -> dict[int, Any]:
        kinds = (torch.nn.Module, torch.optim.Optimizer)
        return {id(thing): thing for thing in gc.get_objects() if issubclass(type(thing), kinds)}

    def _of(self, address: int, dead: Any, cls_ptr: int | None = None) -> int:
        thing = self._living.get(address)
        is_same = thing is not None and cls_ptr in (None, id(type(thing)))
        self._by_address[address] = self.identify(thing) if is_same else self.add(dead)
        return self._by_address[address]

    def of_module(self, info: Any, time_ns: int) -> int:
        if info.self_ptr not in self._by_address:
            dead = ModuleInfo(InstanceId(info.self_ptr), ClassId(info.cls_ptr), info.cls_name)
            number = self._of(info.self_ptr, dead, info.cls_ptr)
            for _, value, grad in info.parameters:
                self.sight(_tensor_info(value), Role.PARAMETER, number, time_ns)
                self.sight(_tensor_info(grad), Role.GRADIENT, number, time_ns)
        return self._by_address[info.self_ptr]

    def of_optimizer(self, info: Any, time_ns: int) -> int:
        if info.self_ptr not in self._by_address:
            self._of(info.self_ptr, OptimizerInfo(InstanceId(info.self_ptr), ClassId(0), "Optimizer"))
            for value, _, state in info.parameters:
                self.sight(_tensor_info(value), Role.PARAMETER, NONE, time_ns)
                for _, kept in state:
                    self.sight(_tensor_info(kept), Role.OPTIMIZER_STATE, NONE, time_ns)
        return self._by_address[info.self_ptr]

    def of_inputs(self, inputs: list[Any], time_ns: int) -> None:
        for metadata in inputs:
            if isinstance(metadata, list):
                self.of_inputs(metadata, time_ns)
            else:
                self.sight(_tensor_info(metadata), Role.INPUT, NONE, time_ns)

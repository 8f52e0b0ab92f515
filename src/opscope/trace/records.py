"""The small records that a trace's columns refer to."""

import sys
from enum import Enum
from typing import Any, NamedTuple

from opscope.config import TorchLikeEnum
from opscope.pickling import public

BACKWARD_SCOPE = 1
USER_SCOPE = 7
ENGINE_PREFIX = "autograd::engine::evaluate_function: "
STEP_PREFIX = "ProfilerStep#"
COMPILE_LABEL = "torch.compile"
"""Stands for a whole compilation in a profile from `opscope run`."""
COLLECTIVE_NAME = "record_param_comms"
ALL_REDUCE_NAME = "c10d::allreduce_"
REGION_PREFIX = "Torch-Compiled Region"
MEMORY_NAME = "[memory]"
OUT_OF_MEMORY_NAME = "[OutOfMemory]"
LAUNCH_CATEGORIES = (
    "cuda_runtime",
    "cuda_driver",
    "Runtime",
    "xpu_runtime",
    "xpu_driver",
    "mtia_runtime",
    "privateuse1_runtime",
    "privateuse1_driver",
)
"""Calls into a device's runtime. They run on the CPU, inside the op that makes them."""


@public
class EventKind(Enum):
    OP = "op"
    LABEL = "label"
    ALLOCATION = "allocation"
    OUT_OF_MEMORY = "out_of_memory"
    PYTHON_CALL = "python_call"
    DEVICE = "device"
    PLUGIN = "plugin"
    OTHER = "other"
    """An event of a loaded trace whose category is none of the above."""

    @property
    def is_beside_ops(self) -> bool:
        """Such events overlap the ops in time, so they stay out of the total that shares refer to."""
        return self in (EventKind.PLUGIN, EventKind.OTHER)


@public
class DeviceType(TorchLikeEnum):
    """The device types that profilers report, with c10's numbers."""

    CPU = 0
    CUDA = 1
    MKLDNN = 2
    IDEEP = 5
    HIP = 6
    XLA = 9
    Vulkan = 10
    XPU = 12
    MPS = 13
    HPU = 15
    MTIA = 19
    PrivateUse1 = 20


HOST_MEMORY = (DeviceType.CPU.value, DeviceType.MKLDNN.value, DeviceType.IDEEP.value)


class Role(Enum):
    PARAMETER = 0
    GRADIENT = 1
    OPTIMIZER_STATE = 2
    ACTIVATION = 3
    INPUT = 4
    TEMPORARY = 5
    UNKNOWN = 6


_DEVICE_NUMBERS = {member.name.lower(): member.value for member in DeviceType}


def device_number(name: str) -> int:
    """A renamed backend is PrivateUse1."""
    return _DEVICE_NUMBERS.get(name.lower(), DeviceType.PrivateUse1.value)


def device_type_of(number: int) -> Any:
    """torch's own member if torch is loaded, since torch's enum equals nothing but itself."""
    torch = sys.modules.get("torch")
    return DeviceType(number) if torch is None else torch.autograd.DeviceType(number)


class Signature(NamedTuple):
    """What many spans have in common."""

    name: str
    kind: EventKind = EventKind.OP
    category: str = "cpu_op"
    scope: int = 0
    dims: tuple[Any, ...] = ()
    """Per input: a tensor's sizes, the sizes of each tensor of a list, or nothing."""
    strides: tuple[Any, ...] = ()
    dtypes: tuple[str, ...] = ()
    flops: int = 0
    device_type: int = 0
    timed_by_events: bool = False
    overload_name: str = ""
    is_uncounted: bool = False
    """It is neither the host's time nor a device's work, as a summary lane's entries are."""

    @classmethod
    def of_scope(cls, name: str, scope: int, *inputs: Any, **fields: Any) -> "Signature":
        if scope == USER_SCOPE:
            return cls(name, EventKind.LABEL, "user_annotation", scope, *inputs, **fields)
        return cls(name, EventKind.OP, "cpu_op", scope, *inputs, **fields)

    @property
    def key(self) -> str:
        """The name in tables, where all steps share a row."""
        return "ProfilerStep*" if self.name.startswith(STEP_PREFIX) else self.name

    @property
    def is_user_annotation(self) -> bool:
        return self.category in ("user_annotation", "gpu_user_annotation")

    @property
    def input_shapes(self) -> list[list[int]]:
        """As torch.profiler has them: a list of tensors shows as empty."""
        return [[] if sizes and isinstance(sizes[0], tuple) else list(sizes) for sizes in self.dims]


def as_tuples(nested: Any) -> Any:
    return tuple(map(as_tuples, nested)) if isinstance(nested, list | tuple) else nested


class Track(NamedTuple):
    """A thread, a device's stream or a plug-in's lane: the unit within which events nest."""

    pid: int | str
    tid: int | str
    thread: int = 0
    """torch's number for the thread."""
    name: str = ""


class Frame(NamedTuple):
    """A function, reached by the call path that ends in frame `parent`, which comes earlier."""

    name: str
    parent: int = -1
    owner: int = -1
    """The module or optimizer that this is a call of."""

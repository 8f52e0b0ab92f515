"""The small records that a trace's columns refer to."""

import re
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
"""The label that replaces a whole compilation in a profile from `opscope run`."""
COLLECTIVE_NAME = "record_param_comms"
ALL_REDUCE_NAME = "c10d::allreduce_"
MODULE_PREFIX = "nn.Module: "
REGION_PREFIX = "Torch-Compiled Region"
MEMORY_NAME = "[memory]"
OUT_OF_MEMORY_NAME = "[OutOfMemory]"
OP_CATEGORIES = ("cpu_op", "user_annotation")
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
"""The categories of calls into a device's runtime. They run on the CPU, inside the op that makes them."""


@public
class EventKind(Enum):
    """What an event is. `prof.events()` accepts a member or its value, such as "op"."""

    OP = "op"
    """A torch op, or a call into a device's runtime, such as `cudaLaunchKernel`."""
    LABEL = "label"
    """A range from `record_function`, or a step of a schedule."""
    ALLOCATION = "allocation"
    """An allocation or a free."""
    OUT_OF_MEMORY = "out_of_memory"
    """An allocation that failed."""
    PYTHON_CALL = "python_call"
    """A call of a Python function or a built-in."""
    DEVICE = "device"
    """A kernel, a copy or another activity on a device."""
    PLUGIN = "plugin"
    """An event that a plug-in recorded."""
    OTHER = "other"
    """The overhead of a device tracer, or an event of an unknown category in a loaded trace."""

    @property
    def is_beside_ops(self) -> bool:
        """Whether such events overlap the ops in time. If so, the total CPU time does not count them."""
        return self in (EventKind.PLUGIN, EventKind.OTHER)


@public
class DeviceType(TorchLikeEnum):
    """The type of a device, with torch's names and numbers. It lets you read a profile without torch."""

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
    """What a block of memory is used for."""

    PARAMETER = 0
    GRADIENT = 1
    OPTIMIZER_STATE = 2
    ACTIVATION = 3
    INPUT = 4
    TEMPORARY = 5
    UNKNOWN = 6


_DEVICE_NUMBERS = {member.name.lower(): member.value for member in DeviceType}


def device_number(name: str) -> int:
    """Return the value of the `DeviceType` with this name. An unknown name is a renamed PrivateUse1 backend."""
    return _DEVICE_NUMBERS.get(name.lower(), DeviceType.PrivateUse1.value)


def device_type_of(number: int) -> Any:
    """Return the device type. Use torch's enum if torch is imported, because it equals only its own members."""
    torch = sys.modules.get("torch")
    return DeviceType(number) if torch is None else torch.autograd.DeviceType(number)


class Signature(NamedTuple):
    """The fields that many spans have in common. They are stored once, and each span refers to them."""

    name: str
    kind: EventKind = EventKind.OP
    category: str = "cpu_op"
    scope: int = 0
    dims: tuple[Any, ...] = ()
    """One item per input: the sizes of a tensor, the sizes of each tensor in a list, or an empty tuple."""
    strides: tuple[Any, ...] = ()
    dtypes: tuple[str, ...] = ()
    flops: int = 0
    device_type: int = 0
    timed_by_events: bool = False
    overload_name: str = ""
    is_uncounted: bool = False
    """Whether the span counts as neither CPU time nor device time, like an entry on a summary lane."""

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
    def is_off_host(self) -> bool:
        return self.kind is EventKind.DEVICE or self.is_uncounted

    @property
    def is_user_annotation(self) -> bool:
        return self.category in ("user_annotation", "gpu_user_annotation")

    @property
    def input_shapes(self) -> list[list[int]]:
        """The shapes as torch.profiler gives them, where a list of tensors is empty."""
        return [[] if sizes and isinstance(sizes[0], tuple) else list(sizes) for sizes in self.dims]


def as_tuples(nested: Any) -> Any:
    return tuple(map(as_tuples, nested)) if isinstance(nested, list | tuple) else nested


class Track(NamedTuple):
    """A thread, a device's stream or a plug-in's lane. Events nest only within one track."""

    pid: int | str
    tid: int | str
    thread: int = 0
    """torch's number for the thread."""
    name: str = ""

    @property
    def title(self) -> str:
        return self.name or f"thread {self.tid}"


class Frame(NamedTuple):
    """A function in a call path. `parent` is the position of its caller's frame, which comes earlier."""

    name: str
    parent: int = -1
    owner: int = -1
    """The position in `owners` of the module or optimizer that is being called."""


def without_line(name: str) -> str:
    """Return what all the names of one function's frames have in common: its file and its own name."""
    return re.sub(r"\(\d+\): ", ": ", name)

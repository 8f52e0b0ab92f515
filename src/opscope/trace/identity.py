"""Descriptions of modules, optimizers and tensors. They hold numbers and names, and keep no object alive."""

from dataclasses import dataclass

from typing_extensions import Self

from opscope.pickling import public


class Identity(int):
    """An address. It equals the plain int, but not an identity of another type or generation."""

    generation: int
    """A number that distinguishes objects that had the same address at different times."""

    def __new__(cls, address: int, generation: int = 0) -> Self:
        identity = super().__new__(cls, address)
        identity.generation = generation
        return identity

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Identity) and (type(other), other.generation) != (type(self), self.generation):
            return False
        return int(self) == (int(other) if isinstance(other, Identity) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__

    @property
    def key(self) -> tuple[int, int]:
        """A fast key for dicts. Identities with one address have one hash, and addresses are often reused."""
        return int(self), self.generation

    def __repr__(self) -> str:
        return f"{type(self).__name__}({int(self):#x})"


@public
class InstanceId(Identity):
    """The `id()` of a module or an optimizer. It equals the plain int, but no id of another type."""


@public
class ClassId(Identity):
    """The `id()` of a module's or an optimizer's class. It equals the plain int, but no id of another type."""


@public
class TensorId(Identity):
    """The address of a tensor's C++ object. It equals the plain int, but no id of another type."""


@public
class StorageId(Identity):
    """The address of a tensor's data, which its views share. It equals the plain int, but no id of another type."""


@public
@dataclass(frozen=True)
class TensorInfo:
    """The addresses, shape, size and device of a tensor."""

    tensor: TensorId
    storage: StorageId
    shape: tuple[int, ...]
    nbytes: int
    """The size of the whole storage, in bytes."""
    device_type: int
    """The value of a `DeviceType`."""
    device_index: int = -1
    """The index of the device, or -1 if it has none."""


@public
@dataclass(frozen=True)
class ParameterInfo:
    """A parameter of a module or an optimizer: its name, its tensor, and its gradient if it has one."""

    name: str
    value: TensorInfo
    grad: TensorInfo | None = None
    state: tuple[tuple[str, TensorInfo], ...] = ()
    """The name and tensor of each state that an optimizer keeps for the parameter, such as `exp_avg`."""


@dataclass(frozen=True, eq=False)
class Owner:
    """A module or an optimizer, as it was at the end of the recording, or at its first call if it was freed."""

    self_ptr: InstanceId
    cls_ptr: ClassId
    cls_name: str
    parameters: tuple[ParameterInfo, ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Owner) and self.self_ptr == other.self_ptr

    def __hash__(self) -> int:
        return hash(self.self_ptr.key)


@public
@dataclass(frozen=True, eq=False)
class OptimizerInfo(Owner):
    """An optimizer whose step was recorded. Get it from `event.optimizer`.

    `self_ptr` is `id(optimizer)`, `cls_ptr` is the id of its class, and `cls_name` is the name of its class.
    `parameters` has a `ParameterInfo` for each parameter, with the optimizer's state for it.
    """


@public
@dataclass(frozen=True, eq=False, repr=False)
class ModuleInfo(Owner):
    """An `nn.Module` that was recorded. Get it from `event.module`, or from a row of `prof.modules()`.

    `self_ptr` is `id(module)`, `cls_ptr` is the id of its class, and `cls_name` is the name of its class.
    `parameters` has a `ParameterInfo` for each parameter of the module itself, not of its submodules.
    """

    path: str = ""
    """The module's name in `named_modules()` of the outermost module that was called and contains it."""
    parent_ptr: InstanceId | None = None
    """The `self_ptr` of the module that contains this one, or None."""

    def __repr__(self) -> str:
        return f"<{self.cls_name} at {self.path!r}>"

"""Which module, optimizer or tensor. These hold numbers and names only, never the objects."""

from dataclasses import dataclass, fields
from typing import Any

from typing_extensions import Self

from opscope.pickling import public


class Identity(int):
    """An address. It equals the plain int, but no identity of another type or generation."""

    generation: int
    """Tells apart objects that had the same address one after the other."""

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
        """For dicts: identities of one address share a hash, and short-lived objects share an address."""
        return int(self), self.generation

    def __repr__(self) -> str:
        return f"{type(self).__name__}({int(self):#x})"


@public
class InstanceId(Identity):
    """`id()` of a module or an optimizer."""


@public
class ClassId(Identity):
    """`id()` of its class."""


@public
class TensorId(Identity):
    """The address of a tensor's C++ object."""


@public
class StorageId(Identity):
    """The address of a tensor's data, which its views share."""


@public
@dataclass(frozen=True)
class TensorInfo:
    tensor: TensorId
    storage: StorageId
    shape: tuple[int, ...]
    nbytes: int
    """Of the whole storage."""
    device_type: int
    device_index: int = -1


@public
@dataclass(frozen=True)
class ParameterInfo:
    name: str
    value: TensorInfo
    grad: TensorInfo | None = None
    state: tuple[tuple[str, TensorInfo], ...] = ()
    """What an optimizer keeps for it."""


@dataclass(frozen=True, eq=False)
class Owner:
    """A module or an optimizer, as it was when the profile ended or, if it died, when it was first called."""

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
    pass


@public
@dataclass(frozen=True, eq=False, repr=False)
class ModuleInfo(Owner):
    path: str = ""
    """As in `named_modules()` of the outermost module that was called and contains it."""
    parent_ptr: InstanceId | None = None

    def __repr__(self) -> str:
        return f"<{self.cls_name} at {self.path!r}>"


_TYPES = {
    cls.__name__: cls
    for cls in (
        InstanceId,
        ClassId,
        TensorId,
        StorageId,
        TensorInfo,
        ParameterInfo,
        OptimizerInfo,
        ModuleInfo,
    )
}


def to_plain(value: Any) -> Any:
    """Any of this module's values as JSON's."""
    if isinstance(value, Identity):
        return {type(value).__name__: [int(value), value.generation]}
    if type(value).__name__ in _TYPES:
        return {type(value).__name__: [to_plain(getattr(value, field.name)) for field in fields(value)]}
    return list(map(to_plain, value)) if isinstance(value, tuple) else value


def from_plain(value: Any) -> Any:
    if isinstance(value, dict):
        ((name, arguments),) = value.items()
        return _TYPES[name](*map(from_plain, arguments))
    return tuple(map(from_plain, value)) if isinstance(value, list) else value

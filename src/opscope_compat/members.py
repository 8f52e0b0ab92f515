"""Old attributes as descriptors, made from the table, for our classes and for torch's."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

from opscope_compat.moves import ATTRIBUTES, Move, Owner
from opscope_compat.warnings import OldUse

Class = TypeVar("Class", bound=type)
_USES = {name: OldUse.of(move) for name, move in ATTRIBUTES.items()}


class Member:
    """Like a property, which TorchScript would try to compile along with its class."""

    def __init__(self, name: str, read: Callable[[Any], Any]) -> None:
        self._name = name
        self._read = read

    def __get__(self, instance: Any, cls: type | None = None) -> Any:
        if instance is None:
            return self
        return vars(instance)[self._name] if self._name in vars(instance) else self._read(instance)

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = value


class ClassConstant:
    def __init__(self, move: Move) -> None:
        self._move = move

    def __get__(self, instance: Any, cls: type | None = None) -> Any:
        _USES[self._move.old](Owner.DEVICE_TYPE)
        return getattr(cls, str(self._move.torch))


def old_member(move: Move, owner: Owner) -> Any:
    """What to put on a class so that `move.old` works again, and warns."""
    warn, new = _USES[move.old], move.torch or ""
    if not move.restorable:

        def refuse(self: Any) -> None:
            raise NotImplementedError(
                f"{move.old}() left torch in {move.broken_in} and cannot be restored. {move.advice}"
            )

        return refuse
    if owner is Owner.DEVICE_TYPE:
        return ClassConstant(move)
    if move.divisor > 1:

        def converted(self: Any) -> Any:
            warn(owner)
            return getattr(self, new)() // move.divisor

        return converted
    name, _, flag_of = new.partition(" == ")  # a flag became a device's name
    device, read_new = flag_of.strip('"'), attrgetter(name)

    def read(self: Any) -> Any:
        warn(owner)
        return read_new(self) == device if device else read_new(self)

    def write(self: Any, value: Any) -> None:
        warn(owner)
        setattr(self, name, (device if value else None) if device else value)

    return Member(move.old, read) if owner is Owner.LABEL else property(read, write)


def old_members(owner: Owner) -> dict[str, Any]:
    moves = (move for move in ATTRIBUTES.values() if owner in move.owners and move.same_behaviour)
    return {move.old: old_member(move, owner) for move in moves}


def with_old_members(owner: Owner) -> Callable[[Class], Class]:
    def decorate(cls: Class) -> Class:
        for name, member in old_members(owner).items():
            setattr(cls, name, member)
        return cls

    return decorate


def warn_of_attribute(name: str) -> OldUse:
    return _USES[name]

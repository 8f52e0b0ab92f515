"""What an expression may evaluate to. A value is one of the classes here, or a project `Module`."""

import ast
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from codemods.names.project import Module
from codemods.names.references import Reference
from codemods.source import Source

Values = frozenset[Any]
EMPTY: Values = frozenset()


class Simple(Enum):
    UNKNOWN = auto()
    NONE = auto()
    UNRELATED = auto()
    """Certainly nothing of the profiler's."""
    USE_CUDA = auto()
    """Among a dict's items, this marks that it has the key `use_cuda`."""


UNKNOWN, NONE, UNRELATED, USE_CUDA = (frozenset([member]) for member in Simple)


class Thing(Enum):
    """The profiler's objects, and the data taken from them that differs between old and new."""

    PROFILE = auto()
    TORCH_PROFILE = auto()
    """torch.profiler's or opscope's."""
    EVENTS = auto()
    ROWS = auto()
    EVENT = auto()
    ROW = auto()
    KERNEL = auto()
    LABEL = auto()
    KINETO_RESULT = auto()
    KINETO_EVENT = auto()
    MOCK = auto()
    TEXT = auto()
    TIME = auto()
    INTERVAL = auto()


@dataclass(eq=False)
class Site:
    """One reference to an old class. All that it makes gets the same treatment."""

    reference: Reference
    calls: dict[ast.Call, Source] = field(default_factory=dict)
    partials: dict[ast.Call, Source] = field(default_factory=dict)
    subclassed: bool = False


@dataclass(frozen=True)
class Tracked:
    thing: Thing
    site: Site | None
    """None if it comes from today's API."""


@dataclass(frozen=True)
class External:
    """Something imported from outside the project, or a built-in."""

    name: str


@dataclass(frozen=True)
class Unread:
    """Something from a project file that has not been analysed yet."""

    module: Module


@dataclass(frozen=True)
class Function:
    source: Source
    node: Any
    receiver: Any = None


@dataclass(frozen=True)
class Class:
    source: Source
    node: ast.ClassDef


@dataclass(frozen=True)
class Instance:
    cls: Class


@dataclass(frozen=True)
class Super:
    cls: Class


@dataclass(frozen=True)
class Box:
    """A list, set, dict, iterator or tuple, by the place where it is made."""

    made_at: Any
    is_dict: bool = False
    length: int | None = None
    """For a tuple whose positions are kept apart."""


@dataclass(frozen=True)
class Method:
    owner: Any
    name: str


@dataclass(frozen=True)
class Partial:
    call: ast.Call


@dataclass(frozen=True)
class Getter:
    """`operator.attrgetter("name")`."""

    call: ast.Call


def is_unknown(value: Any) -> bool:
    return value is Simple.UNKNOWN or isinstance(value, Unread)


def just(*values: Any) -> Values:
    return frozenset(values)


def union(parts: Any) -> Values:
    return EMPTY.union(*parts)


def tracked(values: Values, *things: Thing) -> list[Tracked]:
    return [value for value in values if isinstance(value, Tracked) and (not things or value.thing in things)]

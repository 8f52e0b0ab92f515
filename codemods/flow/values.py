"""What an expression may evaluate to.

Most values exist once and compare by identity, since sets of them are the analysis's inner loop.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias, TypeVar

from codemods.names.project import Module
from codemods.names.references import Reference
from codemods.source import Source

Value: TypeAlias = (
    "Simple | Site | Tracked | External | Word | Option | Unread | Module | Function | Class | Instance | Super"
    " | Opaque | Record | Box | Method | Partial | Getter"
)
Values: TypeAlias = frozenset[Value]
FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
OneKind = TypeVar("OneKind")
EMPTY: Values = frozenset()


class SourceNode(NamedTuple):
    """A syntax node, with the file that contains it."""

    source: Source
    node: ast.AST


class Cell:
    """The values that a variable, field, container or result may have. It only ever gains them."""

    __slots__ = ("readers", "values")

    def __init__(self) -> None:
        self.values = EMPTY
        self.readers: dict[SourceNode, None] = {}
        """The statements to evaluate again when it does."""


def cells_by_name() -> dict[str, Cell]:
    return defaultdict(Cell)


class Simple(Enum):
    UNKNOWN = auto()
    NONE = auto()
    UNRELATED = auto()
    """Plain data, such as a number or a string."""
    FOREIGN = auto()
    """An instance of another package's class."""
    FIELDS_OF_UNKNOWN = auto()
    """What `vars()` gives for an unknown object."""

    __hash__ = object.__hash__


UNKNOWN: Values = frozenset([Simple.UNKNOWN])
NONE: Values = frozenset([Simple.NONE])
UNRELATED: Values = frozenset([Simple.UNRELATED])
FOREIGN: Values = frozenset([Simple.FOREIGN])


class ObjectKind(Enum):
    """The profiler's objects, and the data taken from them that differs between old and new."""

    PROFILE = auto()
    TORCH_PROFILE = auto()
    """torch.profiler's or opscope's."""
    EVENTS = auto()
    ROWS = auto()
    EVENT = auto()
    ROW = auto()
    EVENT_FIELDS = auto()
    ROW_FIELDS = auto()
    """What `vars()` gives for a row."""
    KERNEL = auto()
    LABEL = auto()
    KINETO_RESULT = auto()
    KINETO_EVENT = auto()
    MOCK = auto()
    TEXT = auto()
    TIME = auto()
    INTERVAL = auto()

    __hash__ = object.__hash__


@dataclass(eq=False)
class Site:
    """One mention of a class of the profiler's. All that it makes gets the same treatment."""

    source: Source
    node: ast.AST
    name: str
    """The dotted name of the class. It is empty for a profiler that we know only by what is called on it."""
    kind: ObjectKind
    reference: Reference | None = None
    """None unless the class is an old one."""
    calls: dict[ast.Call, Source] = field(default_factory=dict)
    partials: dict[ast.Call, Source] = field(default_factory=dict)
    subclassed: bool = False
    is_believed: bool = False
    """An annotation says that an object whose origin we cannot see is of this class."""
    parts: Cell = field(default_factory=Cell)
    """What goes into a list or row that is made by hand."""
    _made: dict[ObjectKind, "Tracked"] = field(default_factory=dict)

    @property
    def is_old(self) -> bool:
        return self.reference is not None

    def made(self, kind: ObjectKind | None = None) -> "Tracked":
        """Its instances, or its results of some kind."""
        kind = kind or self.kind
        if kind not in self._made:
            self._made[kind] = Tracked(kind, self)
        return self._made[kind]


@dataclass(eq=False, slots=True)
class Tracked:
    kind: ObjectKind
    site: Site


@dataclass(eq=False, slots=True)
class External:
    """Something imported from outside the project, or a built-in. `external` makes these."""

    name: str


@cache
def external(name: str) -> Values:
    return frozenset([External(name)])


@dataclass(eq=False, slots=True)
class Word:
    """A string that is, or may become, the name of a member. `words.of_string` makes these."""

    text: str


@dataclass(frozen=True)
class Option:
    """A dict's key that is a keyword of the profiler's."""

    name: str
    source: Source
    node: ast.AST
    value: ast.expr | None
    is_removal: bool = False


@dataclass(frozen=True)
class Unread:
    """Something from a project file that has not been analysed yet."""

    module: Module


@dataclass(eq=False)
class Definition:
    """A function's or a lambda's own state, which its bound methods share."""

    source: Source
    node: FunctionNode
    decorators: set[str]
    returns: Cell = field(default_factory=Cell)
    callers: dict[ast.Call, Source] = field(default_factory=dict)
    is_called: bool = False
    is_called_in_earnest: bool = False
    """By more than tests."""
    is_exposed: bool = False
    """Code outside the analysis may call it."""
    _functions: dict["Instance | Class | None", "Function"] = field(default_factory=dict)

    @cached_property
    def positional(self) -> list[ast.arg]:
        return [*self.node.args.posonlyargs, *self.node.args.args]

    def bound_to(self, receiver: "Instance | Class | None") -> "Function":
        if receiver not in self._functions:
            self._functions[receiver] = Function(self, receiver)
        return self._functions[receiver]


@dataclass(eq=False, slots=True)
class Function:
    definition: Definition
    receiver: "Instance | Class | None"


@dataclass(eq=False)
class Class:
    source: Source
    node: ast.ClassDef
    bases: Cell = field(default_factory=Cell)
    fields: dict[str, Cell] = field(default_factory=cells_by_name)
    holds: Cell = field(default_factory=Cell)
    """The values of all its fields."""

    @cached_property
    def instance(self) -> "Instance":
        return Instance(self)


@dataclass(eq=False, slots=True)
class Instance:
    cls: Class


@dataclass(frozen=True)
class Super:
    cls: Class


@dataclass(frozen=True)
class Opaque:
    """An unknown object that a site's objects went into, such as a queue or a copy, or whatever comes out of it."""

    site: Site
    has_results: bool
    """Whether events or rows went in, and not only the profiler."""


@dataclass(eq=False, slots=True)
class Record:
    """A `SimpleNamespace`."""

    fields: dict[str, Cell] = field(default_factory=cells_by_name)
    holds: Cell = field(default_factory=Cell)


@dataclass(eq=False, slots=True)
class Box:
    """The lists, sets, dicts, iterators or tuples that are made at one place."""

    is_dict: bool = False
    positions: tuple[Cell, ...] = ()
    """For a tuple whose positions are kept apart."""
    items: Cell = field(default_factory=Cell)
    keys: Cell = field(default_factory=Cell)
    named: dict[str, Cell] = field(default_factory=cells_by_name)
    """A dict's items by their literal keys."""
    unnamed: Cell = field(default_factory=Cell)
    """Its items under any other key."""
    options: Cell = field(default_factory=Cell)
    """A dict's `Option`s, and UNKNOWN if it may have keys that we cannot see."""


@dataclass(frozen=True)
class Method:
    owner: Tracked | Box | Word | Simple
    name: str


@dataclass(eq=False)
class Partial:
    """`functools.partial(...)`."""

    callees: Cell
    positional: list[Cell]
    named: dict[str, Cell] = field(default_factory=cells_by_name)
    spread: Cell = field(default_factory=Cell)
    options: Cell = field(default_factory=Cell)


@dataclass(frozen=True)
class Getter:
    """A call of `operator.attrgetter`, `itemgetter` or `methodcaller`."""

    source: Source
    call: ast.Call
    maker: str


def is_unknown(value: Value) -> bool:
    return value is Simple.UNKNOWN or isinstance(value, Unread | Opaque)


def is_unproven(values: Values) -> bool:
    return not values or any(map(is_unknown, values))


def just(*values: Value) -> Values:
    return frozenset(values)


def union(parts: Iterable[Values]) -> Values:
    return EMPTY.union(*parts)


def of_type(cls: type[OneKind], values: Iterable[object]) -> list[OneKind]:
    return [value for value in values if isinstance(value, cls)]


def tracked(values: Iterable[Value], *kinds: ObjectKind) -> list[Tracked]:
    return [value for value in values if isinstance(value, Tracked) and (not kinds or value.kind in kinds)]


def sites_in(values: Iterable[Value]) -> set[Site]:
    return {
        value.site if isinstance(value, Tracked) else value
        for value in values
        if isinstance(value, Tracked | Site)
    }

"""What the migrator reports, and the options that it runs with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import PurePath

from packaging.version import Version

from opscope_compat.usage import Use

OLDEST_FOR_OPSCOPE = "2.4"
OLDEST_PYTHON_FOR_OPSCOPE = "3.10"


class Status(Enum):
    REWRITTEN = "rewritten"
    SHIMMED = "shimmed"
    KEPT = "kept"
    MANUAL = "manual"


@dataclass(frozen=True, order=True)
class Finding:
    path: PurePath
    cell: int
    """In a notebook, from 1; else 0."""
    line: int
    column: int
    rule: str
    status: Status = field(compare=False)
    message: str


@dataclass(frozen=True)
class Floor:
    """The oldest torch and Python that some code runs on, where that is known."""

    torch: Version | None = None
    python: Version | None = None


@dataclass(frozen=True)
class Options:
    target: str = "opscope"
    min_torch: Version | None = None
    fast_labels: bool = False
    skipped_rules: frozenset[str] = frozenset()
    usage: tuple[Use, ...] = ()
    min_python: Version | None = None
    floor_of: Callable[[PurePath], Floor] | None = None
    """What a file's own project declares. `min_torch` and `min_python` overrule it."""
    root: PurePath | None = None
    """Messages name files from this folder."""
    fast_profiler: bool = False

    def at(self, path: PurePath) -> "Options":
        """The options that hold for one file."""
        if self.floor_of is None:
            return self
        floor = self.floor_of(path)
        return replace(
            self,
            min_torch=self.min_torch or floor.torch,
            min_python=self.min_python or floor.python,
            floor_of=None,
        )

    def allows(self, since: str) -> bool:
        """Whether the project's oldest torch has what came in version `since`."""
        return self.min_torch is None or Version(self.min_torch.base_version) >= Version(since)

    def has_floor(self, torch: str) -> bool:
        """Whether the project says that it never runs on a torch before this one."""
        return self.min_torch is not None and self.allows(torch)

    @property
    def may_use_opscope(self) -> bool:
        return self.target == "opscope" and self.why_not_opscope is None

    @property
    def why_not_opscope(self) -> str | None:
        """How the project's own bounds rule opscope out, if they do."""
        if not self.allows(OLDEST_FOR_OPSCOPE):
            return self.too_new("the shim", OLDEST_FOR_OPSCOPE)
        if self.min_python is not None and self.min_python < Version(OLDEST_PYTHON_FOR_OPSCOPE):
            return (
                f"the shim needs Python {OLDEST_PYTHON_FOR_OPSCOPE}, but the project supports {self.min_python}: "
                f"raise the requirement, or pass --min-python {OLDEST_PYTHON_FOR_OPSCOPE}"
            )
        return None

    def shown(self, path: PurePath) -> str:
        is_inside = self.root is not None and path.is_relative_to(self.root)
        return path.relative_to(self.root).as_posix() if self.root and is_inside else path.name

    def too_new(self, what: str, since: str) -> str:
        return (
            f"{what} needs torch {since}, but the project supports {self.min_torch}: "
            f"raise the requirement, or pass --min-torch {since}"
        )


class SourceError(Exception):
    """A file cannot be processed. The message is one line."""


class Fault(Exception):
    """The migrator itself went wrong on one file. Its cause says how."""

    def __init__(self, path: PurePath) -> None:
        super().__init__(path)
        self.path = path


@contextmanager
def blaming(path: PurePath) -> Iterator[None]:
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        raise Fault(path) from error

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
    """The number of the notebook's cell, from 1. It is 0 for other files."""
    line: int
    column: int
    rule: str
    status: Status = field(compare=False)
    message: str


@dataclass(frozen=True)
class MinimumVersions:
    """The minimum versions of torch and Python that some code supports, or None where they are not known."""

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
    minimum_of: Callable[[PurePath], MinimumVersions] | None = None
    """Gives the minimum versions that a file's project declares. `min_torch` and `min_python` override them."""
    root: PurePath | None = None
    """Paths in messages are relative to this folder."""
    fast_profiler: bool = False

    def at(self, path: PurePath) -> "Options":
        """Return the options for one file, with the minimum versions of its project filled in."""
        if self.minimum_of is None:
            return self
        minimum = self.minimum_of(path)
        return replace(
            self,
            min_torch=self.min_torch or minimum.torch,
            min_python=self.min_python or minimum.python,
            minimum_of=None,
        )

    def allows(self, since: str) -> bool:
        """Whether new code may use a feature that torch gained in version `since`."""
        return self.min_torch is None or Version(self.min_torch.base_version) >= Version(since)

    def requires_at_least(self, torch: str) -> bool:
        """Whether the project declares a minimum torch version of at least `torch`."""
        return self.min_torch is not None and self.allows(torch)

    @property
    def may_use_opscope(self) -> bool:
        return self.target == "opscope" and self.why_not_opscope is None

    @property
    def why_not_opscope(self) -> str | None:
        """Say why the project's minimum versions rule out opscope, or return None if they allow it."""
        if not self.allows(OLDEST_FOR_OPSCOPE):
            return self.too_new("opscope", OLDEST_FOR_OPSCOPE)
        if self.min_python is not None and self.min_python < Version(OLDEST_PYTHON_FOR_OPSCOPE):
            return _needs_newer("opscope", "Python", OLDEST_PYTHON_FOR_OPSCOPE, self.min_python)
        return None

    def shown(self, path: PurePath) -> str:
        if self.root is not None and path.is_relative_to(self.root):
            return path.relative_to(self.root).as_posix()
        return path.name

    def too_new(self, feature: str, since: str) -> str:
        return _needs_newer(feature, "torch", since, self.min_torch)


def _needs_newer(feature: str, package: str, needed: str, supported: Version | None) -> str:
    return (
        f"{feature} needs {package} {needed} or later, but the project supports {supported}. "
        f"Raise the project's minimum version, or pass --min-{package.lower()} {needed}."
    )


def unchanged(subject: str, reason: str) -> str:
    """Return the sentence that says why some code was left as it is. `reason` is a clause."""
    return f"{subject} was not changed, because {reason}."


class SourceError(Exception):
    """A file cannot be processed. The message is one line."""


class Fault(Exception):
    """A bug in the migrator, met while it worked on one file. `__cause__` is the original error."""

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

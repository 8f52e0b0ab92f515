"""The deprecation warning, once per call site."""

import dis
import sys
import warnings
from types import CodeType, FrameType
from typing import Any

from opscope_compat import usage
from opscope_compat.moves import Kind, Move, Owner

_PASSED_THROUGH = (
    "opscope.uncompiled.",
    "opscope_compat.",
    "compat.autograd.",
    "importlib.",
    "_frozen_importlib.",
    "functools.",
)
_NOT_USERS = ("torch.", "inspect.", "pickle.", "copy.", "pydoc.", "unittest.mock.")
"""Modules that touch old names on someone's behalf, or touch every name."""


class ProfilerDeprecationWarning(DeprecationWarning):
    """Code uses a spelling that today's torch does not have."""


class OldUse:
    """One old spelling. Calling it warns at the nearest caller outside the shim."""

    def __init__(
        self, spelling: str, replacement: str | None, broken_in: str | None, advice: str = ""
    ) -> None:
        self.spelling = spelling
        state = f"is broken from torch {broken_in}" if broken_in else "is due to be removed from torch"
        instead = f"; use {replacement}" if replacement else ""
        sentences = [
            f"{spelling} {state}{instead}.",
            advice,
            "To fix your code, run: python -m compat.migrate .",
        ]
        self.message = " ".join(filter(None, sentences))
        # Per call site: the filter list when it last warned, a copy of it, and the code, kept alive.
        self._sites: dict[tuple[int, int], tuple[Any, list[Any], CodeType]] = {}

    @classmethod
    def of(cls, move: Move) -> "OldUse":
        old, new = move.old, move.new("opscope")
        if move.kind is Kind.KEYWORD:
            successor = "opscope.profile" if move.opscope else move.callee
            old, new = f"{move.callee}({old}=)", new and f"{successor}({new}=)"
        elif move.divisor > 1:
            old, new = f".{old}()", f".{new}() // {move.divisor}"
        elif move.kind is Kind.ATTRIBUTE:
            old, new = f".{old}", new and f".{new}"
        return cls(old, new, move.broken_in, move.advice)

    def __call__(self, owner: Owner | None = None) -> None:
        # A loop over a million events comes through here, so the repeat is kept short.
        frame = sys._getframe(2)
        site = self._sites.get((id(frame.f_code), frame.f_lasti))
        if site is None or site[0] is not warnings.filters or site[1] != site[0]:
            self._first_use(frame, owner)

    def _first_use(self, frame: FrameType, owner: Owner | None) -> None:
        frame = outside_shim(frame)
        module = _module_of(frame)
        if _is_in(frame, _NOT_USERS) or is_star_import(frame):
            return
        key = (id(frame.f_code), frame.f_lasti)
        site = self._sites.get(key)
        if site is None:
            usage.record(frame, self.spelling, owner)
        filters = warnings.filters
        # Python's own once-per-line forgets whenever any library touches the filters.
        if (
            site is None
            or site[0] is not filters
            or self._matching(site[1], module) != self._matching(filters, module)
        ):
            _warn_at(frame, self.message, ProfilerDeprecationWarning)
        self._sites[key] = (filters, list(filters), frame.f_code)

    def _matching(self, filters: Any, module: str) -> list[Any]:
        def matches(pattern: Any, text: str) -> bool:
            return pattern is None or bool(
                pattern == text if isinstance(pattern, str) else pattern.match(text)
            )

        return [
            entry
            for entry in filters
            if issubclass(ProfilerDeprecationWarning, entry[2])
            and matches(entry[1], self.message)
            and matches(entry[3], module)
        ]


def warn_caller(message: str) -> None:
    """A UserWarning at the nearest caller outside the shim."""
    _warn_at(outside_shim(sys._getframe()), message, UserWarning)


def _warn_at(frame: FrameType, message: str, category: type[Warning]) -> None:
    where = (frame.f_code.co_filename, frame.f_lineno, _module_of(frame))
    warnings.warn_explicit(message, category, *where, frame.f_globals.setdefault("__warningregistry__", {}))


def outside_shim(frame: FrameType) -> FrameType:
    while frame.f_back is not None and _is_in(frame, _PASSED_THROUGH):
        frame = frame.f_back
    return frame


def called_by_torch(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__")  # torch comes through here for each event that it makes
    return isinstance(module, str) and (module.startswith("torch.") or module == "torch")


def _is_in(frame: FrameType, packages: tuple[str, ...]) -> bool:
    return f"{_module_of(frame)}.".startswith(packages)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def is_star_import(frame: FrameType) -> bool:
    """A star import touches every name, whether or not it is used."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("IMPORT_STAR", "CALL_INTRINSIC_1")


def show_by_default() -> None:
    """Python hides deprecation warnings outside `__main__`. Show ours, unless the user passed -W."""
    if not sys.warnoptions:
        warnings.simplefilter("default", ProfilerDeprecationWarning)

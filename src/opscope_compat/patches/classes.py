"""Makes a class of torch's stand for our subclass of it, everywhere but inside torch."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from opscope.utils.interrupts import WatchedExit
from opscope_compat.patches import undo
from opscope_compat.warnings import called_by_torch

_handing_out: dict[type, tuple[type, frozenset[str]]] = {}
"""Per class of torch's: ours, and the keywords that only torch's takes.

Removing a `__new__` breaks a class, so this is also its switch.
"""
_PICKLING = ("__getstate__", "__setstate__")


def hand_out(theirs: Any, ours: Any, newer_keywords: tuple[str, ...] = ()) -> None:
    """Make `theirs(...)` give `ours` to code outside torch, unless it passes one of today's keywords."""
    constructor = "__new__" if issubclass(theirs, tuple) else "__init__"
    old, new = (inspect.signature(getattr(cls, constructor)) for cls in (ours, theirs))
    _handing_out[theirs] = ours, frozenset(new.parameters.keys() - old.parameters.keys() | {*newer_keywords})
    if not hasattr(theirs.__new__, "hands_out"):
        _patch_new(theirs, new)
    undo.replace(theirs.__new__, "__signature__", old if issubclass(theirs, tuple) else _merged(old, new))
    if issubclass(theirs, tuple):
        return

    def adopt(subclass: Any) -> None:
        """A user's subclass gets our class as its base in place of torch's."""
        is_users = subclass.__module__.partition(".")[0] not in ("torch", "opscope_compat")
        if is_users and theirs in subclass.__bases__:
            subclass.__bases__ = tuple(ours if base is theirs else base for base in subclass.__bases__)

    for subclass in theirs.__subclasses__():
        adopt(subclass)
    on_subclassing(theirs, adopt)
    for name in dir(ours):
        _share_method(theirs, ours, name)


def stop_handing_out() -> None:
    _handing_out.clear()


def on_subclassing(base: Any, hook: Callable[[type], None]) -> None:
    def __init_subclass__(subclass: Any, /, **options: Any) -> None:
        super(base, subclass).__init_subclass__(**options)
        hook(subclass)

    undo.replace(base, "__init_subclass__", classmethod(__init_subclass__))


def _patch_new(theirs: Any, signature: inspect.Signature) -> None:
    original = theirs.__new__

    def __new__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if cls in _handing_out and not called_by_torch(sys._getframe(1)):
            ours, todays_keywords = _handing_out[cls]
            if todays_keywords.isdisjoint(kwargs):
                return ours(*args, **kwargs) if issubclass(cls, tuple) else original(ours)
        return original(cls, *args, **kwargs) if issubclass(cls, tuple) else original(cls)

    vars(__new__).update(hands_out=True, __signature__=signature)
    theirs.__new__ = staticmethod(__new__)


def _share_method(theirs: Any, ours: Any, name: str) -> None:
    """Make a method one and the same on both classes, as old code knows only of one.

    It calls `Base.method(self)` by name, reads its signature, and replaces it to hook or mock it.
    """
    original, replacement = inspect.getattr_static(theirs, name, None), inspect.getattr_static(ours, name)
    is_watched = isinstance(replacement, WatchedExit)
    if is_watched:
        replacement = getattr(ours, name)
    if replacement is original or name in _PICKLING or not inspect.isfunction(replacement):
        return
    if original is None:
        shared = replacement
    elif inspect.isfunction(original):
        shared = _by_instance(ours, replacement, original)
    else:
        return

    @functools.wraps(replacement)
    def unless_replaced(self: Any, *args: Any, **kwargs: Any) -> Any:
        found = vars(theirs).get(name, shared)
        if found is shared:
            return replacement(self, *args, **kwargs)
        bound = found.__get__(self, type(self)) if hasattr(type(found), "__get__") else found
        return bound(*args, **kwargs)

    undo.replace(theirs, name, shared)
    undo.replace(ours, name, WatchedExit(unless_replaced) if is_watched else unless_replaced)


def _by_instance(ours: type, replacement: Any, original: Any) -> Any:
    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (replacement if isinstance(self, ours) else original)(self, *args, **kwargs)

    vars(method)["__signature__"] = _merged(inspect.signature(replacement), inspect.signature(original))
    return method


def _merged(old: inspect.Signature, new: inspect.Signature) -> inspect.Signature:
    """The old parameters, then those that only today's torch has, as keywords."""
    if "kwargs" in old.parameters:
        return old
    named = {name: one for name, one in old.parameters.items() if one.kind is not one.VAR_KEYWORD}
    for name, one in new.parameters.items():
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY):
            named.setdefault(name, one.replace(kind=one.KEYWORD_ONLY))
    return inspect.Signature(list(named.values()))

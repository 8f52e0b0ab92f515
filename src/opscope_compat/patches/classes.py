"""Redirects a class of torch's to our subclass of it, for all code outside torch."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from opscope.utils.interrupts import WatchedExit
from opscope_compat.patches import undo
from opscope_compat.warnings import called_by_torch

_redirects: dict[type, tuple[type, frozenset[str]]] = {}
"""For each class of torch's: our subclass, and the keywords that only torch's class takes.

Removing a patched `__new__` would break the class. So the patch stays, and an empty table turns it off.
"""
_PICKLING = ("__getstate__", "__setstate__")


def redirect(theirs: Any, ours: Any, newer_keywords: tuple[str, ...] = ()) -> None:
    """Make `theirs(...)` create `ours` for a caller outside torch, unless the call has one of today's keywords."""
    is_tuple = issubclass(theirs, tuple)
    constructor = "__new__" if is_tuple else "__init__"
    old = inspect.signature(getattr(ours, constructor))
    new = inspect.signature(getattr(theirs, constructor))
    _redirects[theirs] = (ours, frozenset(new.parameters.keys() - old.parameters.keys() | {*newer_keywords}))
    if not hasattr(theirs.__new__, "redirects"):
        _patch_new(theirs, new)
    undo.replace(theirs.__new__, "__signature__", old if is_tuple else _merged(old, new))
    if is_tuple:
        return

    def adopt(subclass: Any) -> None:
        """Give a user's subclass our class as its base, in place of torch's."""
        is_users = subclass.__module__.partition(".")[0] not in ("torch", "opscope_compat")
        if is_users and theirs in subclass.__bases__:
            subclass.__bases__ = tuple(ours if base is theirs else base for base in subclass.__bases__)

    for subclass in theirs.__subclasses__():
        adopt(subclass)
    on_subclassing(theirs, adopt)
    for name in dir(ours):
        _share_method(theirs, ours, name)


def stop_redirecting() -> None:
    _redirects.clear()


def on_subclassing(base: Any, hook: Callable[[type], None]) -> None:
    def __init_subclass__(subclass: Any, /, **options: Any) -> None:
        super(base, subclass).__init_subclass__(**options)
        hook(subclass)

    undo.replace(base, "__init_subclass__", classmethod(__init_subclass__))


def _patch_new(theirs: Any, signature: inspect.Signature) -> None:
    original = theirs.__new__

    def __new__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if cls in _redirects and not called_by_torch(sys._getframe(1)):
            ours, todays_keywords = _redirects[cls]
            if todays_keywords.isdisjoint(kwargs):
                return ours(*args, **kwargs) if issubclass(cls, tuple) else original(ours)
        return original(cls, *args, **kwargs) if issubclass(cls, tuple) else original(cls)

    vars(__new__).update(redirects=True, __signature__=signature)
    theirs.__new__ = staticmethod(__new__)


def _share_method(theirs: Any, ours: Any, name: str) -> None:
    """Link a method on both classes, because old code knows only torch's class.

    Such code calls `Base.method(self)`, reads the method's signature, and replaces it to hook or mock it.
    """
    original = inspect.getattr_static(theirs, name, None)
    replacement = inspect.getattr_static(ours, name)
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
        current = vars(theirs).get(name, shared)
        if current is shared:
            return replacement(self, *args, **kwargs)
        bound = current.__get__(self, type(self)) if hasattr(type(current), "__get__") else current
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
    """Return the old parameters, followed by those that only today's torch has, as keywords."""
    if "kwargs" in old.parameters:
        return old
    named = {name: param for name, param in old.parameters.items() if param.kind is not param.VAR_KEYWORD}
    for name, param in new.parameters.items():
        if param.kind in (param.POSITIONAL_OR_KEYWORD, param.KEYWORD_ONLY):
            named.setdefault(name, param.replace(kind=param.KEYWORD_ONLY))
    return inspect.Signature(list(named.values()))

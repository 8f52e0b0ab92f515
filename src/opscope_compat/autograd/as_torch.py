"""Lets an object of our `profile` class, or of a user's subclass, behave as torch's own does today."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from torch.autograd import profiler

from opscope.uncompiled import outside_dynamo
from opscope.utils.interrupts import WatchedExit

Class = TypeVar("Class", bound=type)
TORCH_MEMBERS = dict(vars(profiler.profile))
"""The members of torch's `profile` class, saved before `install()` redirects them to ours."""
switched_off: set[str] = set()
"""The setters of torch's global options that the program has turned off. The core has no such options."""
_ALWAYS_OURS = ("__init__", "__getstate__", "__setstate__")


def with_torchs_methods(cls: Class) -> Class:
    """Make each method that torch's class also has run torch's code if the object's `acts_as_torch` is set."""
    for name, theirs in TORCH_MEMBERS.items():
        ours = inspect.getattr_static(cls, name)
        if inspect.isfunction(theirs) and ours is not theirs and name not in _ALWAYS_OURS:
            setattr(cls, name, _either(ours, theirs))
    return cls


def with_guarded_block(cls: Class) -> Class:
    """Keep Dynamo out of the `with` statement, and detect an interrupt that skips `__exit__`."""
    for name in ("__init__", "__enter__", "__exit__"):
        method: Any = outside_dynamo(getattr(cls, name))
        setattr(cls, name, WatchedExit(method) if name == "__exit__" else method)
    return cls


def _either(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(ours)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (theirs if self.acts_as_torch else ours)(self, *args, **kwargs)

    return method

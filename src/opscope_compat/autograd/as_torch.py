"""Lets an object of our `profile` class, or of a user's subclass, behave as torch's own does today."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from torch.autograd import profiler

from opscope.uncompiled import outside_dynamo
from opscope.utils.interrupts import WatchedExit

Class = TypeVar("Class", bound=type)
TORCHS = dict(vars(profiler.profile))
"""torch's own members, taken before `install()` leads them to ours."""
switched_off: set[str] = set()
"""The global switches of torch's collector that are not at their defaults. The core knows none of them."""
_HAVE_NO_TORCH_FORM = ("__init__", "__getstate__", "__setstate__")


def with_torchs_methods(cls: Class) -> Class:
    """Each method that torch's class also has runs torch's code if the object's `acts_as_torch` is set."""
    for name, theirs in TORCHS.items():
        ours = inspect.getattr_static(cls, name)
        if inspect.isfunction(theirs) and ours is not theirs and name not in _HAVE_NO_TORCH_FORM:
            setattr(cls, name, _either(ours, theirs))
    return cls


def with_guarded_block(cls: Class) -> Class:
    """Keeps Dynamo out of a `with` statement, and lets `__enter__` learn that an interrupt took `__exit__`."""
    for name in ("__init__", "__enter__", "__exit__"):
        method: Any = outside_dynamo(getattr(cls, name))
        setattr(cls, name, WatchedExit(method) if name == "__exit__" else method)
    return cls


def _either(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(ours)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (theirs if self.acts_as_torch else ours)(self, *args, **kwargs)

    return method

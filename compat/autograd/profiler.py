"""Forwards to `opscope_compat.autograd.profiler`."""

from typing import TYPE_CHECKING, Any

from opscope_compat.autograd import profiler as _home

if TYPE_CHECKING:
    from opscope_compat.autograd.profiler import *  # noqa: F403

__all__ = _home.__all__
__dir__ = _home.__dir__


def __getattr__(name: str) -> Any:
    return getattr(_home, name)

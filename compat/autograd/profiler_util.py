"""Forwards to `opscope_compat.autograd.profiler_util`."""

from typing import TYPE_CHECKING, Any

from opscope_compat.autograd import profiler_util as _home

if TYPE_CHECKING:
    from opscope_compat.autograd.profiler_util import *  # noqa: F403

__all__ = _home.__all__
__dir__ = _home.__dir__


def __getattr__(name: str) -> Any:
    return getattr(_home, name)

"""The old constructors of torch's two config classes."""

from typing import Any
from weakref import WeakKeyDictionary

from opscope_compat import torch_internals
from opscope_compat.keywords import OldKeywords
from opscope_compat.warnings import OldUse

_EXPERIMENTAL = "torch._C._profiler._ExperimentalConfig"
_metrics = OldKeywords(_EXPERIMENTAL)
_warn_of_short_config = OldUse(
    "ProfilerConfig with five or six arguments",
    "seven, ending in with_modules and _ExperimentalConfig()",
    "1.12",
)
OPTIONS_OF: WeakKeyDictionary[Any, tuple[Any, ...]] = WeakKeyDictionary()
"""The arguments of each ProfilerConfig, which torch's class hides and the standalone profiler needs."""
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def experimental_arguments(config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """Drop the two leading parameters where torch has, or `verbose` would get the first."""
    if args and isinstance(args[0], list | tuple):
        leading = dict(zip(_metrics.moves, args, strict=False))
        if torch_internals.experimental_config_takes_metrics():
            _metrics.translated(leading)
        else:
            args, kwargs = args[len(leading) :], leading | kwargs
    understood = _metrics.moves if torch_internals.experimental_config_takes_metrics() else ()
    return args, _metrics.translated(kwargs, understood)


def config_arguments(config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    OPTIONS_OF[config] = args
    if len(args) in (5, 6) and not kwargs:
        _warn_of_short_config()
        return (*(*args, False)[:6], torch_internals.ExperimentalConfig()), kwargs
    return args, kwargs


class ExperimentalConfig(torch_internals.ExperimentalConfig):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        args, kwargs = experimental_arguments(self, args, kwargs)
        super().__init__(*args, **kwargs)


class ProfilerConfig(torch_internals.ProfilerConfig):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        args, kwargs = config_arguments(self, args, kwargs)
        super().__init__(*args, **kwargs)

"""Accepts the old constructor arguments of torch's two config classes."""

from typing import Any
from weakref import WeakKeyDictionary

from opscope_compat import torch_internals
from opscope_compat.autograd import experimental
from opscope_compat.keywords import OldKeywords
from opscope_compat.warnings import OldUse

_removed_options = OldKeywords("torch._C._profiler._ExperimentalConfig")
_OLD_ORDER = (
    "profiler_metrics",
    "profiler_measure_per_kernel",
    "verbose",
    "performance_events",
    "enable_cuda_sync_events",
    "adjust_profiler_step",
    "disable_external_correlation",
    "profile_all_threads",
    "capture_overload_names",
    "record_python_gc_info",
    "expose_kineto_event_metadata",
    "custom_profiler_config",
    "adjust_timestamps",
    "trace_only",
)
"""The parameters of `_ExperimentalConfig` up to torch 2.14."""
_warn_of_short_config = OldUse(
    "ProfilerConfig with five or six arguments",
    "seven arguments (the last two are with_modules and _ExperimentalConfig())",
    "1.12",
)
OPTIONS_OF: WeakKeyDictionary[Any, tuple[Any, ...]] = WeakKeyDictionary()
"""The arguments of each ProfilerConfig. torch's class hides them, but the shim needs them to record."""
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def experimental_arguments(config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """Drop the options that this torch has removed. Pass the others by name, since their positions changed."""
    if args and isinstance(args[0], list | tuple) and len(args) <= len(_OLD_ORDER):
        kwargs = dict(**dict(zip(_OLD_ORDER, args, strict=False)), **kwargs)
        args = ()
    return args, _removed_options.translated(kwargs, experimental.parameters())


def config_arguments(config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """Remember the arguments of a ProfilerConfig, and add the two that old callers leave out."""
    OPTIONS_OF[config] = args
    if len(args) in (5, 6) and not kwargs:
        _warn_of_short_config()
        with_modules = args[5] if len(args) == 6 else False
        return (*args[:5], with_modules, torch_internals.ExperimentalConfig()), kwargs
    return args, kwargs


class ExperimentalConfig(torch_internals.ExperimentalConfig):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        args, kwargs = experimental_arguments(self, args, kwargs)
        super().__init__(*args, **kwargs)


class ProfilerConfig(torch_internals.ProfilerConfig):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        args, kwargs = config_arguments(self, args, kwargs)
        super().__init__(*args, **kwargs)

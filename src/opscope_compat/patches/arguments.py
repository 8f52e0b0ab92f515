"""Old arguments to the classes that stay torch's own."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from opscope_compat import moves, torch_internals
from opscope_compat.autograd import configs
from opscope_compat.autograd.configs import Arguments
from opscope_compat.patches import undo
from opscope_compat.warnings import OldUse

_warn_of_use_cuda = OldUse.of(moves.KEYWORDS["torch.profiler.profile", "use_cuda"])
_warn_of_autograd_use_cuda = OldUse.of(moves.KEYWORDS[f"{moves.PROFILER}.profile", "use_cuda"])
_warn_of_header = OldUse("table(sort_by, row_limit, max_src_column_width, header)", "header=", "1.13")


def adapt_all() -> None:
    _adapt(torch.profiler.profile, "__init__", _torch_profile_arguments, use_cuda=None)
    _adapt(torch.autograd.profiler.profile, "__init__", _autograd_profile_arguments)
    _adapt(torch.autograd.profiler_util.EventList, "table", _table_arguments)
    _adapt(torch_internals.ExperimentalConfig, "__init__", configs.experimental_arguments)
    _adapt(torch_internals.ProfilerConfig, "__init__", configs.config_arguments)


def _adapt(cls: type, method: str, adapt: Callable[..., Arguments], **restored: Any) -> None:
    """Pass a method's arguments through `adapt`. `restored` are keywords to show in its signature."""
    original = getattr(cls, method)

    @functools.wraps(original)
    def adapted(self: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = adapt(self, args, kwargs)
        return original(self, *args, **kwargs)

    if restored:
        parameters = dict(inspect.signature(original).parameters)
        for name, default in restored.items():
            keyword = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            parameters.setdefault(name, keyword)
        vars(adapted)["__signature__"] = inspect.Signature(list(parameters.values()))
    undo.replace(cls, method, adapted)


def _torch_profile_arguments(profile: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    if not kwargs.get("with_modules", True):
        del kwargs["with_modules"]
    use_cuda = kwargs.pop("use_cuda", None)
    if use_cuda is not None:
        _warn_of_use_cuda()
        chosen, cuda = kwargs.get("activities"), torch.profiler.ProfilerActivity.CUDA
        others = [one for one in chosen or torch.profiler.supported_activities() if one != cuda]
        kwargs["activities"] = [*others, cuda] if use_cuda else others
    return args, kwargs


def _autograd_profile_arguments(profile: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """For a call that mixes `use_cuda` with keywords that only torch's own class has."""
    if "use_cuda" in kwargs:
        _warn_of_autograd_use_cuda()
        if kwargs.pop("use_cuda"):
            kwargs["use_device"] = "cuda"
    return args, kwargs


def _table_arguments(events: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """The header came fourth and a flag fifth, where two widths are now."""
    moved = dict(zip(("header", "top_level_events_only"), args[3:], strict=False))
    if isinstance(moved.get("header"), str) or isinstance(moved.get("top_level_events_only"), bool):
        _warn_of_header()
        return args[:3], kwargs | moved
    return args, kwargs

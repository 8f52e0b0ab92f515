"""Makes torch's own classes accept their old arguments."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import torch

from opscope_compat import moves, torch_internals
from opscope_compat.autograd import as_torch, configs, experimental
from opscope_compat.autograd.configs import Arguments
from opscope_compat.keywords import OldKeywords
from opscope_compat.patches import undo
from opscope_compat.warnings import OldUse

_warn_of_header = OldUse("table(sort_by, row_limit, max_src_column_width, header)", "header=", "1.13")


def adapt_all() -> None:
    old_keywords = OldKeywords("torch.profiler.profile")
    _adapt(
        torch.profiler.profile,
        "__init__",
        _translator(old_keywords, torch.profiler.profile),
        old_keywords.moves,
    )
    # A call that mixes old keywords with new ones creates torch's own class, which must accept both.
    autograd_profile = torch.autograd.profiler.profile
    old_keywords = OldKeywords(f"{moves.PROFILER}.profile")
    _adapt(autograd_profile, "__init__", _translator(old_keywords, autograd_profile))
    _adapt(autograd_profile, "__init__", _with_stacks_kept)
    _adapt(torch.autograd.profiler_util.EventList, "table", _table_arguments)
    _adapt(torch_internals.ExperimentalConfig, "__init__", configs.experimental_arguments)
    _adapt(torch_internals.ProfilerConfig, "__init__", configs.config_arguments)
    for setter in torch_internals.COLLECTOR_SWITCHES:
        _watch_switch(setter)


def _adapt(cls: type, method: str, adapt: Callable[..., Arguments], restored: Collection[str] = ()) -> None:
    """Pass the arguments of a method through `adapt`, and add the `restored` keywords to its signature."""
    original = getattr(cls, method)

    @functools.wraps(original)
    def adapted(self: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = adapt(self, args, kwargs)
        return original(self, *args, **kwargs)

    if restored:
        parameters = dict(inspect.signature(original).parameters)
        for name in restored:
            parameters.setdefault(name, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None))
        vars(adapted)["__signature__"] = inspect.Signature(list(parameters.values()))
    undo.replace(cls, method, adapted)


def _translator(old_keywords: OldKeywords, cls: Any) -> Callable[..., Arguments]:
    # An old keyword that `cls` still takes is passed on, unless it is false or a device flag: torch would warn.
    taken = inspect.signature(cls.__init__).parameters
    still_taken = [old for old, move in old_keywords.moves.items() if old in taken and not move.device]

    def translate(profile: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        understood = [old for old in still_taken if kwargs.get(old)]
        return args, old_keywords.translated(kwargs, understood)

    return translate


def _with_stacks_kept(profile: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """Set `verbose` if stacks are wanted. This fixes torch.profiler too, which records through this class."""
    if not kwargs.get("with_stack"):
        return args, kwargs
    config = experimental.keeping_stacks(kwargs.get("experimental_config"))
    return args, kwargs | {"experimental_config": config}


def _watch_switch(setter: str) -> None:
    """Track a global option of torch's profiler by wrapping its setter. torch has no getter for it."""
    original = getattr(torch_internals.SWITCHES_HOME, setter)

    @functools.wraps(original)
    def set_switch(is_on: bool) -> None:
        original(is_on)
        if is_on:
            as_torch.switched_off.discard(setter)
        else:
            as_torch.switched_off.add(setter)

    undo.replace(torch_internals.SWITCHES_HOME, setter, set_switch)


def _table_arguments(events: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """Accept the header as the fourth argument and a flag as the fifth, where torch now takes two widths."""
    moved = dict(zip(("header", "top_level_events_only"), args[3:], strict=False))
    if isinstance(moved.get("header"), str) or isinstance(moved.get("top_level_events_only"), bool):
        _warn_of_header()
        return args[:3], kwargs | moved
    return args, kwargs

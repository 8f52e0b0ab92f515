"""Old arguments to the classes that stay torch's own."""

import functools
import inspect
from collections.abc import Callable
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
    of_torch_profile = OldKeywords("torch.profiler.profile")
    _adapt(
        torch.profiler.profile,
        "__init__",
        _translator(of_torch_profile, torch.profiler.profile),
        **dict.fromkeys(of_torch_profile.moves),
    )
    # For a call that mixes old keywords with ones that only torch's own class has.
    autograd_profile = torch.autograd.profiler.profile
    _adapt(
        autograd_profile, "__init__", _translator(OldKeywords(f"{moves.PROFILER}.profile"), autograd_profile)
    )
    _adapt(autograd_profile, "__init__", _with_stacks_kept)
    _adapt(torch.autograd.profiler_util.EventList, "table", _table_arguments)
    _adapt(torch_internals.ExperimentalConfig, "__init__", configs.experimental_arguments)
    _adapt(torch_internals.ProfilerConfig, "__init__", configs.config_arguments)
    for setter in torch_internals.COLLECTOR_SWITCHES:
        _watch_switch(setter)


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


def _translator(old_keywords: OldKeywords, cls: Any) -> Callable[..., Arguments]:
    """Keywords that `cls` still takes reach it, but for a device's flag and a false one, of which it would warn."""
    taken = inspect.signature(cls.__init__).parameters
    still_taken = [old for old, move in old_keywords.moves.items() if old in taken and not move.device]

    def translate(profile: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        understood = [old for old in still_taken if kwargs.get(old)]
        return args, old_keywords.translated(kwargs, understood)

    return translate


def _with_stacks_kept(profile: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """torch.profiler records through this class, so its stacks come back here."""
    if not kwargs.get("with_stack"):
        return args, kwargs
    return args, kwargs | {
        "experimental_config": experimental.keeping_stacks(kwargs.get("experimental_config"))
    }


def _watch_switch(setter: str) -> None:
    """torch has no getter for it."""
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
    """The header came fourth and a flag fifth, where two widths are now."""
    moved = dict(zip(("header", "top_level_events_only"), args[3:], strict=False))
    if isinstance(moved.get("header"), str) or isinstance(moved.get("top_level_events_only"), bool):
        _warn_of_header()
        return args[:3], kwargs | moved
    return args, kwargs

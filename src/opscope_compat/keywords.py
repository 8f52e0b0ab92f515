"""Warns of old keyword arguments, and translates them into today's."""

import functools
import inspect
from collections.abc import Callable, Container
from typing import Any, TypeVar, cast

import torch

from opscope_compat.moves import Move, keywords_of
from opscope_compat.warnings import OldUse

Method = TypeVar("Method", bound=Callable[..., Any])


class OldKeywords:
    def __init__(self, callee: str) -> None:
        self.moves = keywords_of(callee)
        self._uses = {old: OldUse.of(move) for old, move in self.moves.items()}

    def translated(self, given: dict[str, Any], understood: Container[str] = ()) -> dict[str, Any]:
        """Warn of each old keyword, and return `given` with today's. The callee takes the `understood` ones."""
        keywords = dict(given)
        for old, move in self.moves.items():
            if old in given:
                self._uses[old]()
                if old not in understood:
                    _replace(move, keywords)
        return keywords


def _replace(move: Move, keywords: dict[str, Any]) -> None:
    value = keywords.pop(move.old)
    if move.torch is None:
        return
    if not move.device:  # a plain rename
        keywords[move.torch] = value
    elif move.torch != "activities":  # use_cuda=True becomes use_device="cuda"
        keywords[move.torch] = move.device if value else keywords.get(move.torch)
    elif value is not None:  # use_cuda adds CUDA to the activities, or removes it
        device = getattr(torch.profiler.ProfilerActivity, move.device.upper())
        chosen = keywords.get(move.torch) or torch.profiler.supported_activities()
        others = [activity for activity in chosen if activity != device]
        keywords[move.torch] = [*others, device] if value else others


def with_old_keywords(callee: str, otherwise: OldUse | None = None) -> Callable[[Method], Method]:
    """Make a constructor of the shim accept old keywords. A call without any gives the warning `otherwise`."""
    old_keywords = OldKeywords(callee)

    def decorate(method: Method) -> Method:
        understood = inspect.signature(method).parameters

        @functools.wraps(method)
        def translating(self: Any, *args: Any, **kwargs: Any) -> Any:
            if not old_keywords.moves.keys().isdisjoint(kwargs):
                kwargs = old_keywords.translated(kwargs, understood)
            elif otherwise is not None:
                otherwise()
            return method(self, *args, **kwargs)

        return cast(Method, translating)

    return decorate

"""What `install()` changes in torch. No class or module is rebound: members are added in place.

Rebinding would leak into torch.profiler, break Dynamo, and break pickle and `isinstance`.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.autograd import profiler as torch_profiler
from torch.autograd import profiler_util as torch_util

from opscope_compat import moves, torch_internals
from opscope_compat.autograd import configs, forwarding, profiler, profiler_legacy, profiler_util
from opscope_compat.members import old_members
from opscope_compat.moves import Owner
from opscope_compat.warnings import OldUse, called_by_torch

_ABSENT = object()
_undo: list[tuple[Any, str, Any]] = []
_handing_out: dict[type, type] = {}
"""Torch's classes that now make our subclass. Removing a `__new__` breaks a class, so this is its switch."""

_warn_of_use_cuda = OldUse.of(moves.KEYWORDS["torch.profiler.profile", "use_cuda"])
_warn_of_header = OldUse("table(sort_by, row_limit, max_src_column_width, header)", "header=", "1.13")


def _set(target: Any, name: str, value: Any) -> None:
    _undo.append((target, name, vars(target).get(name, _ABSENT)))
    setattr(target, name, value)


def revert() -> None:
    _handing_out.clear()
    while _undo:
        target, name, earlier = _undo.pop()
        if earlier is _ABSENT:
            delattr(target, name)
        else:
            setattr(target, name, earlier)
    if sys.modules.get(moves.LEGACY) is profiler_legacy:
        del sys.modules[moves.LEGACY]


def apply() -> None:
    _add_members()
    _adapt_arguments(torch.profiler.profile, "__init__", _torch_profile_arguments, use_cuda=None)
    _adapt_arguments(torch_util.EventList, "table", _table_arguments)
    _adapt_arguments(torch_internals.ExperimentalConfig, "__init__", configs.experimental_arguments)
    _adapt_arguments(torch_internals.ProfilerConfig, "__init__", configs.config_arguments)
    _hand_out(torch_profiler.profile, profiler.profile, ("use_device",))
    _hand_out(torch_util.EventList, profiler_util.EventList, ("use_device",))
    _hand_out(torch_util.FunctionEvent, profiler_util.FunctionEvent)
    _hand_out(torch_util.FunctionEventAvg, profiler_util.FunctionEventAvg)
    _hand_out(torch_util.Kernel, profiler_util.Kernel)
    _restore_legacy_profiler()
    for module in (moves.PROFILER, moves.BINDINGS, "torch.autograd"):
        _restore_names(importlib.import_module(module))
    _set(torch_profiler, "__all__", list(dict.fromkeys([*torch_profiler.__all__, *profiler.__all__])))


def _add_members() -> None:
    classes = {
        Owner.EVENT: torch_util.FunctionEvent,
        Owner.ROW: torch_util.FunctionEventAvg,
        Owner.EVENTS: torch_util.EventList,
        Owner.LABEL: torch_profiler.record_function,
        Owner.TORCH_PROFILE: torch.profiler.profile,
        Owner.KINETO_EVENT: torch_internals.KinetoEvent,
        Owner.KINETO_RESULT: torch_internals.ProfilerResult,
        Owner.DEVICE_TYPE: torch.autograd.DeviceType,
    }
    for owner, cls in [*classes.items(), (Owner.EVENT, torch_util.FormattedTimesMixin)]:
        for name, member in old_members(owner).items():
            _set(cls, name, member)
    _set(torch_util.Kernel, "interval", profiler_util.Kernel.interval)


def _adapt_arguments(
    cls: type, method: str, adapt: Callable[..., configs.Arguments], **restored: Any
) -> None:
    """Pass a method's arguments through `adapt`. `restored` are keywords to show in its signature."""
    original = getattr(cls, method)

    @functools.wraps(original)
    def adapted(self: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = adapt(self, args, kwargs)
        return original(self, *args, **kwargs)

    if restored:
        parameters = dict(inspect.signature(original).parameters)
        for name, default in restored.items():
            parameters.setdefault(
                name, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            )
        vars(adapted)["__signature__"] = inspect.Signature(list(parameters.values()))
    _set(cls, method, adapted)


def _torch_profile_arguments(
    profile: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> configs.Arguments:
    if not kwargs.get("with_modules", True):
        del kwargs["with_modules"]
    use_cuda = kwargs.pop("use_cuda", None)
    if use_cuda is not None:
        _warn_of_use_cuda()
        chosen, cuda = kwargs.get("activities"), torch.profiler.ProfilerActivity.CUDA
        others = [one for one in chosen or torch.profiler.supported_activities() if one != cuda]
        kwargs["activities"] = [*others, cuda] if use_cuda else others
    return args, kwargs


def _table_arguments(events: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> configs.Arguments:
    """The header came fourth, where a width is now."""
    if len(args) > 3 and (isinstance(args[3], str) or (len(args) > 4 and isinstance(args[4], bool))):
        _warn_of_header()
        return args[:3], kwargs | dict(zip(("header", "top_level_events_only"), args[3:], strict=False))
    return args, kwargs


def _hand_out(theirs: Any, ours: Any, newer_keywords: tuple[str, ...] = ()) -> None:
    """Make `theirs(...)` give `ours` to code outside torch, unless it passes one of today's keywords."""
    old_signature = inspect.signature(ours.__init__ if "__init__" in vars(ours) else ours.__new__)
    todays = (
        set(inspect.signature(theirs.__init__).parameters)
        - set(old_signature.parameters)
        - {"args", "kwargs"}
    )
    todays.update(newer_keywords)
    if not hasattr(theirs.__new__, "hands_out"):
        _patch_new(
            theirs,
            todays,
            old_signature if issubclass(theirs, tuple) else _merged_signature(ours.__init__, theirs.__init__),
        )
    _handing_out[theirs] = ours

    def adopt(subclass: Any) -> None:
        """A user's subclass gets our class as its base in place of torch's."""
        if (
            subclass.__module__.partition(".")[0] not in ("torch", "opscope_compat")
            and theirs in subclass.__bases__
        ):
            subclass.__bases__ = tuple(ours if base is theirs else base for base in subclass.__bases__)

    def __init_subclass__(subclass: Any, /, **options: Any) -> None:
        super(theirs, subclass).__init_subclass__(**options)
        adopt(subclass)

    if not issubclass(theirs, tuple):
        for subclass in theirs.__subclasses__():
            adopt(subclass)
        _set(theirs, "__init_subclass__", classmethod(__init_subclass__))
        _redirect_methods(theirs, ours)


def _patch_new(theirs: Any, todays_keywords: set[str], signature: inspect.Signature) -> None:
    original = theirs.__new__

    def __new__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if (
            cls in _handing_out
            and not called_by_torch(sys._getframe(1))
            and todays_keywords.isdisjoint(kwargs)
        ):
            cls = _handing_out[cls]
            if issubclass(cls, tuple):
                return cls(*args, **kwargs)
        return original(cls, *args, **kwargs) if issubclass(cls, tuple) else original(cls)

    vars(__new__).update(hands_out=True, __signature__=signature)
    theirs.__new__ = staticmethod(__new__)


def _redirect_methods(theirs: Any, ours: Any) -> None:
    """Serve subclasses that call `Base.method(self)` by name, and tools that read `Base.__init__`'s signature."""

    def redirected(original: Any, replacement: Any) -> Any:
        @functools.wraps(original)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            return (replacement if isinstance(self, ours) else original)(self, *args, **kwargs)

        if original.__name__ == "__init__":
            vars(method)["__signature__"] = _merged_signature(replacement, original)
        return method

    for name in dir(ours):
        original, replacement = inspect.getattr_static(theirs, name, None), inspect.getattr_static(ours, name)
        if (
            inspect.isfunction(replacement)
            and replacement is not original
            and name not in ("__setstate__", "__getstate__")
        ):
            if inspect.isfunction(original):
                _set(theirs, name, redirected(original, replacement))
            elif original is None:
                _set(theirs, name, replacement)


def _merged_signature(old: Any, new: Any) -> inspect.Signature:
    """The old parameters, then those that only today's torch has, as keywords."""
    parameters = dict(inspect.signature(old).parameters)
    if "kwargs" not in parameters:
        for name, parameter in inspect.signature(new).parameters.items():
            parameters.setdefault(name, parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
    return inspect.Signature(list(parameters.values()))


def _restore_legacy_profiler() -> None:
    module = torch_internals.legacy_module()
    if module is None:
        sys.modules[moves.LEGACY] = profiler_legacy
        _set(torch.autograd, "profiler_legacy", profiler_legacy)
    elif hasattr(module, "profile"):
        _hand_out(module.profile, profiler_legacy.profile)
    else:
        _set(module, "profile", profiler_legacy.profile)
    for name, stand_in in profiler_legacy.STAND_INS.items():
        if torch_internals.legacy_binding(name) is None:
            _set(importlib.import_module(moves.BINDINGS), name, stand_in)
            _set(torch.autograd, name, stand_in)


def _restore_names(module: ModuleType) -> None:
    name = module.__name__
    missing = {old: move for old, move in forwarding.removed_names(name).items() if old not in vars(module)}
    forward = forwarding.forwarder(
        name,
        missing,
        profiler._removed
        if name == moves.PROFILER
        else lambda old: forwarding.resolve(str(missing[old].torch)),
    )
    earlier = vars(module).get("__getattr__")
    _set(
        module,
        "__getattr__",
        forward if earlier is None else lambda old: (forward if old in missing else earlier)(old),
    )
    _set(module, "__dir__", lambda: sorted({*vars(module), *missing}))

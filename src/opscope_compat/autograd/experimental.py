"""Reads and copies torch's `_ExperimentalConfig`, which shows its options only as a tuple for pickle."""

import re
from functools import cache
from typing import Any

from opscope_compat import torch_internals
from opscope_compat.torch_internals import ExperimentalConfig

State = tuple[Any, ...]
_CARRIED_BY_THE_CORE = ("verbose", "enable_cuda_sync_events", "capture_overload_names")
"""Options whose results fit the core's columns."""
_DEFAULT_STATE = ExperimentalConfig().__getstate__()
_torchs_init = ExperimentalConfig.__init__
_SAMPLES = {"bool": True, "str": "sample"}


@cache
def parameters() -> dict[str, str]:
    """This torch's options and their types. Only the binding's docstring has them."""
    signature = ExperimentalConfig.__init__.__doc__.partition("\n")[0]
    return dict(re.findall(r", (\w+): (\S+) =", signature))


def _made_by_torch(**options: Any) -> Any:
    """Past the installed shim, which would warn of the old options."""
    config = ExperimentalConfig.__new__(ExperimentalConfig)
    _torchs_init(config, **options)
    return config


def _changes(config: Any) -> list[int]:
    pairs = zip(config.__getstate__(), _DEFAULT_STATE, strict=True)
    return [at for at, (value, default) in enumerate(pairs) if value != default]


@cache
def _position(option: str) -> int | None:
    """Found by trial, since the tuple's order differs between releases."""
    if option not in parameters():
        return None
    sample = _SAMPLES.get(parameters()[option], ["sample"])
    return next(iter(_changes(_made_by_torch(**{option: sample}))), None)


def from_state(state: State) -> Any:
    config = ExperimentalConfig.__new__(ExperimentalConfig)
    try:
        config.__setstate__(state)
    except RuntimeError:  # torch 2.4 refuses its own state
        positions = {option: _position(option) for option in parameters()}
        return _made_by_torch(**{option: state[at] for option, at in positions.items() if at is not None})
    return config


def keeping_stacks(config: Any) -> Any:
    """A copy with `verbose`, without which today's torch throws its stacks away."""
    if config is None:
        return ExperimentalConfig(verbose=True)
    at = _position("verbose")
    return from_state(
        tuple(True if index == at else value for index, value in enumerate(config.__getstate__()))
    )


def needs_torchs_results(config: Any) -> bool:
    """Whether it asks for something that only torch's own events and trace have."""
    if config is None or not (changes := _changes(config)):
        return False
    carried = {_position(option) for option in _CARRIED_BY_THE_CORE}
    if torch_internals.experimental_config_takes_metrics():
        carried |= {0, 1}
    return not carried.issuperset(changes)

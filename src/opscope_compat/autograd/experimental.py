"""Reads and copies torch's `_ExperimentalConfig`, which shows its options only as a tuple for pickle."""

import re
from functools import cache
from typing import Any

from opscope_compat.torch_internals import ExperimentalConfig

State = tuple[Any, ...]
_SUPPORTED_BY_THE_CORE = ("verbose", "enable_cuda_sync_events", "capture_overload_names")
_DEFAULT_STATE = ExperimentalConfig().__getstate__()
_torchs_init = ExperimentalConfig.__init__
_SAMPLES = {"bool": True, "str": "sample"}


@cache
def parameters() -> dict[str, str]:
    """Return the name and type of each option in this torch. Only the binding's docstring lists them."""
    signature = ExperimentalConfig.__init__.__doc__.partition("\n")[0]
    return dict(re.findall(r", (\w+): (\S+) =", signature))


def _made_by_torch(**options: Any) -> Any:
    """Create a config with torch's original constructor, so that the shim does not warn of old options."""
    config = ExperimentalConfig.__new__(ExperimentalConfig)
    _torchs_init(config, **options)
    return config


def _changed_positions(config: Any) -> list[int]:
    pairs = zip(config.__getstate__(), _DEFAULT_STATE, strict=True)
    return [position for position, (value, default) in enumerate(pairs) if value != default]


@cache
def _position(option: str) -> int | None:
    """Return where the tuple holds `option`. The order differs between releases, so this tries it out."""
    if option not in parameters():
        return None
    sample = _SAMPLES.get(parameters()[option], ["sample"])
    return next(iter(_changed_positions(_made_by_torch(**{option: sample}))), None)


def from_state(state: State) -> Any:
    config = ExperimentalConfig.__new__(ExperimentalConfig)
    try:
        config.__setstate__(state)
    except RuntimeError:  # torch 2.4 cannot read the state that it wrote
        positions = {option: _position(option) for option in parameters()}
        options = {option: state[index] for option, index in positions.items() if index is not None}
        return _made_by_torch(**options)
    return config


def keeping_stacks(config: Any) -> Any:
    """Return a copy of `config` with `verbose` set. Without it, today's torch discards the stacks."""
    if config is None:
        return ExperimentalConfig(verbose=True)
    verbose = _position("verbose")
    return from_state(
        tuple(True if index == verbose else value for index, value in enumerate(config.__getstate__()))
    )


def needs_torchs_results(config: Any) -> bool:
    """Return whether `config` asks for something that only torch's own events and trace have."""
    changed = [] if config is None else _changed_positions(config)
    if not changed:
        return False
    supported = {_position(option) for option in _SUPPORTED_BY_THE_CORE}
    if "profiler_metrics" in parameters():
        supported |= {0, 1}  # the two options for CUPTI metrics, which the core ignores
    return not supported.issuperset(changed)

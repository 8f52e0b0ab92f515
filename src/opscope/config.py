"""What to record."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from opscope.pickling import public

DEFAULT_MAX_EVENTS = 50_000_000
DEFAULT_DEVICE_BUFFER_MB = 1024
LARGEST_DEVICE_BUFFER_MB = 2**20
LARGEST_MAX_EVENTS = 2**31 - 1  # rows are numbered in 32 bits


class TorchLikeEnum(Enum):
    """An enum whose members equal those of the same name in torch's enum of the same name."""

    def __eq__(self, other: object) -> bool:
        return type(other).__name__ == type(self).__name__ and getattr(other, "name", None) == self.name

    def __hash__(self) -> int:
        return hash(self.name)


@public
class ProfilerActivity(TorchLikeEnum):
    """Where to record. Plug-ins name their own activities with strings."""

    CPU = "cpu"
    CUDA = "cuda"
    XPU = "xpu"
    MTIA = "mtia"
    HPU = "hpu"
    PrivateUse1 = "privateuse1"


@public
class ProfilerState(Enum):
    """How a device is timed."""

    TRACE = "trace"
    """Trace the device's kernels, and attribute each to the op that launched it."""
    CUDA_EVENTS = "cuda_events"
    """Put a pair of CUDA events around each op. There are no kernel rows."""


Activity = ProfilerActivity | str
DEVICES = tuple(activity for activity in ProfilerActivity if activity is not ProfilerActivity.CPU)


def as_activity(value: object) -> Activity:
    """Accept our enum, torch's, a device's name, or the name of a plug-in's activity."""
    if isinstance(value, str):
        return next((known for known in ProfilerActivity if known.value == value.lower()), value)
    for known in ProfilerActivity:
        if known == value:
            return known
    raise TypeError(f"an activity must be a ProfilerActivity or a string, not {value!r}")


def as_activities(values: Iterable[object]) -> frozenset[Activity]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"activities must be a list, such as [{values!r}]")
    entries = (value if isinstance(value, Mapping) else [value] for value in values)
    return frozenset(as_activity(value) for entry in entries for value in entry)


class ActivitySet(set[Activity]):
    """Finds and equals torch's members too, whose hashes are other than ours."""

    def __contains__(self, wanted: object) -> bool:
        return any(own == wanted for own in self)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, set | frozenset)
            and len(self) == len(other)
            and all(one in self for one in other)
        )

    def __ne__(self, other: object) -> bool:
        return not self == other


@public
@dataclass(frozen=True, kw_only=True)
class ProfilerConfig:
    """The validated options of one recording, as activity profilers receive them."""

    activities: frozenset[Activity] = frozenset({ProfilerActivity.CPU})
    state: ProfilerState = ProfilerState.TRACE
    record_shapes: bool = False
    profile_memory: bool = False
    with_stack: bool = False
    with_flops: bool = False
    all_threads: bool = False
    max_events: int = DEFAULT_MAX_EVENTS
    experimental_config: object = None
    """torch's own `_ExperimentalConfig`, which only its collector understands."""
    device_buffer_mb: int = DEFAULT_DEVICE_BUFFER_MB
    opaque_files: tuple[str, ...] = ()
    """The endings of the names of Python files, of whose calls `native` records only the outermost."""
    device_categories: frozenset[str] | None = None
    """Those to keep of a device's events, or None for all."""

    def __post_init__(self) -> None:
        def settle(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        settle("activities", as_activities(self.activities))
        settle("state", ProfilerState(self.state))
        settle("record_shapes", self.record_shapes or self.with_flops)
        for flag in ("record_shapes", "profile_memory", "with_stack", "with_flops", "all_threads"):
            settle(flag, bool(getattr(self, flag)))
        if not self.activities:
            raise ValueError("activities is empty: there is nothing to record")
        if all(isinstance(activity, str) for activity in self.activities):  # plug-ins' events refer to ops
            settle("activities", self.activities | {ProfilerActivity.CPU})
        if not isinstance(self.max_events, int) or not 0 < self.max_events <= LARGEST_MAX_EVENTS:
            raise ValueError(f"max_events must be from 1 to {LARGEST_MAX_EVENTS}, not {self.max_events!r}")
        if (
            not isinstance(self.device_buffer_mb, int)
            or not 0 < self.device_buffer_mb <= LARGEST_DEVICE_BUFFER_MB
        ):
            raise ValueError(
                f"device_buffer_mb must be from 1 to {LARGEST_DEVICE_BUFFER_MB}, not {self.device_buffer_mb!r}"
            )
        if self.state is ProfilerState.CUDA_EVENTS and ProfilerActivity.CPU not in self.activities:
            raise ValueError("ProfilerState.CUDA_EVENTS times ops, so it needs ProfilerActivity.CPU")

    @property
    def devices(self) -> list[ProfilerActivity]:
        return [device for device in DEVICES if device in self.activities]

    @property
    def device(self) -> ProfilerActivity | None:
        return next(iter(self.devices), None)

"""The options of a recording."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from opscope.pickling import public

DEFAULT_MAX_EVENTS = 50_000_000
DEFAULT_DEVICE_BUFFER_MB = 1024
LARGEST_DEVICE_BUFFER_MB = 2**20
LARGEST_MAX_EVENTS = 2**31 - 1  # rows are numbered in 32 bits


class TorchLikeEnum(Enum):
    """An enum whose members compare equal to torch's, if both the enum's name and the member's name match."""

    def __eq__(self, other: object) -> bool:
        return type(other).__name__ == type(self).__name__ and getattr(other, "name", None) == self.name

    def __hash__(self) -> int:
        return hash(self.name)


@public
class ProfilerActivity(TorchLikeEnum):
    """The CPU or a type of device, for `activities=`. The activities of plug-ins are strings."""

    CPU = "cpu"
    CUDA = "cuda"
    XPU = "xpu"
    MTIA = "mtia"
    HPU = "hpu"
    PrivateUse1 = "privateuse1"


@public
class ProfilerState(Enum):
    """How a device is timed: by tracing its kernels, or with CUDA events around each op."""

    TRACE = "trace"
    """Trace the device's kernels, and attribute each to the op that launched it."""
    CUDA_EVENTS = "cuda_events"
    """Put a pair of CUDA events around each op. The tables then have no rows for kernels."""


Activity = ProfilerActivity | str
DEVICES = tuple(activity for activity in ProfilerActivity if activity is not ProfilerActivity.CPU)


def as_activity(value: object) -> Activity:
    """Convert our enum, torch's enum or a device's name to our enum. Other strings name a plug-in's activity."""
    if isinstance(value, str):
        return next((known for known in ProfilerActivity if known.value == value.lower()), value)
    for known in ProfilerActivity:
        if known == value:
            return known
    raise TypeError(f"An activity must be a ProfilerActivity or a string, not {value!r}.")


def as_activities(values: Iterable[object]) -> frozenset[Activity]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"activities must be a list, such as [{values!r}].")
    entries = (value if isinstance(value, Mapping) else [value] for value in values)
    return frozenset(as_activity(value) for entry in entries for value in entry)


class ActivitySet(set[Activity]):
    """A set in which `in` and `==` also work with torch's members, whose hashes differ from ours."""

    def __contains__(self, wanted: object) -> bool:
        return any(own == wanted for own in self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, set | frozenset):
            return False
        return len(self) == len(other) and all(activity in self for activity in other)

    def __ne__(self, other: object) -> bool:
        return not self == other


@public
@dataclass(frozen=True, kw_only=True)
class ProfilerConfig:
    """The validated options of one recording. The fields mean the same as the keywords of `profile`."""

    activities: frozenset[Activity] = frozenset({ProfilerActivity.CPU})
    state: ProfilerState = ProfilerState.TRACE
    record_shapes: bool = False
    profile_memory: bool = False
    with_stack: bool = False
    with_flops: bool = False
    with_lines: bool = False
    all_threads: bool = False
    max_events: int = DEFAULT_MAX_EVENTS
    experimental_config: object = None
    """torch's own `_ExperimentalConfig`, which only its collector understands."""
    device_buffer_mb: int = DEFAULT_DEVICE_BUFFER_MB
    opaque_files: tuple[str, ...] = ()
    """Endings of file names. In these Python files, the native recorder records only the outermost call."""
    device_categories: frozenset[str] | None = None
    """The categories of device events to keep, or None to keep all."""
    notices_other_threads: bool = False
    """Whether the native recorder reports that threads which it does not record have run ops."""

    def __post_init__(self) -> None:
        def set_field(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        set_field("activities", as_activities(self.activities))
        set_field("state", ProfilerState(self.state))
        set_field("record_shapes", self.record_shapes or self.with_flops)
        for flag in (
            "record_shapes",
            "profile_memory",
            "with_stack",
            "with_flops",
            "with_lines",
            "all_threads",
        ):
            set_field(flag, bool(getattr(self, flag)))
        if not self.activities:
            raise ValueError("activities is empty, so there is nothing to record.")
        if all(isinstance(activity, str) for activity in self.activities):  # plug-ins' events refer to ops
            set_field("activities", self.activities | {ProfilerActivity.CPU})
        limits = {"max_events": LARGEST_MAX_EVENTS, "device_buffer_mb": LARGEST_DEVICE_BUFFER_MB}
        for name, largest in limits.items():
            value = getattr(self, name)
            if not isinstance(value, int) or not 0 < value <= largest:
                raise ValueError(f"{name} must be an integer from 1 to {largest}, not {value!r}.")
        if self.state is ProfilerState.CUDA_EVENTS and ProfilerActivity.CPU not in self.activities:
            raise ValueError("ProfilerState.CUDA_EVENTS times ops, so it needs ProfilerActivity.CPU too.")

    @property
    def files_without_lines(self) -> tuple[str, ...]:
        """Endings of the names of the files whose callees get no lines. A program may train while it is imported."""
        return tuple(name for name in self.opaque_files if "importlib" not in name)

    @property
    def devices(self) -> list[ProfilerActivity]:
        """The types of device among the activities."""
        return [device for device in DEVICES if device in self.activities]

    @property
    def device(self) -> ProfilerActivity | None:
        """The first of `devices`, or None if no device is recorded."""
        return next(iter(self.devices), None)

"""What happened during a recording besides the ops. torch's own traces have none of this."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple


class Pause(NamedTuple):
    """A period in which the program was paused."""

    start_ns: int
    end_ns: int


class Compilation(NamedTuple):
    """A compilation by torch.compile, during the recording or before it."""

    id: str
    """The id in the region's name: the frame's number, a slash, and the number of earlier compilations."""
    function: str
    start_ns: int
    end_ns: int
    recompile_reason: str = ""
    break_reason: str = ""
    break_place: str = ""
    is_abandoned: bool = False
    """Whether Dynamo gave up at the graph break, as it does in a loop, so that the function runs uncompiled."""

    @property
    def is_repeat(self) -> bool:
        return self.id.rpartition("/")[2] not in ("", "0")


class Group(NamedTuple):
    """A process group that this rank used."""

    ranks: tuple[int, ...]
    operations: int


class Origin(NamedTuple):
    """A kernel call in a file that Inductor generated, with the layers that the kernel computes."""

    file: str
    region: str
    kernel: str
    layers: tuple[tuple[str, str], ...]
    """The path of each layer inside the compiled module, and its class."""


class OptimizerCall(NamedTuple):
    """A call of `step()`, by a time inside it and a number for its optimizer."""

    time_ns: int
    optimizer: int


class Machine(NamedTuple):
    """The cores that the process could use, and torch's settings, when the recording stopped."""

    cores: int
    quota: float | None
    """How many cores' worth of time a container or a scheduler allows."""
    threads: int
    """The number of threads that work on one op."""
    interop_threads: int
    ranks: int
    """The number of the job's ranks on this machine."""
    switches: tuple[str, ...]
    """The settings that are on, such as "tf32"."""

    @property
    def usable_cores(self) -> float:
        return min(self.cores, self.quota or self.cores)

    @property
    def cores_per_rank(self) -> float:
        return self.usable_cores / self.ranks


class Loader(NamedTuple):
    """The settings of a DataLoader. `dataset` is the name of its dataset's class."""

    dataset: str
    workers: int
    is_persistent: bool
    pins_memory: bool
    batch_size: int
    prefetch_factor: int


class Totals(NamedTuple):
    """What was used between the start and the stop of a recording. None means that it is not known."""

    start_ns: int
    end_ns: int
    thread: int
    """The system's id of the thread that started the recording."""
    thread_cpu_ns: int | None
    heap_growth: int | None
    """How many more bytes malloc had handed out at the stop. This needs `profile_memory`."""


class SourceFile(NamedTuple):
    """A file of the user's own code. A report shows its lines only if their digest is still the same."""

    name: str
    """As the frames name it."""
    path: str
    """From the folder in which the program ran."""
    digest: str


@dataclass(frozen=True)
class Context:
    pauses: tuple[Pause, ...] = ()
    """The runs of Python's garbage collector."""
    compilations: tuple[Compilation, ...] = ()
    groups: tuple[Group, ...] = ()
    origins: tuple[Origin, ...] = ()
    step_ends: tuple[int, ...] = ()
    """The times of the calls of `step()` on a profiler without a schedule, which makes no step labels."""
    libraries: tuple[str, ...] = ()
    """The installed packages that occur in the frames. Each is the first part of its files' names."""
    own_pauses: tuple[Pause, ...] = ()
    """The periods in which the recorder inspected a model that it had not seen before."""
    optimizer_calls: tuple[OptimizerCall, ...] = ()
    """Labels name only an optimizer's class, so `opscope run` notes which of several optimizers steps."""
    machines: tuple[Machine, ...] = ()
    loaders: tuple[Loader, ...] = ()
    totals: tuple[Totals, ...] = ()
    versions: tuple[tuple[str, str], ...] = ()
    """The names and versions of Python, of torch, and of the well-known libraries that were imported."""
    sources: tuple[SourceFile, ...] = ()

    def __or__(self, other: "Context") -> "Context":
        def joined(name: str) -> Any:
            own = getattr(self, name)
            known = set() if name == "groups" else set(own)  # Equal groups are separate counts of operations.
            return own + tuple(item for item in getattr(other, name) if item not in known)

        return Context(**{part.name: joined(part.name) for part in fields(self)})

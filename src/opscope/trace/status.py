"""Where a job stood when it stalled, ran out of memory or ended. The monitor of `opscope run` writes this."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from opscope.trace.context import SourceFile
from opscope.trace.records import Frame


@dataclass(frozen=True, kw_only=True)
class Progress:
    steps: int = 0
    """How many steps have ended. Without an option that counts steps, each call of an optimizer is one."""
    thread: int = 0
    """The system's id of the thread that takes the steps."""
    silent_ns: int = 0
    """The time since the last step. Without steps, it is the time since the last collective, or else op."""
    usual_ns: int = 0
    longest_ns: int = 0
    """The longest step that has ended, without the first two."""
    limit_ns: int = 0
    """After this silence, the job counts as stalled. It is 0 if stalls are not watched."""
    is_limit_chosen: bool = False
    cpu_ns: int = 0
    """How long the thread has computed during the silence."""
    without_ops_ns: int | None = None
    """The time since the thread last began an op, or None if ops were not being recorded."""


class Thread(NamedTuple):
    """A thread of the process, or the main thread of a DataLoader's worker."""

    process: int
    id: int
    line: int
    op: str


class Collective(NamedTuple):
    name: str
    bytes: int
    line: int
    step: int


class GroupLog(NamedTuple):
    """The collectives that this rank has entered in one process group."""

    name: str
    ranks: tuple[int, ...]
    entered: int
    last: tuple[Collective, ...]


class Holding(NamedTuple):
    """The live blocks that one stack has allocated."""

    line: int
    bytes: int
    blocks: int
    earlier_bytes: int = 0
    """The part that is left from steps which are long over. The first step does not count."""
    newest: int = 0
    """How many blocks the process had allocated up to the newest of these."""


class Level(NamedTuple):
    """The memory at the end of a step."""

    step: int
    tensors: int
    resident: int


@dataclass(frozen=True, kw_only=True)
class Shortage:
    """What one device's memory held at one moment."""

    device: str
    kind: Literal["failure", "near_limit", "peak"]
    """An allocation failed, or the resident memory came near its limit, or a snapshot reached its peak."""
    request: int = 0
    """The size of the allocation, or 0 if it is not known."""
    line: int = -1
    used: int = 0
    """The resident memory, or what a device's allocator has reserved."""
    unused: int = 0
    """The part of `used` that the allocator holds free."""
    limit: int = 0
    time_ns: int = 0
    steps: int = 0
    step_so_far_ns: int = 0
    holdings: tuple[Holding, ...] = ()
    levels: tuple[Level, ...] = ()


class Module(NamedTuple):
    address: int
    path: str
    cls_name: str


class Keeper(NamedTuple):
    """A variable of the program that collects tensors, and the lines that add to it."""

    name: str
    places: tuple[str, ...]
    bytes: int
    has_graph: bool


@dataclass(frozen=True, kw_only=True)
class Ending:
    kind: Literal["success", "exit", "error", "signal", "crash"]
    signal: int = 0
    thread: int = 0
    """The thread that crashed."""
    error: str = ""
    """The class of the exception. Its message is not kept, because it may hold the program's data."""
    stack: tuple[str, ...] = ()
    """Where the exception was raised, outermost first."""
    libraries: tuple[str, ...] = ()
    """The installed packages in `stack`."""
    is_from_peer: bool = False
    """Whether the error says that another rank did not answer."""
    is_out_of_memory: bool = False
    has_lost_a_worker: bool = False
    """Whether the kernel killed a DataLoader's worker for lack of memory."""
    is_in_a_worker: bool = False
    """Whether an allocation failed in a DataLoader's worker. `stack` then ends with the worker's calls."""


@dataclass(frozen=True, kw_only=True)
class Status:
    """Each `line` in the members is a position in `lines`, or -1."""

    time_ns: int = 0
    pid: int = 0
    host: str = ""
    rank: int | None = None
    world_size: int | None = None
    lines: tuple[Frame, ...] = ()
    """A tree of stacks. The `owner` of a module's call is its address."""
    libraries: tuple[str, ...] = ()
    progress: Progress = Progress()
    threads: tuple[Thread, ...] = ()
    groups: tuple[GroupLog, ...] = ()
    shortage: Shortage | None = None
    modules: tuple[Module, ...] = ()
    has_optimizer: bool = False
    keepers: tuple[Keeper, ...] = ()
    sources: tuple[SourceFile, ...] = ()
    ending: Ending | None = None
    """None if the job was still running, or was killed without notice."""

    def is_consistent(self) -> bool:
        """Whether each line exists, and no stack is a circle."""
        lines = [thread.line for thread in self.threads]
        lines += (collective.line for group in self.groups for collective in group.last)
        if self.shortage is not None:
            lines += [self.shortage.line, *(holding.line for holding in self.shortage.holdings)]
        is_a_tree = all(-1 <= line.parent < position for position, line in enumerate(self.lines))
        return is_a_tree and all(-1 <= line < len(self.lines) for line in lines)

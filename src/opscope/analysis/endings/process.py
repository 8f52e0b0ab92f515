"""Reduces a status to what a process was doing, and says whether that is a stall."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from opscope.analysis.endings.places import UNKNOWN_LINE, Places
from opscope.trace.status import Ending, Progress, Status
from opscope.trace.tables import NONE

_SECOND_NS = 10**9
_SHORTEST_STALL_AT_A_SIGNAL_NS = 3 * _SECOND_NS // 2
_USUAL_STEPS_PER_STALL_AT_A_SIGNAL = 10
_MOST_CPU_WHILE_BLOCKED = 0.2
_LONGEST_GAP_BETWEEN_OPS_NS = 2 * _SECOND_NS
_IDLE_WORKER = re.compile(r"_utils/worker\.py\(\d+\): _worker_loop\n(.*/)?multiprocessing/queues\.py")
_TORCH_NAMES = {"allreduce": "all_reduce", "allgather": "all_gather", "alltoall": "all_to_all"}


class Doing(Enum):
    WAITING_FOR_DATA = auto()
    WAITING_FOR_PEERS = auto()
    COMPILING = auto()
    IMPORTING = auto()
    WAITING_FOR_REQUESTS = auto()
    WAITING_FOR_CHILDREN = auto()
    OTHER = auto()


_MARKERS = {
    Doing.COMPILING: re.compile(r"torch/_dynamo/convert_frame\.py.*: _compile$", re.M),
    Doing.WAITING_FOR_DATA: re.compile(r"torch/utils/data/dataloader\.py\(\d+\): _(try_)?get_data"),
    Doing.WAITING_FOR_PEERS: re.compile(r"torch/distributed/(distributed_c10d|rendezvous)\.py.*\Z"),
    Doing.WAITING_FOR_CHILDREN: re.compile(
        r"multiprocessing/.*: join$|subprocess\.py.*: (wait|communicate)$", re.M
    ),
    Doing.WAITING_FOR_REQUESTS: re.compile(
        r": (serve_forever|accept|interaction)$|: _run_once\n.*: select\Z", re.M
    ),
}


class Entered(NamedTuple):
    """A collective that a rank has entered."""

    name: str
    bytes: int
    place: str
    step: int


class Group(NamedTuple):
    ranks: tuple[int, ...]
    entered: int
    last: tuple[Entered, ...]

    def collective(self, number: int) -> Entered | None:
        """Return the collective with this number, if it is still known. The first has the number 1."""
        back = self.entered - number
        return self.last[-1 - back] if 0 <= back < len(self.last) else None


class Worker(NamedTuple):
    pid: int
    place: str


@dataclass(frozen=True)
class Process:
    rank: int | None
    world_size: int | None
    time_ns: int
    progress: Progress
    ending: Ending | None
    place: str
    """Where it failed, or else where the thread is that takes the steps."""
    op: str
    doing: Doing
    busy_workers: tuple[Worker, ...]
    groups: dict[str, Group]

    @property
    def is_blocked(self) -> bool:
        return self.progress.cpu_ns < _MOST_CPU_WHILE_BLOCKED * self.progress.silent_ns

    @property
    def is_silent(self) -> bool:
        """Whether it has not got on for much longer than usual."""
        progress = self.progress
        if not progress.limit_ns or (self.ending and self.ending.kind in ("success", "exit")):
            return False
        if progress.silent_ns >= progress.limit_ns:
            return True
        # Who ends a job by a signal may have noticed the stall first.
        is_ended_by_signal = self.ending is not None and self.ending.kind == "signal"
        shortest = max(_SHORTEST_STALL_AT_A_SIGNAL_NS, _USUAL_STEPS_PER_STALL_AT_A_SIGNAL * progress.usual_ns)
        has_default_limit = progress.steps > 0 and not progress.is_limit_chosen
        return is_ended_by_signal and has_default_limit and self.is_blocked and progress.silent_ns >= shortest

    @property
    def is_working(self) -> bool:
        """Whether it still runs ops or compiles, as in an evaluation."""
        if self.doing in (Doing.COMPILING, Doing.IMPORTING):
            return True
        if (without_ops := self.progress.without_ops_ns) is None:
            return self.doing is Doing.OTHER and not self.is_blocked
        return without_ops < min(_LONGEST_GAP_BETWEEN_OPS_NS, self.progress.silent_ns // 2)

    @property
    def is_like_an_earlier_pause(self) -> bool:
        progress = self.progress
        return not progress.is_limit_chosen and progress.silent_ns < 1.2 * progress.longest_ns

    @property
    def has_failed(self) -> bool:
        """Whether it ended with an error of its own."""
        ending = self.ending
        return ending is not None and ending.kind in ("exit", "error", "crash") and not ending.is_from_peer

    @property
    def has_lost_a_peer(self) -> bool:
        return self.ending is not None and self.ending.is_from_peer

    @property
    def is_stuck(self) -> bool:
        return self.is_silent and not self.is_working and not self.has_failed


def _usual_name(op: str) -> str:
    """Return `all_reduce` for `c10d::allreduce_`."""
    name = op.removeprefix("c10d::").strip("_").removesuffix("_base")
    return re.sub("|".join(_TORCH_NAMES), lambda match: _TORCH_NAMES[match[0]], name)


def process_of(status: Status) -> Process:
    places = Places(status)
    ending = status.ending
    threads = {thread.id: thread for thread in status.threads if thread.line != NONE}
    thread = threads.get(ending.thread if ending else 0) or threads.get(status.progress.thread)
    thread = thread or threads.get(status.pid)
    line = places.of_error if places.of_error != NONE or thread is None else thread.line
    stack = "\n".join(places.stack(line))
    place = places.name(line)
    workers = [
        Worker(worker.process, places.name(worker.line))
        for worker in threads.values()
        if worker.process != status.pid and not _IDLE_WORKER.search("\n".join(places.stack(worker.line)))
    ]

    def place_of(collective_line: int) -> str:
        """A device's backward pass runs on a thread without Python."""
        return place if collective_line == NONE else places.name(collective_line)

    marked = (doing for doing, marker in _MARKERS.items() if marker.search(stack))
    groups = {}
    for group in status.groups:
        last = (
            Entered(_usual_name(call.name), call.bytes, place_of(call.line), call.step) for call in group.last
        )
        groups[group.name] = Group(group.ranks, group.entered, tuple(last))
    return Process(
        rank=status.rank,
        world_size=status.world_size,
        time_ns=status.time_ns,
        progress=status.progress,
        ending=ending,
        place=place if stack else UNKNOWN_LINE,
        op=thread.op if thread and places.of_error == NONE else "",
        doing=Doing.IMPORTING if places.functions.is_importing[line] else next(marked, Doing.OTHER),
        busy_workers=tuple(workers),
        groups=groups,
    )

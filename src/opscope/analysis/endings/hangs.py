"""Finds the process that a stalled job waits for."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from opscope.analysis.endings.places import UNKNOWN_LINE
from opscope.analysis.endings.process import Doing, Entered, Group, Process
from opscope.analysis.endings.wording import activity, how_it_ended, ranks_in_words, sentence, silence
from opscope.units import format_memory, format_time

_NEED_EQUAL_SIZES = ("all_reduce", "broadcast", "reduce")
_LONGEST_RENEWAL_NS = 60 * 10**9
"""A stalled process writes its status more often than this, even if the machines' clocks differ a little."""
_SURELY_NO_PAUSE_NS = 600 * 10**9
_SAME_ORDER = (
    "All ranks of a group must call the same collectives, in the same order and with the same sizes. Look for a "
    "condition or an exception that differs between ranks."
)
_FIND_WHY_IT_DIED = (
    "Read that rank's own output, and its machine's kernel log (dmesg) for a kill for lack of memory."
)


class Hang(NamedTuple):
    rank: int | None
    """The rank that is to blame."""
    where: str
    detail: str
    advice: str
    may_end: bool = False
    """Whether a long pause would look the same."""


class _Missed(NamedTuple):
    """The first collective of a group that a rank has not entered, although others have."""

    name: str
    waiting: list[int]
    place: str | None


def _on_its_own(process: Process) -> Hang:
    """Say why one process does not get on."""
    if process.doing is Doing.WAITING_FOR_DATA and process.busy_workers:
        [(place, count)] = Counter(worker.place for worker in process.busy_workers).most_common(1)
        pid = next(worker.pid for worker in process.busy_workers if worker.place == place)
        others = f", and so were {count - 1} more" if count > 1 else ""
        return Hang(
            process.rank,
            place,
            f"It waited for a batch at {process.place}. The DataLoader's worker {pid} was stuck at this line{others}.",
            "Find what the worker waits for. A lock, a connection or a thread pool that was made before the fork can "
            "block it: make it in the worker, or pass multiprocessing_context='spawn'. To get an error in place of a "
            "hang, pass timeout to the DataLoader.",
        )
    if process.is_working:
        advice = "If this is long work, such as an evaluation, the job may go on. If not, look for an endless loop."
    elif process.is_blocked:
        advice = "Find what this line waits for, and give it a timeout."
    elif process.op:
        advice = "Check the size of this op's inputs. If it waits for a device, look at the work before it."
    else:
        advice = "Look for an endless loop at this line."
    return Hang(process.rank, process.place, activity(process), advice, may_end=True)


def is_a_hang(process: Process) -> bool:
    """Whether a process hangs, if no other one is to blame. A job without steps may only be idle."""
    if not process.is_silent or process.has_failed or process.is_like_an_earlier_pause:
        return False
    progress = process.progress
    is_idle = process.doing is Doing.WAITING_FOR_REQUESTS
    if progress.steps:
        return progress.is_limit_chosen or not (process.is_working or is_idle)
    if process.doing is Doing.OTHER:
        return progress.is_limit_chosen and not process.is_working
    return process.doing in (Doing.WAITING_FOR_DATA, Doing.WAITING_FOR_PEERS)


class _Job:
    """Compares the ranks. Each finder returns a hang or None, and the first that finds one is right."""

    def __init__(self, ranks: dict[int, Process], has_all_files: bool) -> None:
        self._ranks = ranks
        self._waiting = [
            rank for rank, process in ranks.items() if process.is_stuck or process.has_lost_a_peer
        ]
        world_size = max(process.world_size or 0 for process in ranks.values())
        self._absent = [rank for rank in range(world_size) if rank not in ranks]
        self._has_all_files = has_all_files
        self._groups: dict[str, dict[int, Group]] = defaultdict(dict)
        for rank, process in ranks.items():
            for name, group in process.groups.items():
                self._groups[name][rank] = group
        self._missed: dict[int, _Missed] = {}
        self._size_of_missed: dict[int, int] = {}
        self._ahead: set[int] = set()
        for members in self._groups.values():
            self._compare_counts(members)

    def _name(self, members: dict[int, Group], number: int, entered: Entered | None) -> str:
        ranks = next(iter(members.values())).ranks
        is_everyone = len(ranks) == len(self._ranks) + len(self._absent)
        of_group = "" if is_everyone else f" of the group of {ranks_in_words(ranks or members)}"
        return f"{entered.name if entered else 'collective'} {number}{of_group}"

    def _compare_counts(self, members: dict[int, Group]) -> None:
        by_count: dict[int, _Missed | None] = {}
        for rank, group in members.items():
            if group.entered not in by_count:
                number = group.entered + 1
                ahead = [
                    other for other in self._waiting if other in members and members[other].entered >= number
                ]
                self._ahead.update(ahead)
                entered = next(filter(None, (members[other].collective(number) for other in ahead)), None)
                missed = _Missed(self._name(members, number, entered), ahead, entered and entered.place)
                by_count[group.entered] = missed if ahead else None
            first = by_count[group.entered]
            # A rank that waits in a smaller group is what keeps the larger one waiting.
            if first is not None and len(group.ranks) < self._size_of_missed.get(rank, math.inf):
                self._size_of_missed[rank] = len(group.ranks)
                self._missed[rank] = first

    def find(self) -> Hang | None:
        if not self._waiting:
            return None
        finders = (self._mismatch, self._failed_rank, self._late_rank, self._absent_rank, self._ended_rank)
        hang = next(filter(None, (find() for find in finders)), None)
        return hang or self._deadlock()

    def _waits_for_peers(self, rank: int) -> bool:
        process = self._ranks[rank]
        return rank in self._ahead or process.has_lost_a_peer or process.doing is Doing.WAITING_FOR_PEERS

    def _who_waits(self, rank: int | None = None) -> str:
        waiting = [other for other in self._waiting if other != rank]
        place = None
        if rank in self._missed:
            _, waiting, place = self._missed[rank]
        if not waiting:
            return ""
        place = place or Counter(self._ranks[other].place for other in waiting).most_common(1)[0][0]
        return (
            f"{sentence(f'{ranks_in_words(waiting)} waited at {place}')} {silence(self._ranks[waiting[0]])}"
        )

    def _never_entered(self, rank: int) -> str:
        what = (
            f"never entered {self._missed[rank].name}" if rank in self._missed else "keeps the others waiting"
        )
        return f"rank {rank} {what}"

    # Mismatched collectives.

    def _differences(self, members: dict[int, Group]) -> Iterator[tuple[int, list[dict[int, Entered]]]]:
        """Yield the number of each collective on which the ranks disagree, with their calls, the majority first."""
        numbers = {group.entered - back for group in members.values() for back in range(len(group.last))}
        for number in sorted(numbers):
            sides: dict[tuple[str, int], dict[int, Entered]] = defaultdict(dict)
            for rank, group in members.items():
                if entered := group.collective(number):
                    sides[entered.name, entered.bytes if entered.name in _NEED_EQUAL_SIZES else 0][rank] = (
                        entered
                    )
            if len(sides) > 1:
                yield number, sorted(sides.values(), key=len, reverse=True)

    def _mismatch(self) -> Hang | None:
        for members in self._groups.values():
            for number, sides in self._differences(members):
                usual, odd = sides[0], sides[-1]
                rank, call = next(iter(odd.items()))
                other = next(iter(usual.values()))
                sizes = [
                    f" of {format_memory(side.bytes)}" if call.name == other.name else ""
                    for side in (call, other)
                ]
                where = f"{ranks_in_words(odd)} entered {self._name(members, number, call)}{sizes[0]} at {call.place}"
                detail = (
                    f"The collectives are mismatched: {ranks_in_words(usual)} entered {other.name}{sizes[1]} "
                )
                detail += f"there instead, at {other.place}.{self._drift(members, rank, next(iter(usual)))}"
                return Hang(rank, where, detail + self._failure_among(members), _SAME_ORDER)
        return None

    def _failure_among(self, ranks: Iterable[int]) -> str:
        """Some backends notice a mismatch, and end the process."""
        failed = next((rank for rank in ranks if self._ranks[rank].has_failed), None)
        return "" if failed is None else f" Rank {failed} {how_it_ended(self._ranks[failed])}."

    @staticmethod
    def _drift(members: dict[int, Group], rank: int, other: int) -> str:
        """A rank that skips one of many equal collectives is noticed only much later, but its steps give it away."""
        group = members[rank]
        was_in_step = False
        for number in range(group.entered - len(group.last) + 1, group.entered + 1):
            own, others = group.collective(number), members[other].collective(number)
            if own is None or others is None:
                continue
            if own.step != others.step:
                since = "since" if was_in_step else "at least since"
                return (
                    f" The ranks have been out of step {since} collective {number}: rank {rank} entered it after "
                    f"{own.step:,} steps at {own.place}, "
                    f"and rank {other} after {others.step:,} steps at {others.place}."
                )
            was_in_step = True
        return ""

    # Dead ranks.

    def _dead(self, rank: int, advice: str) -> Hang:
        process = self._ranks[rank]
        missed = f"It never entered {self._missed[rank].name}. " if rank in self._missed else ""
        return Hang(
            rank, f"rank {rank} is dead: it {how_it_ended(process)}", missed + self._who_waits(rank), advice
        )

    def _failed_rank(self) -> Hang | None:
        failed = [rank for rank, process in self._ranks.items() if process.has_failed]
        # A backend may abort a rank that has waited for too long.
        failed = [
            rank for rank in failed if not (self._ranks[rank].is_silent and self._waits_for_peers(rank))
        ]
        if not failed:
            return None
        first = min(failed, key=lambda rank: self._ranks[rank].time_ns)
        return self._dead(
            first, "Fix that rank's failure. The errors of the other ranks only follow from it."
        )

    def _absent_rank(self) -> Hang | None:
        waiting = [
            self._ranks[rank]
            for rank in self._waiting
            if self._ranks[rank].doing is not Doing.WAITING_FOR_DATA
        ]
        if not (self._absent and self._has_all_files and waiting):
            return None
        place = Counter(process.place for process in waiting).most_common(1)[0][0]
        return Hang(
            self._absent[0],
            f"{ranks_in_words(self._absent)} left no status, and so probably died or froze; the others wait at {place}",
            f"{self._last_collective(self._waiting)}{silence(waiting[0])}",
            f"{_FIND_WHY_IT_DIED} If its file is on another machine, copy it here and try again.",
        )

    def _ended_rank(self) -> Hang | None:
        ended = [
            rank for rank, process in self._ranks.items() if process.ending and rank not in self._waiting
        ]
        ended = [rank for rank in ended if not self._waits_for_peers(rank) or not self._ranks[rank].is_silent]
        ended = [
            rank for rank in ended if rank in self._missed or self._ranks[self._waiting[0]].has_lost_a_peer
        ]
        if not ended:
            return None
        return self._dead(min(ended, key=lambda rank: self._ranks[rank].time_ns), _FIND_WHY_IT_DIED)

    # Late ranks.

    def _late_rank(self) -> Hang | None:
        is_awaited = any(map(self._waits_for_peers, self._waiting))
        suspects = self._missed or (self._ranks if is_awaited and not self._absent else ())
        late = [rank for rank in suspects if not self._waits_for_peers(rank) and self._is_late(rank)]
        if not late:
            return None
        rank = late[0]
        process = self._ranks[rank]
        others = [self._ranks[other] for other in self._waiting if other not in late]
        if process.ending and process.ending.kind == "success":
            advice = (
                "Give all ranks the same number of batches, as DistributedSampler does, or use DDP's join()."
            )
            return self._dead(rank, advice)
        if (
            any(other.time_ns > process.time_ns + _LONGEST_RENEWAL_NS for other in others)
            and not process.ending
        ):
            return self._dead(rank, _FIND_WHY_IT_DIED)
        if self._is_a_usual_wait(others):
            return None
        own = _on_its_own(process)
        is_worker = own.where != process.place
        where = (
            f"{self._never_entered(rank)}; {'its DataLoader worker' if is_worker else 'it'} is at {own.where}"
        )
        also = f" {sentence(f'the same collective waits for {ranks_in_words(late[1:])}')}" if late[1:] else ""
        advice = own.advice
        if process.is_working:
            advice = "Let all ranks share this work, or raise the group's timeout. If it never ends, look for a loop."
        return Hang(rank, where, f"{own.detail} {self._who_waits(rank)}{also}", advice, may_end=True)

    def _is_late(self, rank: int) -> bool:
        process = self._ranks[rank]
        if process.ending is None or process.ending.kind == "success":
            return rank in self._missed or process.is_silent
        return process.is_silent

    def _is_a_usual_wait(self, waiting: Sequence[Process]) -> bool:
        """Whether the others have waited as long before, or a signal has come in the middle of a short wait."""
        if any(process.has_lost_a_peer for process in waiting):
            return False
        is_short = all(process.progress.silent_ns < process.progress.limit_ns for process in waiting)
        is_anyone_working = any(not process.is_blocked for process in self._ranks.values())
        return all(process.is_like_an_earlier_pause for process in waiting) or (
            is_short and is_anyone_working
        )

    # No single rank is to blame.

    def _last_collective(self, ranks: Sequence[int]) -> str:
        """Name the collective that a rank entered last at the line where it stands."""
        process = self._ranks[ranks[0]]
        for name, group in process.groups.items():
            if group.last and group.last[-1].place == process.place:
                collective = self._name(self._groups[name], group.entered, group.last[-1])
                return f"The last collective of rank {ranks[0]} was {collective}. "
        return ""

    def _deadlock(self) -> Hang | None:
        waiting = [rank for rank in self._waiting if self._waits_for_peers(rank)]
        processes = [self._ranks[rank] for rank in waiting]
        if not waiting or self._is_a_usual_wait(processes):
            return None
        first = processes[0]
        if exchanging := [rank for rank in waiting if rank in self._missed and rank not in self._ahead]:
            place = self._ranks[exchanging[0]].place
            where = f"{ranks_in_words(exchanging)} waited in a send or a receive at {place}"
            detail = f"{sentence(self._never_entered(exchanging[0]))} {self._who_waits(exchanging[0])}"
            return Hang(
                exchanging[0], where, detail, "Check that each send has its receive, and in the same order."
            )
        if crossed := [rank for rank in waiting if rank in self._missed]:
            rank = min(crossed, key=lambda rank: -len(self._missed[rank].waiting))
            where = f"{self._never_entered(rank)}; it waits for other ranks at {self._ranks[rank].place}"
            return Hang(rank, where, f"The collectives are mismatched. {self._who_waits(rank)}", _SAME_ORDER)
        if not any(process.is_stuck for process in processes) and not self._has_all_files:
            return None
        detail = f"{self._last_collective(waiting)}{silence(first)}"
        if self._absent:
            advice = (
                "To see which rank is to blame, give opscope explain the folder with the files of all ranks."
            )
        else:
            advice = "No rank is behind. Check that each send has its receive, and check the network and the devices."
        return Hang(
            first.rank, f"{ranks_in_words(waiting)} waited for other ranks at {first.place}", detail, advice
        )


def _find_hang(processes: Sequence[Process], has_all_files: bool) -> Hang | None:
    ranks = {process.rank: process for process in processes if process.rank is not None}
    if ranks and any(
        process.groups or process.doing is Doing.WAITING_FOR_PEERS for process in ranks.values()
    ):
        if hang := _Job(dict(sorted(ranks.items())), has_all_files).find():
            return hang
        processes = [process for process in ranks.values() if process.doing is not Doing.WAITING_FOR_PEERS]
        if len(processes) < len(ranks) or not all(process.is_silent for process in processes):
            return None
    for process in filter(is_a_hang, processes):
        own = _on_its_own(process)
        on_rank = "" if process.rank is None or process.world_size == 1 else f"This is rank {process.rank}. "
        return own._replace(detail=f"{on_rank}{silence(process)} {own.detail}")
    return None


def find_hang(processes: Sequence[Process], has_all_files: bool) -> Hang | None:
    """`has_all_files` says that a rank without a file has left none."""
    hang = _find_hang(processes, has_all_files)
    is_short = all(process.progress.silent_ns < _SURELY_NO_PAUSE_NS for process in processes)
    if hang is None or not hang.may_end or not is_short or any(process.ending for process in processes):
        return hang
    return hang._replace(
        detail=f"{hang.detail} If this line is slow by nature, this is only a pause, and the job may go on."
    )


def describe_ending(processes: Sequence[Process]) -> str:
    """Say how a job ended, or where it stood, if that was neither a success nor a hang."""

    def subject(process: Process) -> str:
        return "The program" if process.rank is None else f"Rank {process.rank}"

    ended = [process for process in processes if process.ending and process.ending.kind != "success"]
    if ended:
        first = min(ended, key=lambda process: (not process.has_failed, process.time_ns))
        unfinished = f" {silence(first)}" if first.progress.steps and not first.has_failed else ""
        return f"{subject(first)} {how_it_ended(first)}.{unfinished}"
    silent = [process for process in processes if process.is_silent]
    if not silent:
        unended = (process for process in processes if not process.ending and process.place != UNKNOWN_LINE)
        return next(
            (
                f"{subject(process)} {how_it_ended(process)}, and has saved no final profile."
                for process in unended
            ),
            "",
        )
    first = min(silent, key=lambda process: (process.rank is None, not process.is_working))
    reason = "The status cannot tell whether this is a hang."
    if first.is_like_an_earlier_pause:
        reason = (
            f"An earlier step took {format_time(first.progress.longest_ns / 1000)}, so this may be no hang."
        )
    return f"{subject(first)} {how_it_ended(first)}. {silence(first)} {activity(first)} {reason}"

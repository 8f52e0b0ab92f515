"""Says why memory ran out: a leak, fragmentation, or a step that is too large."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opscope.analysis.account.graphs import KEPT_GRAPH
from opscope.analysis.endings.checkpointing import Plan, best_plan
from opscope.analysis.endings.live import Live, bytes_by, live_in
from opscope.analysis.endings.places import UNKNOWN_LINE, Places
from opscope.analysis.endings.process import Process
from opscope.analysis.evidence import Breakdown, Part
from opscope.trace.records import Frame
from opscope.trace.status import Keeper, Shortage, Status
from opscope.trace.tables import NONE
from opscope.units import format_memory

_SMALLER_BATCH = "Use a smaller batch, and accumulate gradients to keep its effect."
_GROWING_LIST = "Look for a list or a cache of arrays or Python objects that only grows."
_LARGE_OBJECTS = "Look for large arrays and Python objects, such as a dataset that is loaded whole."
_WORKERS_MEMORY = (
    "Look for a cache in the dataset, since each worker has its own. Or use fewer workers, or prefetch less."
)
_LEAST_ROOM_TO_SURVIVE = 1 / 32
_SECOND_NS = 10**9
_LEAST_LEAK = 0.05
_LARGE_LEAK = 0.25
_LARGE_KEEPER = 0.1
"""This is low because a keeper's size is only an estimate, and the libraries take much memory too."""
_LEAST_PASSES = 5
_LONG_STEP = 5
"""A step that has taken this many usual ones holds other work, such as an evaluation."""
_FRAGMENTED = {"cpu": 1 / 3, "device": 1 / 10}


class OutOfMemory(NamedTuple):
    where: str
    detail: str
    advice: str
    bytes_per_step: int | None = None
    is_leak: bool = False
    breakdown: Breakdown | None = None
    """The parts of a figure that the verdict cites, if the list of live memory does not show it."""

    def growing_by(self, bytes_per_step: int, by_line: Mapping[str, int]) -> "OutOfMemory":
        breakdown = Breakdown.of_growth(by_line, bytes_per_step)
        return self._replace(bytes_per_step=bytes_per_step, breakdown=breakdown)


def has_run_out(status: Status, process: Process) -> bool:
    shortage = status.shortage
    if shortage is None or shortage.kind == "peak":
        return False
    if status.ending is not None:
        return status.ending.is_out_of_memory
    if shortage.kind == "failure":  # The status is renewed if the program goes on.
        return status.time_ns < shortage.time_ns + _SECOND_NS
    room = shortage.limit - shortage.used - shortage.request
    is_blocked_for_long = process.is_stuck and process.is_blocked
    return room < _LEAST_ROOM_TO_SURVIVE * shortage.limit and not is_blocked_for_long


def _steady_growth(steps: Sequence[int], levels: Sequence[int]) -> tuple[int, int]:
    """Return how much a level has grown in all, and in each step. Return zeros unless it grew in both halves."""
    if len(levels) < 3 or steps[-1] <= steps[0]:
        return 0, 0
    middle = len(levels) // 2
    growth = levels[-1] - levels[0]
    rates = [(levels[b] - levels[a]) / max(steps[b] - steps[a], 1) for a, b in ((0, middle), (middle, -1))]
    return (
        (growth, growth // (steps[-1] - steps[0]))
        if rates[1] > 0 and 4 * rates[1] >= rates[0] > 0
        else (0, 0)
    )


def _with_checkpoints(plan: Plan) -> Breakdown:
    parts = [
        Part("saved by checkpoints", "", plan.saved),
        Part("still needed at the new peak", "", plan.held - plan.saved),
    ]
    return Breakdown.of(f"The activations of {plan.name}, in one pass", "bytes", parts)


class _Case:
    """Each finder returns a verdict or None, and the first that finds one is right."""

    def __init__(
        self, status: Status, shortage: Shortage, process: Process, recorded: Sequence[Frame]
    ) -> None:
        self._status = status
        self._have_run = {line.name for line in (*status.lines, *recorded)}
        self._shortage = shortage
        self._places = Places(status)
        self._live = live_in(status, shortage, self._places)
        self._tensors = sum(part.holding.bytes for part in self._live)
        self._place = (
            process.place
            if shortage.line == NONE or not shortage.request
            else self._places.name(shortage.line)
        )

    def find(self) -> OutOfMemory:
        leak = self._leak_of_tensors() or self._pile()
        fragmentation = self._fragmentation()
        if not (leak or fragmentation):
            leak = self._leak_outside_torch() or self._large_keeper()
        verdict = leak or fragmentation or self._with_earlier_steps(self._too_large())
        return verdict._replace(detail=f"{self._event()} {verdict.detail}", is_leak=leak is not None)

    def _event(self) -> str:
        shortage = self._shortage
        after_steps = f" after {shortage.steps:,} steps" if shortage.steps else ""
        at_line = "" if self._place == UNKNOWN_LINE else f" at {self._place}"
        if shortage.kind == "failure":
            request = (
                f"A request for {format_memory(shortage.request)}" if shortage.request else "An allocation"
            )
            return f"{request} on {shortage.device} failed{at_line}{after_steps}."
        request = f", and asked for {format_memory(shortage.request)} more" if shortage.request else ""
        result = (
            "It then failed."
            if self._status.ending
            else "It saved nothing later, so the kernel probably killed it."
        )
        used = f"{format_memory(shortage.used)} of the {format_memory(shortage.limit)} that it can have"
        return f"The process held {used}{after_steps}{request}{at_line}. {result}"

    # Leaks.

    def _is_to_blame(self, growth: int, total: int) -> bool:
        request = self._shortage.request
        return (
            growth > 0
            and growth >= _LEAST_LEAK * total
            and growth >= min(request, _LARGE_LEAK * (total + request))
        )

    def _keeper(self, leaked: int) -> Keeper | None:
        keepers = self._status.keepers
        of_that_size = (keeper for keeper in keepers if leaked / 2 <= keeper.bytes <= 2 * leaked)
        return next(of_that_size, None) or next((keeper for keeper in keepers if keeper.has_graph), None)

    def _line_that_adds(self, keeper: Keeper, likely: str) -> tuple[str, str]:
        """Choose among the lines that add to a variable. Also return a sentence on any others that may be right."""
        if likely in keeper.places or not keeper.places:
            return likely, ""
        first, *others = [place for place in keeper.places if place in self._have_run] or keeper.places
        return first, f" It may also grow at {' and '.join(others)}." if others else ""

    def _leak(self, parts: Sequence[Live], leaked: int, detail: str) -> OutOfMemory:
        [(place, _), *_] = bytes_by(parts, lambda part: part.place)
        keeper = self._keeper(leaked)
        advice = (
            "Find what keeps these tensors alive, such as a list of outputs. Store plain numbers instead."
        )
        if keeper is None:
            if all(part.role == "activation" for part in parts[:1]):
                advice += f" {KEPT_GRAPH}"
            return OutOfMemory(place, f"{detail} Most of it is allocated at this line.", advice)
        where, doubt = self._line_that_adds(keeper, place)
        detail += f" Most of it is allocated at {place}, and `{keeper.name}` keeps it.{doubt}"
        advice = f"Do not collect tensors in `{keeper.name}`. Store plain numbers, or only the last few."
        return OutOfMemory(where, detail, KEPT_GRAPH if keeper.has_graph else advice)

    def _leak_of_tensors(self) -> OutOfMemory | None:
        levels = self._shortage.levels
        growth, per_step = _steady_growth(
            [level.step for level in levels], [level.tensors for level in levels]
        )
        if not self._live or not self._is_to_blame(growth, self._tensors):
            return None
        earlier = [
            part._replace(holding=part.holding._replace(bytes=part.holding.earlier_bytes))
            for part in self._live
        ]
        earlier.sort(key=lambda part: -part.holding.bytes)
        # A tensor that a longer one replaces in each step leaves no old blocks.
        parts = earlier if 4 * sum(part.holding.bytes for part in earlier) >= growth else self._live[:1]
        detail = f"This is a leak: tensors grew by {format_memory(per_step)} in each step."
        by_line = dict(bytes_by(parts, lambda part: part.place))
        return self._leak(parts, growth, detail).growing_by(per_step, by_line)

    def _pile(self) -> OutOfMemory | None:
        """Find a leak in a loop whose steps are not known, such as an evaluation."""
        shortage = self._shortage
        is_long_step = shortage.step_so_far_ns > _LONG_STEP * self._status.progress.usual_ns > 0
        parts = [
            part
            for part in self._live
            if part.holding.blocks >= _LEAST_PASSES and part.role in ("activation", "unknown", "input")
        ]
        piled = sum(part.holding.bytes for part in parts)
        if 2 * piled < self._tensors or not self._is_to_blame(piled, max(self._tensors, shortage.used // 2)):
            return None
        # A training step may loop by design, as a recurrent network does.
        if self._status.has_optimizer and not is_long_step and not self._keeper(piled):
            return None
        detail = f"This is a leak: each of {parts[0].holding.blocks:,} passes of a loop kept its tensors, "
        return self._leak(parts, piled, f"{detail}{format_memory(piled)} in all.")

    def _leak_outside_torch(self) -> OutOfMemory | None:
        levels = self._shortage.levels
        others = [level.resident - level.tensors for level in levels]
        growth, per_step = _steady_growth([level.step for level in levels], others)
        if growth < _LARGE_LEAK * self._shortage.used or not self._is_to_blame(growth, self._shortage.used):
            return None
        detail = f"This is a leak outside torch's tensors: it grew by {format_memory(per_step)} in each step."
        keeper = self._keeper(growth)
        if keeper is None:
            detail += " The status cannot tell which line keeps it."
            return OutOfMemory(self._place, detail, _GROWING_LIST).growing_by(
                per_step, {UNKNOWN_LINE: growth}
            )
        where, doubt = self._line_that_adds(keeper, self._place)
        detail += f" `{keeper.name}` keeps it.{doubt}"
        advice = KEPT_GRAPH if keeper.has_graph else _GROWING_LIST
        return OutOfMemory(where, detail, advice).growing_by(per_step, {where: growth})

    def _large_keeper(self) -> OutOfMemory | None:
        """Find a leak outside torch's tensors in a loop whose steps are not known, such as one with no optimizer."""
        keeper = max(self._status.keepers, key=lambda keeper: keeper.bytes, default=None)
        used = self._shortage.used
        is_host = self._shortage.device == "cpu"
        if keeper is None or not is_host or self._shortage.levels or not self._is_mostly_outside_tensors:
            return None
        if keeper.bytes < _LARGE_KEEPER * used or self._shortage.request > keeper.bytes:
            return None
        where, doubt = self._line_that_adds(keeper, self._place)
        what = "autograd's graph of each pass of a loop" if keeper.has_graph else "all that was added to it"
        size = format_memory(min(keeper.bytes, used))
        detail = f"This looks like a leak: `{keeper.name}` keeps {what}, roughly {size}."
        return OutOfMemory(where, detail + doubt, KEPT_GRAPH if keeper.has_graph else _GROWING_LIST)

    # Other cases.

    @property
    def _is_mostly_outside_tensors(self) -> bool:
        shortage = self._shortage
        return 4 * (self._tensors + shortage.request) < shortage.used - shortage.unused or not self._live

    def _fragmentation(self) -> OutOfMemory | None:
        shortage = self._shortage
        is_host = shortage.device == "cpu"
        least = _FRAGMENTED["cpu" if is_host else "device"] * shortage.used
        if shortage.unused <= max(shortage.request, least):
            return None
        detail = f"This is fragmentation: {format_memory(shortage.unused)} is free, but only in small pieces."
        advice = (
            "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or pad the batches to a few fixed sizes."
        )
        if is_host:
            advice = (
                "Set MALLOC_MMAP_THRESHOLD_=65536, so that malloc returns each large block to the system."
            )
        return OutOfMemory(self._place, detail, advice)

    def _with_earlier_steps(self, verdict: OutOfMemory) -> OutOfMemory:
        if (steps := self._shortage.steps) < _LEAST_PASSES:
            return verdict
        advice = f"The first {steps:,} steps fitted. If this line is part of a step, check whether its batch is larger."
        return verdict._replace(advice=f"{advice} {verdict.advice}")

    def _outside_tensors(self, in_use: int) -> OutOfMemory:
        shortage = self._shortage
        detail = (
            f"Only {format_memory(self._tensors)} of the {format_memory(in_use)} in use is in known tensors."
        )
        detail += " The status cannot tell what holds the rest."
        if shortage.device != "cpu":
            advice = "To see what a device holds, record until the failure, as --keep-last does."
        elif shortage.kind == "failure" and not shortage.request:
            detail += " The size of the request is not known."
            advice = f"Check first how much this line asks for. {_LARGE_OBJECTS}"
        else:
            advice = _LARGE_OBJECTS
        return OutOfMemory(self._place, detail, advice)

    def _too_large(self) -> OutOfMemory:
        shortage = self._shortage
        in_use = shortage.used - shortage.unused
        if shortage.request > max(in_use, self._tensors):
            detail = "The step is too large: this one request is larger than all the memory that was in use."
            return OutOfMemory(
                self._place,
                detail,
                "Check the shapes at this line, or work in chunks, such as smaller batches.",
            )
        if self._is_mostly_outside_tensors:
            return self._outside_tensors(in_use)
        roles = dict(bytes_by(self._live, lambda part: part.role))
        model = sum(roles.get(role, 0) for role in ("parameter", "gradient", "optimizer_state"))
        held = f"of the {format_memory(self._tensors)} in tensors"
        if model > max(roles.get("activation", 0), self._tensors / 2):
            detail = (
                f"The step is too large for any batch: the model's state takes {format_memory(model)} {held}."
            )
            advice = "Shard the model, as FSDP does, or use 16-bit weights or an optimizer with less state."
            return OutOfMemory(self._place, detail, advice)
        [(line, size), *_] = bytes_by(self._live, lambda part: part.place)
        detail = f"The step is too large: {line} allocated {format_memory(size)} {held}."
        running = {
            self._places.lines[frame].owner for frame in self._places.functions.path(shortage.line)
        } - {NONE}
        plan = best_plan(self._live, self._status.modules, running)
        if plan is None:
            return OutOfMemory(self._place, detail, _SMALLER_BATCH)
        if self._status.modules and not self._status.has_optimizer:
            advice = "If no backward pass follows, use torch.no_grad(). Otherwise checkpoint them"
        else:
            advice = "Checkpoint them"
        whole = f", if the {plan.not_run} that had not finished are like the others" if plan.not_run else ""
        detail += f" The largest activations are those of {plan.name}: {format_memory(plan.held)} in one pass{whole}."
        advice += f", which should lower the peak by about {format_memory(plan.saved)}."
        advice += f" {plan.how} Or use a smaller batch."
        return OutOfMemory(self._place, detail, advice, breakdown=_with_checkpoints(plan))


def find_out_of_memory(status: Status, process: Process, recorded: Sequence[Frame]) -> OutOfMemory | None:
    """`recorded` has the lines that the profile saw."""
    if status.shortage is None or not has_run_out(status, process):
        return None
    if status.ending and status.ending.is_in_a_worker:
        return OutOfMemory(
            process.place,
            "An allocation failed in a worker of the DataLoader. The status has only the main process's memory.",
            f"Check first how much this line asks for. {_WORKERS_MEMORY}",
        )
    if status.ending and status.ending.has_lost_a_worker:
        return OutOfMemory(
            process.place,
            "The kernel killed a worker of the DataLoader for lack of memory. The status cannot tell what it held.",
            _WORKERS_MEMORY,
        )
    return _Case(status, status.shortage, process, recorded).find()

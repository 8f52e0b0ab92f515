"""Describes in words where a run's time goes: its steps, its other work, its phases and its use of cores."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from opscope.analysis.account.account import PHASES
from opscope.analysis.account.idle import NOT_RECORDED
from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.segments import State
from opscope.analysis.account.steps import INCOMPLETE, SLOW, Steps
from opscope.analysis.account.throughput import throughput
from opscope.analysis.account.vocabulary import Meaning, kernel_class
from opscope.analysis.causes.case import Case
from opscope.trace.tables import NONE
from opscope.units import format_memory, format_rate, format_time

_MOST_NAMED = 3
_LEAST_SHARE_SHOWN = 0.005
_STATE_NAMES = {
    State.OP: "ops",
    State.PYTHON: "Python",
    State.WAITING: "waiting",
    State.NOT_RECORDED: "not recorded",
}


def _mostly(steps: Steps, moments: Intervals) -> str:
    """Return the phase that has most of the moments, and their top line if that is known."""
    account = steps.account
    if 2 * (moments & account.importing).total > moments.total:
        what = "imports"
    else:
        parts = _parts(steps, moments)
        what = max(parts, key=parts.__getitem__)
    line = account.top_line(moments)
    return f"mostly {what}" + (f", at {line}" if line else "")


def _parts(steps: Steps, moments: Intervals) -> dict[str, int]:
    """Split moments by phase. Those in no phase are split by their state."""
    account = steps.account
    parts = {phase: (account.phases[phase] & moments).total for phase in PHASES if phase != "python"}
    other = account.phases["python"] & moments
    names = _STATE_NAMES | {
        State.OP: "other ops",
        State.PYTHON: "other Python",
        State.WAITING: "other waiting",
    }
    return parts | {name: (account.states[state] & other).total for state, name in names.items()}


def _time_of(steps: Steps, positions: list[int]) -> Intervals:
    return Intervals.covering(steps.start[positions], steps.end[positions])


def _describe_step(steps: Steps, position: int) -> str:
    name = f"step {steps.numbers[position]}"
    if steps.kinds[position] == INCOMPLETE:
        return f"{name} ({INCOMPLETE})"
    length = format_time(steps.wall[position] / 1000)
    return f"{name} ({steps.kinds[position]}, {length}, {_mostly(steps, _time_of(steps, [position]))})"


def describe_steps(steps: Steps) -> str:
    on_host = float(np.median(steps.wall[steps.counted]))
    start, end = steps.on_device
    on_device = float(np.median((end - start)[steps.counted]))
    median = format_time(on_host / 1000)
    if len(steps.timetable.device_work) and abs(on_device - on_host) > on_host / 10:
        median += f" on the host and {format_time(on_device / 1000)} on the device"
    if len(steps) == 1:
        return "\n".join(
            [f"There is one step, of {median}. It is {steps.definition}.", *_describe_earlier_work(steps)]
        )
    text = f"{len(steps.counted):,} of {len(steps):,} steps are counted, with a median of {median}."
    lines = [f"{text} A step is {steps.definition}."]
    if slow := np.flatnonzero(steps.kinds == SLOW).tolist():
        share = steps.wall[slow].sum() / max(steps.wall[steps.counted].sum(), 1)
        mostly = _mostly(steps, _time_of(steps, slow))
        lines.append(
            f"Among them are {len(slow):,} slow steps, which take {share:.0%} of their time ({mostly})."
        )
    if uncounted := np.setdiff1d(np.arange(len(steps)), steps.counted).tolist():
        longest = sorted(uncounted, key=lambda step: -steps.wall[step])[:_MOST_NAMED]
        named = ", ".join(_describe_step(steps, step) for step in sorted(longest))
        more = f" and {len(uncounted) - _MOST_NAMED:,} more" if len(uncounted) > _MOST_NAMED else ""
        share = steps.wall[uncounted].sum() / max(steps.wall.sum(), 1)
        lines.append(f"Not counted: {named}{more}, {share:.0%} of the time.")
    return "\n".join([*lines, *_describe_earlier_work(steps), *_describe_other_work(steps)])


def _describe_earlier_work(steps: Steps) -> Iterator[str]:
    if (length := steps.end_of_earlier_work - steps.start[0]) > 0:
        yield (
            f"The first {format_time(length / 1000)} are left out. In that time the device starts nothing that was "
            "launched, so it is probably running work from before the recording."
        )


def _describe_other_work(steps: Steps) -> Iterator[str]:
    """Point out long work before or after the steps, such as an encoder's pass or an evaluation after training."""
    timetable = steps.timetable
    info = timetable.trace.info
    origin = info.start_ns - info.cut_ns  # The option counts from the start of the file.
    noticeable_ns = steps.wall[steps.counted].sum() / 5
    first, last = (
        f"{(time - origin) / 1e9:.3f}" if info.cut_ns else "" for time in (info.start_ns, info.end_ns)
    )
    before = Intervals.of([(info.start_ns, steps.start[0])]) & timetable.whole
    # Without stacks, only ops tell the program's work from its imports.
    work = before - steps.account.importing if steps.account.stacks.are_sampled else before & steps.work
    if work.total >= noticeable_ns and (steps.are_guessed or steps.account.stacks.are_sampled):
        option = f"--time {first}:{(steps.start[0] - origin) / 1e9:.3f}"
        length = f"{format_time(work.total / 1000)} ({_mostly(steps, work)})"
        yield f"Before the first step, the program works for {length}. Use {option} to see that part."
    end = (
        timetable.trace.info.end_ns
        if steps.account.stacks.are_sampled
        else timetable.in_torch.end.max(initial=0)
    )
    after = Intervals.of([(steps.on_device[1][-1], end)]) & timetable.whole
    functions = steps.account.functions
    if (
        steps.account.stacks.are_sampled and functions.is_users.any()
    ):  # The rest is Python's work at the exit.
        after &= steps.account.at_frames(functions.users != NONE)
    if after.total >= noticeable_ns:
        option = f"--time {(steps.end[-1] - origin) / 1e9:.3f}:{last}"
        length = f"{format_time(after.total / 1000)} ({_mostly(steps, after)})"
        yield f"After the last step, the program runs for {length}. Use {option} to see that part."


def _shares(parts: dict[str, int], total: int) -> str:
    largest = sorted(parts.items(), key=lambda part: -part[1])
    return ", ".join(
        f"{name} {time / total:.0%}" for name, time in largest if time >= _LEAST_SHARE_SHOWN * total
    )


def describe_run(case: Case) -> str:
    steps = case.steps
    run = steps.run
    if not run.total:
        return ""
    states = {name: (steps.account.states[state] & run).total for state, name in _STATE_NAMES.items()}
    on_the_host = ". On the host" if case.uses_device else ""
    extent = (
        "After its start-up, the run"
        if len(steps) > 1 or steps.has_stages
        else "Without its imports, the run"
    )
    lines = [
        f"{extent} takes {format_time(run.total / 1000)}{on_the_host}: {_shares(states, run.total)}.",
        f"By phase: {_shares(_parts(steps, run), run.total)}.",
        " ".join(_describe_usage(case)),
    ]
    return "\n".join(filter(None, lines))


def _describe_usage(case: Case) -> Iterator[str]:
    steps = case.steps
    if reached := throughput(steps):
        of_peak = (
            f", {reached.share_of_peak:.0%} of the device's 16-bit peak" if reached.share_of_peak else ""
        )
        about = "" if case.trace.info.record_shapes else "about "
        rate = reached.flops_per_second
        in_words = format_rate(rate) if rate >= 1e9 else f"{rate / 1e6:.3g} M"
        yield f"It reaches {about}{in_words}FLOP/s{of_peak}."
    if steps.usage.is_known and case.machine is not None:
        busy = steps.usage.during("cpu_ns", steps.run) / steps.run.total
        memory = format_memory(steps.usage.peak_resident_bytes(steps.timetable.whole))
        subject = (
            "Without its workers, it" if steps.account.stacks.sampled_threads(are_workers=True) else "It"
        )
        yield f"{subject} keeps {busy:.1f} of {case.machine.usable_cores:g} cores busy, and holds up to {memory}."


def describe_device(case: Case) -> str:
    """Say what the device does in the counted steps, and why it is idle."""
    timetable = case.timetable
    total = case.time.total
    if not total or not (case.uses_device or len(timetable.rows(Meaning.COLLECTIVE_KERNEL))):
        return ""
    computing = timetable.time_in(Meaning.KERNEL) & case.time
    communicating = timetable.exposed_communication & case.time
    busy = (timetable.busy & case.time).total
    work = {
        "compute": computing.total,
        "only communication": communicating.total,
        "only copies": busy - computing.total - communicating.total,
    }
    idle = {
        cause.replace(NOT_RECORDED, "not recorded"): moments.total for cause, moments in case.idle.items()
    }
    text = f"{'/'.join(timetable.devices)} is busy for {busy / total:.0%} of the counted time"
    text += f" ({shares})." if (shares := _shares(work, total)) else "."
    if shares := _shares(idle, total):
        subject = (
            "It is idle, or its work is not recorded,"
            if case.idle[NOT_RECORDED].total >= _LEAST_SHARE_SHOWN * total
            else "It is idle"
        )
        text += f" {subject} for {1 - busy / total:.0%} ({shares})."
    if 2 * computing.total >= total:
        text += f" {_largest_kernels(case)}"
    return text


def _largest_kernels(case: Case) -> str:
    timetable = case.timetable
    kernels = timetable.rows(Meaning.KERNEL)
    lengths = case.time.between(timetable.spans.start[kernels], timetable.spans.end[kernels])
    by_signature = np.bincount(timetable.spans.signature[kernels], lengths)
    by_class: dict[str, int] = defaultdict(int)
    for number in np.flatnonzero(by_signature).tolist():
        by_class[kernel_class(timetable.trace.signatures[number])] += int(by_signature[number])
    largest = dict(sorted(by_class.items(), key=lambda part: -part[1])[:_MOST_NAMED])
    return f"Of the kernels' time, the largest parts are {_shares(largest, int(lengths.sum()))}."

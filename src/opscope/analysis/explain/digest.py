"""Tests each cause on one profile, and reduces the profile to a digest that is small enough to keep."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.latency import Latency, latency_rows
from opscope.analysis.account.lines import Line, line_rows
from opscope.analysis.account.segments import State
from opscope.analysis.account.steps import Steps
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.allocations.leaks import LEAST_STEPS
from opscope.analysis.causes import CAUSES
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Diagnosis, Found
from opscope.analysis.causes.finding import Finding
from opscope.analysis.endings.post_mortem import PostMortem, post_mortem_of
from opscope.analysis.evidence import Evidence
from opscope.analysis.explain.breakdowns import evidence_of
from opscope.analysis.explain.summary import describe_device, describe_run, describe_steps
from opscope.analysis.ranks.waits import Waits, waits_of
from opscope.trace.context import Context
from opscope.trace.processes import by_process
from opscope.trace.trace import Trace
from opscope.units import format_memory

MUCH = 0.1
_LINES_KEPT = 50
_LEAST_USE = 0.05
"""A device that works less than this share of the busiest one is not part of the job."""


@dataclass
class Digest:
    """What `explain` needs of one process, or of one of its devices."""

    rank: int | None
    device: str = ""
    """The name of the device, if the file has several."""
    standing: tuple[bool, bool] = (False, False)
    """A DataLoader's worker, or a helper process without steps, stands below the processes of the job."""
    findings: list[Found] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    steps: str = ""
    run: str = ""
    device_use: str = ""
    lines: list[Line] = field(default_factory=list)
    stages: list[Latency] = field(default_factory=list)
    waits: Waits | None = None
    post_mortem: PostMortem | None = None


def _claim(case: Case, cause: str, diagnosis: Diagnosis) -> Finding:
    cost = diagnosis.cost
    if isinstance(cost, Intervals):
        share = case.share(cost)
        case.claim(cost)
    else:
        share = cost / max(case.time.total, 1)
    saved_ns = diagnosis.saved_ns
    run_ns = max(case.steps.run.total, case.time.total, 1)
    saving = None if saved_ns is None else min(float(saved_ns) / run_ns, 1)
    return Finding(
        cause,
        float(share),
        diagnosis.where,
        diagnosis.advice,
        diagnosis.detail,
        diagnosis.bytes_per_step,
        saving,
    )


def _diagnoses(case: Case) -> list[tuple[Finding, Diagnosis]]:
    causes = [cause for cause in CAUSES if not (cause.needs_steps and case.lacks_steps)]
    findings = {}
    for cause in causes:
        if diagnosis := cause.find(case):
            findings[cause.name] = (_claim(case, cause.name, diagnosis), diagnosis)
    for cause in causes:
        if cause.name not in findings and (diagnosis := cause.find_in_the_rest(case)):
            findings[cause.name] = (_claim(case, cause.name, diagnosis), diagnosis)
    return list(findings.values())


def findings_of(case: Case) -> list[Finding]:
    return [finding for finding, _ in _diagnoses(case)]


def _hints(case: Case) -> Iterator[str]:
    steps = case.steps
    info = case.trace.info
    made = case.trace.allocations
    if made.failed.any() and not (info.status and info.status.shortage):
        yield f"Memory ran out: a request for {format_memory(int(made.bytes[made.failed][-1]))} failed."
    if case.lacks_steps:
        yield "To separate the steps from the start-up, put a record_function around each step, or use --step-on."
    if len(steps.timetable.device_work) and not steps.timetable.trace.tree.is_torch_range.any():
        yield "The profile has no events of the host, so it cannot say why a device is idle. Record the CPU too."
        return
    if not case.account.stacks.are_known:
        yield "To see your lines, record with opscope run, with_lines=True or with_stack=True."
        if (share := case.share(case.account.states[State.NOT_RECORDED])) >= MUCH and not case.uses_device:
            yield f"Without lines, the profile cannot say what happens in {share:.0%} of the time, between the ops."
        if steps.are_guessed:
            yield "Without stacks, the layers of a model can be mistaken for steps."
    if not info.profile_memory and (case.uses_device or not steps.usage.is_known):
        yield "To find memory leaks, record with profile_memory=True (--memory)."
    elif info.profile_memory and len(steps.counted) < LEAST_STEPS:
        yield f"To find memory leaks, record at least {LEAST_STEPS} steps."
    if info.from_json and info.context == Context():
        yield "To see garbage collections and the compiler's reasons, record with opscope."
    if not case.uses_device and len(steps.timetable.rows(Meaning.RUNTIME_CALL)):
        yield "To see why the device is idle, record its kernels too."


def _digest(steps: Steps, device: str, with_evidence: bool) -> Digest:
    info = steps.timetable.trace.info
    case = Case(steps)
    is_a_peer = info.rank is not None or (device and len(steps.timetable.rows(Meaning.COLLECTIVE_KERNEL)))
    return Digest(
        rank=info.rank,
        device=device,
        standing=(not info.is_data_worker, info.rank is not None or len(steps) > 1),
        findings=[
            Found(
                finding,
                evidence_of(case, diagnosis) if with_evidence else Evidence(),
                info.rank,
                device=device,
            )
            for finding, diagnosis in _diagnoses(case)
        ],
        hints=list(_hints(case)),
        steps=describe_steps(steps),
        run=describe_run(case),
        device_use=describe_device(case),
        lines=line_rows(steps)[:_LINES_KEPT],
        stages=latency_rows(steps),
        waits=waits_of(steps) if is_a_peer else None,
    )


def _used_devices(timetable: Timetable) -> list[str]:
    busy = {device: timetable.during(work).total for device, work in timetable.devices.items()}
    return [device for device, time in busy.items() if time >= _LEAST_USE * max(busy.values())]


def _digests_of_events(trace: Trace, with_evidence: bool) -> list[Digest]:
    digests = []
    processes = by_process(trace)
    for process in processes:
        whole = Steps.of(process)
        timetable = whole.timetable
        if len(timetable.devices) < 2:
            digests.append(
                _digest(whole, "".join(timetable.devices) if len(processes) > 1 else "", with_evidence)
            )
            continue
        devices = _used_devices(timetable)
        for device in devices:
            steps = Steps(timetable.of_device(device))
            digests.append(_digest(steps, device if len(devices) > 1 else "", with_evidence))
            if process.info.rank is not None and device != devices[0]:
                digests[-1].waits = None  # A rank takes part in the comparison once.
    return digests


def digests_of(trace: Trace, with_evidence: bool = False) -> list[Digest]:
    """Return a digest for each process in the trace and each of its devices."""
    status = trace.info.status
    if status is None:
        return _digests_of_events(trace, with_evidence)
    digests = _digests_of_events(trace, with_evidence) if len(trace.spans) else [Digest(trace.info.rank)]
    digests[0].post_mortem = post_mortem_of(status, trace.lines)
    return digests

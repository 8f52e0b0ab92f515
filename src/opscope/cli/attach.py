"""Record a running job for a few seconds, say why it is slow, save the profile, and leave the job as it was."""

import argparse
import io
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opscope.analysis.explain.explainer import Explainer
from opscope.attach.processes import Target, find_targets
from opscope.attach.stacks import where_threads_are
from opscope.attach.visit import Stuck, Visit
from opscope.cli import targets
from opscope.cli.output import show, waiting
from opscope.cli.values import count, duration, positive
from opscope.errors import ProfilerError
from opscope.formats import saved
from opscope.job import profile_files
from opscope.job.console import say
from opscope.results.explanation import Explanation
from opscope.trace.trace import Trace
from opscope.utils.files import MAX_BYTES, replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "pids",
        nargs="+",
        type=positive(count),
        metavar="PID",
        help="The job. For torchrun, all its ranks count.",
    )
    add(
        "--seconds",
        type=positive(duration),
        default=5,
        metavar="N",
        help="Record this long. The default is 5.",
    )
    add(
        "-o",
        "--output",
        metavar="PATH",
        help="Save to this file or folder. The default is attach-PID.opscope.",
    )


class _Visits:
    """The visits to all processes, which take each stage together."""

    def __init__(self, processes: list[Target]) -> None:
        self._is_cancelled = threading.Event()
        self._all = [Visit(target, self._is_cancelled) for target in processes]
        self._active = list(self._all)
        self._pool = ThreadPoolExecutor(len(processes))
        self.stuck: dict[Target, str] = {}
        self.errors: list[str] = []

    def _each(self, stage: Callable[[Visit], object]) -> dict[Visit, object]:
        """Run a stage for each process. One that fails is left out of the later stages."""
        results = {}
        for visit, future in [(visit, self._pool.submit(stage, visit)) for visit in self._active]:
            try:
                results[visit] = future.result()
            except Stuck as error:
                self.stuck[visit.target] = str(error)
            except ProfilerError as error:
                self.errors.append(str(error))
        self._active = list(results)
        return results

    def record(self, seconds: float) -> dict[Target, bytes]:
        try:
            with waiting("Attaching"):
                self._each(Visit.connect)
            if any(visit.needs_a_build for visit in self._active):
                say("The recorder is being compiled for the job's torch. That is needed only once.")
                self._each(Visit.build)
            with waiting(f"Recording for {seconds:g} s"):
                profiles = self._each(lambda visit: visit.record(seconds))
        finally:
            self._is_cancelled.set()
            self._pool.shutdown()
            for visit in self._all:
                visit.leave()
        for note in dict.fromkeys(note for visit in self._all for note in visit.notes):
            say(note)
        return {visit.target: content for visit, content in profiles.items() if isinstance(content, bytes)}


def _save(profiles: dict[Target, tuple[bytes, Trace]], output: Path, is_folder: bool) -> None:
    profile_files.keep_earlier(output, is_folder)
    ranks = [trace.info.rank for _, trace in profiles.values()]
    are_ranks = None not in ranks and len(set(ranks)) == len(ranks)
    for target, (content, trace) in profiles.items():
        name = f"rank{trace.info.rank}.opscope" if are_ranks else f"child-{target.pid}.opscope"
        with replacing(profile_files.ProfileFile(output / name if is_folder else output).claim()) as file:
            file.write(content)
    say(f"{output} was saved.")


def _attach(arguments: argparse.Namespace) -> int:
    processes = find_targets(arguments.pids)
    output, is_folder = targets.profile_output(
        arguments.output or f"attach-{arguments.pids[0]}.opscope", len(processes) > 1
    )
    visits = _Visits(processes)
    contents = visits.record(arguments.seconds)
    if not contents and not visits.stuck:
        raise ProfilerError(visits.errors[0])
    profiles = {
        target: (content, saved.load(io.BytesIO(content), MAX_BYTES)) for target, content in contents.items()
    }
    traces = {target: trace for target, (_, trace) in profiles.items()}
    idle = {
        target: f"Process {target.pid} ran no op while it was recorded."
        for target, trace in traces.items()
        if not len(trace.spans)
    }
    gaps = [*visits.errors, *visits.stuck.values()]
    if profiles:
        _save(profiles, output, is_folder)
    if len(idle) < len(traces):
        explainer = Explainer()
        for trace in traces.values():
            explainer.add(trace)
            gaps += trace.info.gaps
        show(str(Explanation(explainer, dict.fromkeys(gaps))))
    else:
        for error in visits.errors:
            say(f"error: {error}")
    if silent := visits.stuck | idle:
        show("".join(f"{reason}\n" for reason in silent.values()))
        show(where_threads_are(target for target in processes if target.is_alive))
    return 2 if visits.errors else 0


def run(arguments: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise ProfilerError("opscope attach needs Linux.")
    if arguments.owns_process:  # These end it as Ctrl-C does, so that it takes back any request.
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
    try:
        return _attach(arguments)
    except KeyboardInterrupt:
        say("The command was interrupted. The job goes on, and is no longer recorded.")
        return 128 + signal.SIGINT

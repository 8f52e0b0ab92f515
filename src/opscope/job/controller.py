"""Decides, as a program runs, when to record and when to save."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import Any

from opscope import torch_internals
from opscope.config import DEFAULT_MAX_EVENTS
from opscope.errors import ProfilerError, ProfilerWarning
from opscope.formats import status_file
from opscope.job import exit_status, resources, torch_hooks, window
from opscope.job.console import say
from opscope.job.monitor import Monitor
from opscope.job.output import Output
from opscope.job.own_imports import OwnImports
from opscope.job.record import OUR_STEP, Record, before_step, last_events, with_gap, with_our_steps
from opscope.job.sessions import SessionMaker
from opscope.job.settings import Settings
from opscope.job.shared_step import SharedStep
from opscope.job.signals import DEADLINE_SECONDS
from opscope.job.window import GRACE_SECONDS, Position, SaveTimer
from opscope.recording import slot
from opscope.recording.session import rank_and_world_size
from opscope.recording.steps import Steps
from opscope.trace.trace import Trace
from opscope.utils.interrupts import completed, on_main_thread
from opscope.utils.threads import this_thread

_OWN_PROFILER = "The profile leaves out the time in which the program's own profiler ran."
_STILL_RUNNING = "The program was still running when this was saved."
_LOW_MEMORY = "The recording stopped because memory was running out, so later events are missing."
_NO_TIME = "There was no time to save all events, so the earlier ones are missing."
_SECONDS_TO_SAVE = DEADLINE_SECONDS - 2 * GRACE_SECONDS
_EVENTS_SAVED_FIRST = 1_000_000
_BYTES_TO_SAVE_AN_EVENT = 150
_EVENTS_WORTH_WATCHING = 200_000


class State(Enum):
    ACTIVE = auto()
    """The controller records whenever the program is inside the window."""
    SAVED = auto()
    """The recording is over and saved, and the program goes on."""
    FINISHED = auto()


class Controller:
    """Starts, stops and saves the recording of one process.

    Calls come from the program's threads, from signal handlers, and from the watcher thread.
    """

    def __init__(self, settings: Settings, imports: OwnImports) -> None:
        self.state = State.ACTIVE
        self.step = 0
        self.has_guest = False
        """Whether torch's profiler is between its preparation and its stop."""
        self._settings = settings
        self._steps = Steps(settings.keep_last)
        self._record = Record(settings, self._steps.last)
        self._sessions = SessionMaker(settings, imports)
        with imports.active():
            self._monitor = Monitor(settings)
        self._output = Output(settings, imports, self._monitor)
        self._expects_status = False
        self._has_finished = False
        self._saves = SaveTimer(settings.save_every)
        self._stepping_thread = this_thread()
        self._is_step_whole = False
        self._said: set[str] = set()
        self._graph_captures = 0
        self._busy_on: int | None = None
        self._deferred: list[Callable[[], None]] = []

    def begin(self) -> None:
        slot.hosts[:] = [self]
        if self._settings.is_root:
            self._expect_status(*rank_and_world_size())
        self.come_back()

    def _expect_status(self, rank: int | None, world_size: int | None) -> None:
        """A child gets a status only when it steps or joins a group, because most children only wait for work."""
        rank, world_size = self._record.own_rank((rank, world_size))
        self._monitor.describe(rank=rank, world_size=world_size)
        self._output.expect_status(rank)
        self._expects_status = True

    @property
    def is_recording(self) -> bool:
        return self._steps.recording is not None

    # One call at a time.

    @contextmanager
    def _busy(self) -> Iterator[None]:
        with self._steps.lock():
            self._busy_on = threading.get_ident()
            try:
                yield
            except (ProfilerError, ProfilerWarning) as error:  # Our errors must not end the program.
                say(f"error: {error}")
            except MemoryError:
                self._give_up()
            finally:
                self._busy_on = None
        while self._deferred:
            self._deferred.pop(0)()

    def _give_up(self) -> None:
        self.state = State.FINISHED
        with suppress(MemoryError):
            self._steps.stop(waits_for_device=False)
        self._record.pieces = []
        say("error: There is not enough memory to save the profile, so the recording has stopped.")

    @property
    def _is_free(self) -> bool:
        """False inside one of this controller's own calls, which a signal or a hook may interrupt."""
        return self._busy_on != threading.get_ident()

    def when_idle(self, call: Callable[[], None]) -> None:
        if self._is_free:
            call()
        else:
            self._deferred.append(call)

    @property
    def _is_capturing(self) -> bool:
        """Whether any thread captures a CUDA graph. To start or stop a tracer then would break the capture."""
        return self._graph_captures > 0 or torch_internals.is_capturing()

    # Events of the program.

    def _note_progress(self) -> None:
        self._monitor.note_step()
        if not self._expects_status and not torch_hooks.is_data_worker():
            self._expect_status(*rank_and_world_size())

    def on_new_group(self, group: Any, ranks: Mapping[int, int]) -> None:
        self._monitor.note_group(group, ranks)
        if torch_internals.is_first_group(group):
            self._expect_status(group.rank(), group.size())

    def note_signal(self, number: int) -> None:
        self._monitor.note_signal(number)

    def on_optimizer(self, number: int) -> None:
        self._note_progress()
        session = self._steps.recording
        if session is not None and self._record.size + (session.size or 0) < DEFAULT_MAX_EVENTS:
            session.note_optimizer(number)

    def on_step(self, next_step: int, missed_ends: Sequence[int] = ()) -> None:
        """End the current step on this thread. `missed_ends` has the times at which iterations ended inside it."""
        self._note_progress()
        if self.state is not State.ACTIVE or not self._is_free or torch_internals.is_capturing():
            return
        with self._busy():
            if this_thread() is not self._stepping_thread and not self._sessions.all_threads:
                self._is_step_whole = False
                self._cut()
            self._stepping_thread = this_thread()
            self._steps.end_step(self.step, self._is_step_whole and next_step == self.step + 1)
            self._record.note_missed_ends(self.step, missed_ends)
            is_first = self.step == 0
            self.step = next_step
            self._is_step_whole = True
            self._saves.note_step()
            if self._settings.children:
                SharedStep(self._settings.output).publish(self.step)
            self._close_window_if_over()
            if self._saves.is_asked:
                self._save_and_go_on(self._saves.is_announced)
            elif self._steps.last and (is_first or self._steps.wants_restart) and not self._is_capturing:
                self._cut()  # The first step holds the program's set-up, which should not stay in memory.
            self._record.note_step()
            self._resume(begins_step=True)

    def on_new_device(self) -> None:
        """Start a new piece, which records the devices that the program has by now."""
        if self._is_free:
            with self._busy():
                self._cut()
                self._resume()
            on_main_thread(self.come_back)

    def on_graph_capture(self, has_begun: bool) -> None:
        with self._steps.lock():
            self._graph_captures += 1 if has_begun else -1

    def give_way(self) -> None:
        if self._is_free and self.is_recording:
            with self._busy():
                self._record.note_gap(_OWN_PROFILER)
                self._cut()

    def come_back(self) -> None:
        if self._is_free:
            with self._busy():
                self._resume(begins_step=self.step == 0 and not self._record.pieces)

    def note_rank(self) -> None:
        self._record.note_rank()
        if (session := self._steps.recording) is not None:
            session.note_groups()

    # Recording.

    def _resume(self, begins_step: bool = False) -> None:
        """Start recording, if the program is inside the window and no other profiler is running."""
        position = window.position(self._settings, self.step)
        if self.state is not State.ACTIVE or position in (Position.BEFORE, Position.AFTER):
            return
        is_stepping_thread = this_thread() is self._stepping_thread
        if not self.is_recording and (is_stepping_thread or self._sessions.all_threads):
            self._start(is_warm_up=position is Position.WARM_UP)
            self._is_step_whole = begins_step
        needs_label = self._settings.counts_steps and self.is_recording and not self._steps.has_label
        if needs_label and is_stepping_thread:
            self._steps.begin_step(f"{OUR_STEP}{self.step}")

    def _start(self, is_warm_up: bool) -> None:
        steps = self._steps
        if self.has_guest or (steps.prepared is None and slot.is_taken()):
            if not is_warm_up:
                self._record.note_gap(_OWN_PROFILER)
        elif not self._is_capturing:
            session = steps.prepare(lambda: self._sessions.new(self._record.size))
            if session.recorder_name == "native":
                self._monitor.link_to_recorder()
            if is_warm_up:
                session.warm_up()
            else:
                steps.start(session)

    def _cut(self, waits_for_device: bool = True) -> None:
        """End the piece that is being recorded."""
        steps = self._steps
        if steps.recording is not None:
            steps.recording.check_thread()
        self.note_rank()
        completed(lambda: steps.stop(waits_for_device))
        if (session := steps.recording) is None:
            return
        trace = steps.collect(session, with_our_steps if self._settings.counts_steps else None)
        self._record.add(trace)
        steps.forget_recording()
        for problem in session.problems(trace):
            if problem not in self._said:  # Each piece would repeat it.
                self._said.add(problem)
                say(problem)

    # Saving while the program runs.

    def _close_window_if_over(self) -> None:
        is_over = window.position(self._settings, self.step) is Position.AFTER
        if is_over and self.state is State.ACTIVE and not self._is_capturing:
            self._end_recording()

    def _end_recording(self) -> None:
        self._cut()
        self.state = State.SAVED
        if (trace := self._record.whole()) is not None:
            self._output.save(trace)

    def _save_and_go_on(self, is_announced: bool, waits_for_device: bool = True) -> None:
        if self.state is not State.ACTIVE or self._is_capturing:
            return
        self._saves.note_save()
        self._cut(waits_for_device)
        record = self._record
        if not self._steps.last:
            self._output.save_pieces(record.pieces, self._as_interim, is_announced)
        elif (trace := record.whole()) is not None:
            self._output.save(trace, is_announced)
        self._saves.note_save()

    def _as_interim(self, piece: Trace) -> Trace:
        return with_gap(self._record.described(piece), _STILL_RUNNING)

    def save_now(self, is_announced: bool = True, waits_for_device: bool = False) -> None:
        with self._busy():
            self._save_and_go_on(is_announced, waits_for_device)
            self._resume()
        if not self.is_recording:
            on_main_thread(self.come_back)

    def ask_for_save(self, is_announced: bool = True) -> None:
        """Save when the current step ends, so that the step stays whole. `tick` saves if that takes too long."""
        self._saves.ask(is_announced)
        if not (self._settings.counts_steps and self.step):
            on_main_thread(lambda: self.when_idle(self._save_if_asked))

    def _save_if_asked(self) -> None:
        if self._saves.is_asked:
            # If the program is stuck, its device may never finish.
            self.save_now(self._saves.is_announced, waits_for_device=not self._saves.is_overdue)

    def tick(self) -> None:
        """Open or close a window of seconds, and start any save that is due. The watcher thread calls this."""
        if self.state is not State.FINISHED:
            self._monitor.tick()
        if self.state is not State.ACTIVE:
            return
        if self._settings.seconds:
            with self._busy():
                self._close_window_if_over()
                self._resume()
        if self._saves.is_overdue:
            self._save_if_asked()
        elif self._saves.has_interval_passed and self.is_recording:
            self.ask_for_save(is_announced=False)

    def check_memory(self) -> None:
        """End the recording while there is still room to save it. The watcher thread calls this."""
        session = self._steps.recording
        events = self._record.size + ((session and session.size) or 0)
        if events < _EVENTS_WORTH_WATCHING or events * _BYTES_TO_SAVE_AN_EVENT < resources.room_for_a_save():
            return
        with self._busy():
            if self.state is State.ACTIVE and not self._is_capturing:
                self._record.note_gap(_LOW_MEMORY)
                say(_LOW_MEMORY)
                self._end_recording()

    # The end.

    def finish(self, is_failure: bool, signal_number: int = 0) -> None:
        """Save and print the result. After a signal there is no time to print it, or to wait for a device."""
        if not self._is_free:
            return
        began = time.monotonic()
        # A second caller waits here for the first one's save, because it may end the process next.
        with self._busy(), resources.spare_descriptors(has_ended=True):
            if self._has_finished:
                return
            self._has_finished = True
            error = exit_status.cause_of_failure() if is_failure and not signal_number else None
            trace = None
            try:
                self._record.status = self._monitor.finish(is_failure, error, signal_number)
                if self.state is not State.FINISHED:
                    trace = self._save_at_end(began, is_failure, signal_number)
            except MemoryError:
                self._give_up()
            finally:
                self._monitor.close(keeps_file=is_failure and not self._output.has_saved_status)
            status = self._record.status
            if trace is None and status is not None and status.ending and status.ending.is_out_of_memory:
                trace = status_file.as_trace(status)
            if trace is not None and not signal_number:
                self._output.print_table(trace)

    def _save_at_end(self, began: float, is_failure: bool, signal_number: int) -> Trace | None:
        is_saved = self.state is State.SAVED
        self.state = State.FINISHED
        if self._settings.children:
            SharedStep(self._settings.output).withdraw()
        if signal_number and not is_saved:
            self._record.note_gap(f"{signal.Signals(signal_number).name} ended the program.")
        try:
            self._cut(waits_for_device=not signal_number and not self._is_capturing)
        except RuntimeError as error:  # A device's error is raised only once.
            say(f"error: {error}")
            self._cut()
        trace = self._record.whole()
        if trace is None:
            self._say_why_empty(is_failure)
        elif signal_number and not is_saved:
            self._save_by(began + _SECONDS_TO_SAVE, trace)
        elif not is_saved:
            trace = self._save_last(trace, is_failure)
        has_no_step = self._settings.is_root and self._settings.counts_steps and not self.step
        if has_no_step and trace is not None and not signal_number:
            say(f"No step ended. {self._what_ends_a_step()}")
        return trace

    def _save_by(self, deadline: float, trace: Trace) -> None:
        """Save the end of a large profile first, and then all of it if there is time."""
        if len(trace) > 2 * _EVENTS_SAVED_FIRST:
            end = last_events(trace, _EVENTS_SAVED_FIRST)
            began = time.monotonic()
            self._output.save(with_gap(end, _NO_TIME).with_info(has_failed=True))
            seconds_for_all = (time.monotonic() - began) * len(trace) / max(len(end), 1)
            if time.monotonic() + seconds_for_all > deadline:
                say(_NO_TIME)
                return
            say("That was only the last million events. There is time to save all of them now.")
        self._save_last(trace, is_failure=True)

    def _save_last(self, trace: Trace, is_failure: bool) -> Trace:
        settings = self._settings
        if is_failure:
            trace = trace.with_info(has_failed=True)
        elif settings.steps:
            trace = before_step(trace, self.step)
            if settings.steps[0] < self.step and settings.steps[1] != math.inf and settings.is_root:
                say(f"The program ended after step {self.step - 1}, before the end of --steps.")
        self._output.save(trace)
        if is_failure and (unfinished := self._record.unfinished_step(self.step)) is not None:
            self._output.save_unfinished(unfinished.with_info(has_failed=True))
        return trace

    def _what_ends_a_step(self) -> str:
        if self._settings.step_on:
            return f"A step ends with a record_function named {self._settings.step_on!r}."
        return "A step ends with an optimizer's step(), or with the record_function that --step-on names."

    def _say_why_empty(self, is_failure: bool) -> None:
        settings = self._settings
        if not settings.is_root:
            return
        ready = self._sessions.ready_at - settings.started
        if self._record.gaps == [_OWN_PROFILER]:
            cause = "The program ran its own profiler the whole time."
        elif settings.steps and self.step < settings.steps[0]:
            cause = f"The program took only {self.step} steps. {self._what_ends_a_step()}"
        elif settings.seconds and ready >= settings.seconds[1]:
            cause = (
                f"The window of --seconds had closed when the program imported torch, after {ready:.1f} s."
            )
        else:
            cause = f"The program ended after {time.time() - settings.started:.1f} s, before recording began."
        say(f"Nothing was recorded{'' if is_failure else ' or saved'}. {cause}")

"""What a profiler has hooked into the process at one moment."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from opscope.recording.labels import Label
from opscope.recording.session import Session


class Run:
    """The sessions and hooks of one profiler. Each method can be called again after an interrupt."""

    def __init__(self) -> None:
        self.is_started = False
        self.prepared: Session | None = None
        self.recording: Session | None = None
        """The session that records. After a halt it stays here until its events are collected."""
        self.label: Label | None = None
        self.cancel_watch: Callable[[], object] = lambda: None
        self._observer: Any = None
        self._locks: dict[int, AbstractContextManager[object]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Run, ()

    def lock(self) -> AbstractContextManager[object]:
        """Return this process's lock. After a fork, the parent's lock may stay held forever."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    @property
    def is_live(self) -> bool:
        return self.is_started and (self.recording is None or self.recording.is_live)

    def start_prepared(self, execution_trace_observer: Any) -> None:
        session = self.prepared
        if session is None:  # a signal handler has called stop()
            return
        try:
            self._observer = execution_trace_observer
            if self._observer is not None:
                self._observer.start()
            session.start()
            self.prepared, self.recording = None, session
        except BaseException:
            self.prepared = self.recording = None
            session.discard()
            self._stop_observer()
            raise

    def end_label(self) -> None:
        if (label := self.label) is not None:
            label.__exit__(None, None, None)
            self.label = None

    def end_recording(self) -> None:
        if (session := self.recording) is not None:
            # A label that another thread ends during the recording becomes asynchronous, and leaves the tree.
            if session.is_on_own_thread:
                self.end_label()
            session.halt()
        self.end_label()
        self._stop_observer()

    def _stop_observer(self) -> None:
        if (observer := self._observer) is not None:
            observer.stop()
            self._observer = None

    def halt(self) -> None:
        self.is_started = False
        self.end_recording()
        if (session := self.prepared) is not None:
            session.discard()
            self.prepared = None

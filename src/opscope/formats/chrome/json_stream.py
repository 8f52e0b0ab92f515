"""Reads a JSON trace in pieces, so that its text is never in memory at once.

A piece is cut where one event seems to end, and goes to a fast decoder. If that takes it, the cut was right. If not,
smaller pieces are tried, down to one event, which is read with care and mended if need be.
"""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from opscope.errors import FormatError
from opscope.formats import compression
from opscope.formats.chrome import json_repair
from opscope.formats.chrome.events import Event, EventDecoder, event_from
from opscope.formats.chrome.json_repair import LENIENT, UNREADABLE

_READ_BYTES = 1 << 20
_LARGEST_PIECE, _SMALLEST_PIECE = 1 << 18, 1 << 11
_BATCH_EVENTS = 2000
MOST_BYTES_AT_ONCE = 128 << 20
"""Of one event, and of what stands before or after the events."""

_EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[')
_KINETOS_FIRST = re.compile(rb'\s*\{\s*(?:"name": "process_name",\s*)?"ph": "')
_STRING = re.compile(rb'"(?:[^"\\\n]|\\.)*"')
_PHASE = re.compile(rb'"ph"\s*:')
_BEFORE_AN_EVENT = re.compile(rb'\}(?=\s*,\s*\{(?:[^{}]|\{[^{}]{0,2000}\}){0,2000}?"ph"\s*:)')
_BEFORE_THE_END = re.compile(rb'\}(?=\s*(?:,\s*)?\]\s*(?:,\s*"|(?:\}\s*)?\Z))')
_BETWEEN_EVENTS = b" \t\r\n,"
_LONGEST_TOKEN = 32


@dataclass
class Damage:
    repaired: int = 0
    lost: int = 0
    without_arguments: int = 0
    lost_metadata: int = 0
    is_cut_off: bool = False

    def in_words(self) -> list[str]:
        counts = {
            "events left out": self.lost,
            "events that lost some arguments": self.without_arguments,
            "metadata entries left out": self.lost_metadata,
        }
        losses = ", ".join(f"{what}: {count:,}" for what, count in counts.items() if count)
        found = [f"the file has invalid entries ({losses})"] if losses else []
        return [*found, "the file is cut off, so its last events are missing"] if self.is_cut_off else found


class _Buffer:
    def __init__(self, file: io.BufferedIOBase, max_bytes: int, on_read: Callable[[], object]) -> None:
        self._file, self._max_bytes, self._on_read = file, max_bytes, on_read
        self._data, self._at, self._total = b"", 0, 0
        self._is_drained = False
        self.has_ended_early = False

    def peek(self, size: int) -> bytes:
        """Fewer bytes only at the end."""
        missing = size - len(self._data) + self._at
        if missing > 0 and not self._is_drained:
            parts = [self._data[self._at :]]
            while missing > 0 and not self._is_drained:
                parts.append(self._read())
                missing -= len(parts[-1])
            self._data, self._at = b"".join(parts), 0
            self._on_read()
        return self._data[self._at : self._at + size]

    def skip(self, size: int) -> None:
        self._at += size

    def growing(self, what: str) -> Iterator[tuple[bytes, bool]]:
        """Ever more of what comes next, and whether that is all."""
        size = _SMALLEST_PIECE
        while size <= MOST_BYTES_AT_ONCE:
            data = self.peek(size)
            yield data, len(data) < size
            size *= 4
        raise FormatError(f"{what} takes more than the limit of {MOST_BYTES_AT_ONCE:,} bytes")

    def _read(self) -> bytes:
        try:
            data = self._file.read1(_READ_BYTES)
        except EOFError:
            data, self.has_ended_early = b"", True
        except compression.DAMAGE as error:
            raise FormatError(f"its compressed data is damaged ({error})") from None
        self._total += len(data)
        self._is_drained = not data
        if self._total > self._max_bytes:
            raise FormatError(f"it unpacks to more than the limit of {self._max_bytes:,} bytes")
        return data


def _last_comma_between_objects(data: bytes) -> int:
    at = len(data)
    while (at := data.rfind(b"{", 0, at)) > 0:
        start = max(at - 100, 0)
        before = data[start:at].rstrip()
        if before.endswith(b",") and before[:-1].rstrip().endswith(b"}"):
            return start + len(before) - 1
    return 0


def _may_go_on(error: Exception, text: str) -> bool:
    """Whether the parser only ran out of text."""
    if not isinstance(error, json.JSONDecodeError):
        return False
    return error.pos > len(text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")


def _has_ended_in_its_name(value: object) -> bool:
    """As it seems to, after an unescaped quote and a brace."""
    return isinstance(value, dict) and value.get("ph") == "X" and "ts" not in value


class Document:
    """`head` and `damage` are complete once the batches are."""

    def __init__(self, file: io.BufferedIOBase, max_bytes: int, on_read: Callable[[], object]) -> None:
        self._text = _Buffer(file, max_bytes, on_read)
        self.head: dict[str, Any] = {}
        self.damage = Damage()

    def batches(self) -> Iterator[list[Event]]:
        if self._text.peek(3) == codecs.BOM_UTF8:
            self._text.skip(3)
        first = self._next_mark()
        if first not in (b"{", b"["):
            if not first and self._text.has_ended_early:
                raise FormatError("it is truncated before its events")
            raise FormatError(
                "it is empty" if not first else "it is neither a saved profile nor a UTF-8 JSON trace"
            )
        self._text.skip(1)
        before = self._before_events() if first == b"{" else None
        yield from self._events()
        self._read_the_rest(before)

    def _next_mark(self) -> bytes:
        while data := self._text.peek(_SMALLEST_PIECE):
            rest = data.lstrip(_BETWEEN_EVENTS)
            self._text.skip(len(data) - len(rest))
            if rest:
                return rest[:1]
        return b""

    def _before_events(self) -> bytes:
        for data, is_all in self._text.growing("it has no list of traceEvents, or what comes before it"):
            depth, counted = 0, 0
            for found in _EVENTS_BEGIN.finditer(data):
                bare = _STRING.sub(b"", data[counted : found.start()])
                depth, counted = depth + bare.count(b"{") - bare.count(b"}"), found.start()
                # Deeper down, it is a member of some metadata, unless that has lost a brace.
                is_on_own_line = (
                    data[max(found.start() - 20, 0) : found.start()].rstrip(b" \t").endswith(b"\n")
                )
                if depth <= 0 or (is_on_own_line and _KINETOS_FIRST.match(data, found.end())):
                    self._text.skip(found.end())
                    return data[: found.start()]
            if is_all:
                break
        if data.rstrip().endswith(b"}"):
            raise FormatError("it is JSON, but not a trace: it has no list of traceEvents")
        raise FormatError("it is truncated before its events, or has no list of traceEvents")

    def _events(self) -> Iterator[list[Event]]:
        decoder, size = EventDecoder(), _SMALLEST_PIECE
        batch: list[Event] = []
        while self._next_mark() not in (b"", b"]"):
            data = self._text.peek(size)
            end = _last_comma_between_objects(data)
            events = decoder.decode(b"".join([b"[", memoryview(data)[:end], b"]"])) if end else None
            if events is not None:
                batch += events
                self._text.skip(end)
                size = min(size * 2, _LARGEST_PIECE)
            elif size > _SMALLEST_PIECE:
                size = max(size // 4, _SMALLEST_PIECE)
            else:
                batch += self._one_event()
            if len(batch) >= _BATCH_EVENTS:
                yield batch
                batch = []
        yield batch

    def _one_event(self) -> list[Event]:
        for data, is_all in self._text.growing("an event"):
            text = data.decode(errors="surrogateescape")
            try:
                value, end = LENIENT.raw_decode(text)
            except UNREADABLE as error:
                if is_all or not _may_go_on(error, text):
                    break
            else:
                if text[end:].lstrip()[:1] not in ("", ",", "]", "{") or _has_ended_in_its_name(value):
                    break
                written = text[:end].encode(errors="surrogateescape")
                self._text.skip(len(written))
                if (readable := written.decode(errors="replace")) != text[:end]:
                    value = LENIENT.decode(readable)
                return self._counted(value, is_repaired=not _is_json(written))
        return self._damaged_event()

    def _damaged_event(self) -> list[Event]:
        for data, is_all in self._text.growing("a damaged part"):
            end = _BEFORE_AN_EVENT.search(data)
            if end or is_all:
                break
        end = end or _BEFORE_THE_END.search(data)
        self._text.skip(end.end() if end else len(data))
        if end is None:
            self.damage.is_cut_off = True
            return []
        if (count := len(_PHASE.findall(data, 0, end.end()))) > 1:
            self.damage.lost += count
            return []
        value, has_lost_arguments = json_repair.mended(data[: end.end()].decode(errors="replace"))
        events = self._counted(value, is_repaired=not has_lost_arguments)
        self.damage.without_arguments += bool(events) and has_lost_arguments
        return events

    def _counted(self, value: object, is_repaired: bool) -> list[Event]:
        event = event_from(value)
        self.damage.lost += event is None
        self.damage.repaired += event is not None and is_repaired
        return [] if event is None else [event]

    def _read_the_rest(self, before: bytes | None) -> None:
        """By the format's own rule, a bare array needs no closing bracket."""
        after = next(data for data, is_all in self._text.growing("what follows the events") if is_all)[
            1:
        ].strip()
        self.damage.is_cut_off |= self._text.has_ended_early or (
            before is not None and not after.endswith(b"}")
        )
        if before is None:
            if after and not self.damage.is_cut_off:
                raise FormatError("its JSON is damaged: there is more after the list of events")
            return
        text = (before + b'"traceEvents": []' + after).decode(errors="replace")
        try:
            self.head = LENIENT.decode("{" + text)
        except UNREADABLE:
            if _PHASE.search(after):
                raise FormatError(
                    "its JSON is damaged: there are events after the end of their list"
                ) from None
            self.head, self.damage.lost_metadata = json_repair.members(text)


def _is_json(data: bytes) -> bool:
    try:
        json.loads(data.decode())
    except UNREADABLE:
        return False
    return True

"""A trace's events as typed structs. Only the arguments that fill columns are parsed; the others stay text."""

import json
import math
import re
from collections import deque
from collections.abc import Container, Sequence
from itertools import repeat
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Int32 = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]
Int8 = Annotated[int, Meta(ge=-128, le=127)]
CUT_START, CUT_END = "Cut from start ns", "Cut from end ns"
"""What an export took off a Python call, to make it nest."""

_ABSENT = Raw()
_OTHERS = "other arguments, for opscope"
_MOST_FIELDS = 300
_FIT_FOR_A_FIELD = re.compile(r'[^"\\\x00-\x1f]+')


class Args(Struct, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """Those that nearly every op has."""

    external_id: Int64 = field(name="External id", default=0)
    record_id: Int64 = field(name="Record function id", default=0)
    sequence: Int64 = field(name="Sequence number", default=-1)
    forward_thread: Int32 = field(name="Fwd thread id", default=0)
    index: Any = field(name="Ev Idx", default=None)


class Ids(Args, gc=False):
    """All that differ from each event to the next."""

    correlation: Int64 = 0
    old_external_id: Int64 = field(name="external id", default=0)
    device_ns: Int64 = field(name="Device time ns", default=0)


class MoreArgs(Ids, gc=False):
    """A file's decoder adds a field of unparsed text for each further name that it meets."""

    total_reserved: Int64 | None = field(name="Total Reserved", default=None)
    total_allocated: Int64 | None = field(name="Total Allocated", default=None)
    bytes: Int64 | None = field(name="Bytes", default=None)
    address: Int64 | None = field(name="Addr", default=None)
    device_index: Int8 | None = field(name="Device Id", default=None)
    device_type: Int8 | None = field(name="Device Type", default=None)
    cut_start: Int64 | None = field(name=CUT_START, default=None)
    cut_end: Int64 | None = field(name=CUT_END, default=None)
    others: Raw = field(name=_OTHERS, default=_ABSENT)


class Event(Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float | str = math.nan
    dur: float | str = 0.0
    args: Args = field(default_factory=Args)
    id: Int64 | str | None = None
    bp: str | None = None
    s: str | None = None


class _NamesOnly(Struct, gc=False):
    args: dict[str, Raw] = {}


_TYPED = {one.encode_name: one for one in msgspec.structs.fields(MoreArgs) if one.name != "others"}
_NAMES = msgspec.json.Decoder(list[_NamesOnly])
_REFUSALS = (msgspec.DecodeError, UnicodeError, RecursionError)


class EventDecoder:
    def __init__(self) -> None:
        self._plain = self._full = msgspec.json.Decoder(list[Event])
        self._names: dict[str, None] | None = None

    def decode(self, data: bytes) -> list[Event] | None:
        """None if `data` is not a list of well-formed events."""
        try:
            for decoder in dict.fromkeys([self._plain, self._full]):
                try:
                    return decoder.decode(data)
                except msgspec.ValidationError:
                    continue
            return self._full.decode(data) if self._learn_names(data) else None
        except _REFUSALS:
            return None

    def _learn_names(self, data: bytes) -> bool:
        met = dict.fromkeys(name for event in _NAMES.decode(data) for name in event.args)
        new = (name for name in met if name not in (*_TYPED, _OTHERS) and _FIT_FOR_A_FIELD.fullmatch(name))
        names = (self._names or {}) | dict.fromkeys(new)
        if names == self._names or len(names) > _MOST_FIELDS:
            return False
        fields = [(f"text{at}", Raw, field(name=name, default=_ABSENT)) for at, name in enumerate(names)]
        args = msgspec.defstruct("FileArgs", fields, bases=(MoreArgs,))
        event: Any = msgspec.defstruct(
            "FileEvent", [("args", args, field(default_factory=MoreArgs))], bases=(Event,)
        )
        self._names, self._full = names, msgspec.json.Decoder(list[event])
        return True


def event_from(value: object) -> Event | None:
    """The slow way, for an event that the decoder refuses. A blank field counts as absent."""
    if not isinstance(value, dict):
        return None
    fields = {name: one for name, one in value.items() if one is not None and name in Event.__struct_fields__}
    given = fields.pop("args", None)
    if "id" in fields and not _fits(fields["id"], Int64):
        fields["id"] = str(fields["id"])
    if isinstance(fields.get("name"), int | float) and "ph" in fields:
        fields["name"] = str(fields["name"])
    try:
        event = msgspec.convert(fields, Event)
    except (msgspec.ValidationError, UnicodeError):
        return None
    event.args = args = MoreArgs()
    others = {}
    for name, one in given.items() if isinstance(given, dict) else ():
        if name in _TYPED and _fits(one, _TYPED[name].type):
            setattr(args, _TYPED[name].name, one)
        elif name not in _TYPED or one is not None:
            others[name] = one
    if others:
        args.others = Raw(json.dumps(others).encode())
    return event


def _fits(value: object, kind: Any) -> bool:
    try:
        msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError):
        return False
    return True


def with_all_ids(all_args: Sequence[Args]) -> list[Ids]:
    return [one if isinstance(one, Ids) else Ids(*msgspec.structs.astuple(one)) for one in all_args]


def clear_ids(all_args: Sequence[Ids], unset: Container[str] = ()) -> None:
    """Afterwards, like events have like arguments. None of them has the fields of `unset`."""
    for name, default in zip(Ids.__struct_fields__, Ids.__struct_defaults__, strict=True):
        if name not in unset:
            deque(map(setattr, all_args, repeat(name), repeat(default)), maxlen=0)


def as_texts(all_args: Sequence[Args]) -> list[bytes]:
    """Each as JSON, from one call of the encoder. No JSON text holds the NUL that is put between them."""
    spaced: list[object] = [Raw(b"\0")] * (2 * len(all_args) - 1)
    spaced[::2] = all_args
    return msgspec.json.encode(spaced)[1:-1].split(b",\0,") if all_args else []


def parse_args(text: bytes) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(text.decode(errors="replace"))
    others = found.pop(_OTHERS, None)
    return found | others if isinstance(others, dict) else found

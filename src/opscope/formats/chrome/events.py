"""The events of a JSON trace as typed structs. Only the arguments that fill columns are parsed."""

import json
import math
import re
from collections import deque
from collections.abc import Container, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Int32 = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]
Int8 = Annotated[int, Meta(ge=-128, le=127)]
Sizes = tuple[tuple[Int64 | tuple[Int64, ...], ...], ...]
"""The type of a signature's `dims` and `strides`."""
# These arguments say how much an export cut off a Python call to make it nest.
CUT_START = "Cut from start ns"
CUT_END = "Cut from end ns"

_ABSENT = Raw()
_OTHERS = "other arguments, for opscope"
_MAX_FIELDS = 300
_VALID_FIELD_NAME = re.compile(r'[^"\\\x00-\x1f]+')


class Args(Struct, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """The arguments that nearly every op has."""

    external_id: Int64 = field(name="External id", default=0)
    record_id: Int64 = field(name="Record function id", default=0)
    sequence: Int64 = field(name="Sequence number", default=-1)
    forward_thread: Int32 = field(name="Fwd thread id", default=0)
    index: Any = field(name="Ev Idx", default=None)


class Ids(Args, gc=False):
    """All the arguments that differ from one event to the next."""

    correlation: Int64 = 0
    old_external_id: Int64 = field(name="external id", default=0)
    device_ns: Int64 = field(name="Device time ns", default=0)


class MoreArgs(Ids, gc=False):
    """All the arguments that fill columns. `EventDecoder` adds an unparsed field for each other name."""

    total_reserved: Int64 | None = field(name="Total Reserved", default=None)
    total_allocated: Int64 | None = field(name="Total Allocated", default=None)
    bytes: Int64 | None = field(name="Bytes", default=None)
    address: Int64 | None = field(name="Addr", default=None)
    device_index: Int8 | None = field(name="Device Id", default=None)
    device_type: Int8 | None = field(name="Device Type", default=None)
    cut_start: Int64 | None = field(name=CUT_START, default=None)
    cut_end: Int64 | None = field(name=CUT_END, default=None)
    others: Raw = field(name=_OTHERS, default=_ABSENT)


class JsonEvent(Struct, gc=False):
    """An entry of `traceEvents`, with the field names of the Chrome trace format."""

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


class _UnparsedArgs(Struct, gc=False):
    args: dict[str, Raw] = {}


_TYPED_ARGS = {arg.encode_name: arg for arg in msgspec.structs.fields(MoreArgs) if arg.name != "others"}
_NAMES_DECODER = msgspec.json.Decoder(list[_UnparsedArgs])


class EventDecoder:
    """The fast decoder. It learns the names of a file's arguments, because structs are faster than dicts."""

    def __init__(self) -> None:
        self._decoders = [msgspec.json.Decoder(list[JsonEvent])]
        self._names: dict[str, None] | None = None

    def decode(self, data: bytes) -> list[JsonEvent] | None:
        """Return the events, or None if `data` is not a list of well-formed events."""
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            for decoder in self._decoders:
                with suppress(msgspec.ValidationError):
                    return decoder.decode(data)
            if self._learn_names(data):
                return self._decoders[-1].decode(data)
        return None

    def _learn_names(self, data: bytes) -> bool:
        """Make a decoder that also accepts the names of the arguments in `data`. Return whether it is new."""
        names = dict(self._names or {})
        for name in dict.fromkeys(name for event in _NAMES_DECODER.decode(data) for name in event.args):
            if name not in _TYPED_ARGS and name != _OTHERS and _VALID_FIELD_NAME.fullmatch(name):
                names[name] = None
        if names == self._names or len(names) > _MAX_FIELDS:
            return False
        fields = [(f"text{n}", Raw, field(name=name, default=_ABSENT)) for n, name in enumerate(names)]
        args_type = msgspec.defstruct("FileArgs", fields, bases=(MoreArgs,))
        args_field = ("args", args_type, field(default_factory=MoreArgs))
        event_type: Any = msgspec.defstruct("FileEvent", [args_field], bases=(JsonEvent,))
        self._names = names
        self._decoders[1:] = [msgspec.json.Decoder(list[event_type])]
        return True


def converted(value: object, kind: Any, default: Any = None, *, strict: bool = True) -> Any:
    """Return a JSON value as the type `kind`, or `default` if it does not have that type."""
    try:
        return msgspec.convert(value, kind, strict=strict)
    except (msgspec.ValidationError, UnicodeError):
        return default


def event_from(parsed: object) -> JsonEvent | None:
    """Convert an event that the fast decoder refused. A null field counts as absent."""
    if not isinstance(parsed, dict):
        return None
    fields = {name: parsed[name] for name in JsonEvent.__struct_fields__ if parsed.get(name) is not None}
    given_args = converted(fields.pop("args", None), dict, {})
    if "id" in fields and converted(fields["id"], Int64) is None:
        fields["id"] = str(fields["id"])
    if isinstance(fields.get("name"), int | float) and "ph" in fields:
        fields["name"] = str(fields["name"])
    event: JsonEvent | None = converted(fields, JsonEvent)
    if event is None:
        return None
    event.args = args = MoreArgs()
    others = {}
    for name, value in given_args.items():
        if name in _TYPED_ARGS and converted(value, _TYPED_ARGS[name].type) is not None:
            setattr(args, _TYPED_ARGS[name].name, value)
        elif name not in _TYPED_ARGS or value is not None:
            others[name] = value
    if others:
        args.others = Raw(json.dumps(others).encode())
    return event


def with_all_ids(all_args: Sequence[Args]) -> list[Ids]:
    return [args if isinstance(args, Ids) else Ids(*msgspec.structs.astuple(args)) for args in all_args]


def clear_ids(all_args: Sequence[Ids], already_clear: Container[str]) -> None:
    """Reset the ids to their defaults, so that similar events have equal arguments."""
    for name, default in zip(Ids.__struct_fields__, Ids.__struct_defaults__, strict=True):
        if name not in already_clear:
            deque(map(setattr, all_args, repeat(name), repeat(default)), maxlen=0)  # This loop runs in C.


def encode_args(all_args: Sequence[Args]) -> list[bytes]:
    """Return each item as JSON. One call encodes them all, separated by NUL, which JSON never contains."""
    separated: list[object] = [Raw(b"\0")] * (2 * len(all_args) - 1)
    separated[::2] = all_args
    return msgspec.json.encode(separated)[1:-1].split(b",\0,") if all_args else []


def parse_args(data: bytes) -> dict[str, Any]:
    args: dict[str, Any] = json.loads(data.decode(errors="replace"))
    others = args.pop(_OTHERS, None)
    return args | others if isinstance(others, dict) else args

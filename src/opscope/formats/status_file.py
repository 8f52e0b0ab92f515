"""The status file, which a job leaves if it is killed while it hangs or runs out of memory."""

import json
from pathlib import Path

import msgspec

from opscope.errors import FormatError
from opscope.trace.contents import MAX_RANK, TraceInfo
from opscope.trace.status import Status
from opscope.trace.trace import Trace

MAGIC = b'{"opscope_status":'
_VERSION = 1
_NO_EVENTS = "The job had not saved its events, so there is only its status, which opscope explain shows."


def beside(profile: Path) -> Path:
    """Return where the status is, if the profile's own name is in use."""
    return profile.with_name(f"{profile.name}.status")


def encode(status: Status) -> bytes:
    members = {"opscope_status": _VERSION, **msgspec.to_builtins(status)}
    return json.dumps(members, separators=(",", ":")).encode()


def parse(content: bytes) -> Status:
    try:
        members = json.loads(content.decode(errors="replace"))
        version = msgspec.convert(members["opscope_status"], int)
        status = msgspec.convert(members, Status) if version <= _VERSION else None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FormatError(f"The job's status is truncated or damaged ({error}).") from None
    if status is None:
        raise FormatError(f"Status version {version} needs a newer opscope. Upgrade opscope to read it.")
    if not status.is_consistent() or not all(
        0 <= (n or 0) <= MAX_RANK for n in (status.rank, status.world_size)
    ):
        raise FormatError("The job's status is damaged (a line or a rank is out of range).")
    return status


def as_trace(status: Status) -> Trace:
    info = TraceInfo(
        start_ns=status.time_ns,
        end_ns=status.time_ns,
        host=status.host,
        rank=status.rank,
        world_size=status.world_size,
        left_out=(_NO_EVENTS,),
        has_failed=True,
        status=status,
    )
    return Trace(info=info)


def with_later_status(trace: Trace, status: Status) -> Trace:
    """Add a status to a profile that was saved earlier, unless it is from another process."""
    is_same_process = status.host == trace.info.host and all(
        track.pid == status.pid for track in trace.tracks[:1]
    )
    # A final save has a status of its own, and a save during a stall does not end the stall.
    return trace.with_info(status=status) if is_same_process and trace.info.status is None else trace

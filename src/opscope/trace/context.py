"""What went on around the ops of a recording. torch's own traces hold none of it."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple


class Pause(NamedTuple):
    """A time in which the program was held up."""

    start_ns: int
    end_ns: int


class Compilation(NamedTuple):
    """One by torch.compile, during the recording or before it."""

    id: str
    """As in the name of its region: the frame's number, a slash, and how often it had been compiled before."""
    function: str
    start_ns: int
    end_ns: int
    recompile_reason: str = ""
    break_reason: str = ""
    break_place: str = ""
    is_abandoned: bool = False
    """Dynamo gave up at the break, as it does in a loop, so the whole function runs uncompiled."""

    @property
    def is_repeat(self) -> bool:
        return self.id.rpartition("/")[2] not in ("", "0")


class Group(NamedTuple):
    """A process group that this rank used."""

    ranks: tuple[int, ...]
    operations: int


class Origin(NamedTuple):
    """A call in a file that Inductor wrote, with the layers that it computes, in the file's order."""

    file: str
    region: str
    kernel: str
    layers: tuple[tuple[str, str], ...]
    """Each one's path from the compiled module, and its class."""


@dataclass(frozen=True)
class Context:
    pauses: tuple[Pause, ...] = ()
    """The runs of Python's garbage collector."""
    compilations: tuple[Compilation, ...] = ()
    groups: tuple[Group, ...] = ()
    origins: tuple[Origin, ...] = ()
    step_ends: tuple[int, ...] = ()
    """When the program called `step()` on a profiler that has no schedule, and so makes no labels."""
    libraries: tuple[str, ...] = ()
    """The installed packages among the frames, as the first part of their files' names."""
    own_pauses: tuple[Pause, ...] = ()
    """When the recorder looked through a model that it had not seen before."""

    def __or__(self, other: "Context") -> "Context":
        def both(name: str) -> Any:
            own, others = getattr(self, name), getattr(other, name)
            known = set(own) if name != "groups" else set()
            return own + tuple(item for item in others if item not in known)

        return Context(**{part.name: both(part.name) for part in fields(self)})

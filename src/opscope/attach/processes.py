"""Finds the processes to attach to, and says why one cannot be attached to."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opscope.errors import ProfilerError
from opscope.utils.control_groups import text_of

_PYTHON = re.compile(r"/(?:lib)?python3\.(\d+)[^/]*$")
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_OLDEST_PYTHON = 10


@dataclass(frozen=True)
class Target:
    pid: int

    @property
    def folder(self) -> Path:
        return Path("/proc", str(self.pid))

    def status(self, field: str) -> list[str]:
        """Return the words of a line of the process's status, or none if the process is gone."""
        match = re.search(rf"^{field}:(.*)", _read(self.folder / "status"), re.M)
        return match[1].split() if match else []

    @property
    def is_alive(self) -> bool:
        return self.status("State")[:1] not in ([], ["Z"], ["X"])

    @property
    def is_stopped(self) -> bool:
        return self.status("State")[:1] == ["T"]

    @cached_property
    def user(self) -> int:
        return int(self.status("Uid")[1])

    @cached_property
    def environment(self) -> dict[str, str]:
        """The variables with which it started."""
        entries = (entry.partition("=") for entry in _read(self.folder / "environ").split("\0"))
        return {name: value for name, _, value in entries if name}

    @cached_property
    def mappings(self) -> list[str]:
        return _read(self.folder / "maps").replace(" (deleted)", "").splitlines()

    @cached_property
    def python_mappings(self) -> list[str]:
        return [mapping for mapping in self.mappings if _PYTHON.search(mapping)]

    @cached_property
    def python_minor(self) -> int | None:
        match = _PYTHON.search(self.python_mappings[0]) if self.python_mappings else None
        return int(match[1]) if match else None

    @property
    def has_torch(self) -> bool:
        return any("libtorch_python" in mapping for mapping in self.mappings)

    def children(self) -> list["Target"]:
        pids = (int(name) for name in os.listdir("/proc") if name.isdecimal())
        return [
            child
            for child in map(Target, sorted(pids))
            if child.status("PPid") == [str(self.pid)] and child.is_alive
        ]


def _read(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _check_rights(target: Target) -> None:
    """To open a process's memory needs the same rights as to debug it."""
    try:
        os.close(os.open(target.folder / "mem", os.O_RDWR))
    except PermissionError:
        scope = text_of(_YAMA).strip()
        if os.geteuid() == 0:
            remedy = "In a container, add the capability SYS_PTRACE."
        elif target.user == os.geteuid() and scope not in ("", "0"):
            remedy = f"{_YAMA} is {scope}. Use sudo, or set it to 0."
        else:
            remedy = "Run the command as the job's user, or with sudo."
        raise ProfilerError(f"You lack the rights to debug process {target.pid}. {remedy}") from None


def _check_job(target: Target) -> None:
    pid = target.pid
    _check_rights(target)
    if target.python_minor is None:
        raise ProfilerError(f"Process {pid} is not Python, and has no child that uses torch.")
    if not target.has_torch:
        raise ProfilerError(f"Process {pid} has not imported torch, so there are no ops to record.")
    if target.python_minor < _OLDEST_PYTHON:
        raise ProfilerError(
            f"Process {pid} runs Python 3.{target.python_minor}, which is too old for opscope."
        )
    if any(
        os.readlink(target.folder / "ns" / kind) != os.readlink(f"/proc/self/ns/{kind}")
        for kind in ("pid", "net")
    ):
        raise ProfilerError(
            f"Process {pid} is in another container. Run opscope attach inside that container."
        )


def _ranks_below(parent: Target) -> Iterator[Target]:
    """A launcher gives each rank its number. The ranks' own children inherit that number, and do not count."""

    def rank_of(target: Target) -> str | None:
        return target.environment.get("LOCAL_RANK", target.environment.get("RANK"))

    for child in parent.children():
        if rank_of(child) not in (None, rank_of(parent)):
            yield from _jobs_in(child) or [child]
        elif not child.has_torch:
            yield from _ranks_below(child)


def _jobs_in(target: Target) -> list[Target]:
    """Return the ranks of a launcher, or the process itself, or the programs that a shell has started."""
    if ranks := list(_ranks_below(target)):
        # Lightning and the like are rank 0 themselves, and start only the other ranks.
        is_a_rank = target.has_torch and all(rank.environment.get("LOCAL_RANK", "0") != "0" for rank in ranks)
        return [target, *ranks] if is_a_rank else ranks
    if target.has_torch:
        return [target]
    return [job for child in target.children() for job in _jobs_in(child)]


def find_targets(pids: list[int]) -> list[Target]:
    found: dict[Target, None] = {}
    for given in map(Target, pids):
        if not given.is_alive:
            raise ProfilerError(f"There is no running process {given.pid}.")
        process = Target(int(given.status("Tgid")[0]))  # `top -H` shows the ids of threads.
        _check_rights(process)
        found |= dict.fromkeys(_jobs_in(process) or [process])
    for target in found:
        _check_job(target)
    return list(found)

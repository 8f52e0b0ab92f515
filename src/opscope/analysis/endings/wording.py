"""Sentences on what a process was doing, and on how it ended."""

from collections.abc import Iterable

from opscope.analysis.endings.places import UNKNOWN_LINE
from opscope.analysis.endings.process import Doing, Process
from opscope.analysis.ranks.wording import as_ranges
from opscope.units import format_time

# The monitor runs only on Linux, but a status may be read anywhere.
_SIGNALS = {1: "SIGHUP", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV", 15: "SIGTERM"}


def ranks_in_words(ranks: Iterable[int]) -> str:
    numbers = sorted(ranks)
    return f"rank {numbers[0]}" if len(numbers) == 1 else f"ranks {as_ranges(numbers)}"


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def how_it_ended(process: Process) -> str:
    """Return words that can follow "it", such as "failed with KeyError at train.py(3): main"."""
    ending = process.ending
    at_line = "" if process.place == UNKNOWN_LINE else f" at {process.place}"
    if ending is None:
        return f"was last seen{at_line}"
    signal = _SIGNALS.get(ending.signal, f"signal {ending.signal}")
    return {
        "success": "had reached the end of its program",
        "exit": f"exited with a failure status{at_line}",
        "error": f"failed with {ending.error}{at_line}",
        "signal": f"was ended by {signal}{at_line}",
        "crash": f"crashed with {signal}{at_line}",
    }[ending.kind]


def silence(process: Process) -> str:
    progress = process.progress
    length = format_time(progress.silent_ns / 1000)
    if not progress.steps:
        entered = any(group.entered for group in process.groups.values())
        return f"No {'collective' if entered else 'op'} had begun for {length}."
    usual = f" A step usually takes {format_time(progress.usual_ns / 1000)}." if progress.usual_ns else ""
    return f"After {progress.steps:,} steps, the next was unfinished for {length}.{usual}"


def activity(process: Process) -> str:
    if process.doing in (Doing.COMPILING, Doing.IMPORTING):
        return f"It was {process.doing.name.lower()}."
    if process.is_working:
        return (
            "It was still running ops."
            if process.progress.without_ops_ns is not None
            else "It was computing."
        )
    in_op = f" in {process.op}" if process.op else ""
    if process.is_blocked:
        return f"It was blocked{in_op}, and used almost no CPU."
    return f"It kept a core busy{in_op}, but began no op."

"""What the profiler's objects give when they are called, read or iterated."""

import ast

from codemods import known
from codemods.flow.values import Kind, external
from codemods.names.references import LABEL, LEGACY_PROFILE, NEW_CLASSES, PROFILE, fails_today
from codemods.source import last_name, string_value
from opscope_compat.moves import (
    ATTRIBUTES,
    BINDINGS,
    KEYWORDS,
    OLD_MODULES,
    PROFILER,
    UTIL,
    Owner,
    keywords_of,
)

_RESULT_CLASSES = {"EventList": Kind.EVENTS, "FunctionEvent": Kind.EVENT, "FunctionEventAvg": Kind.ROW}
OLD_CLASSES = {PROFILE: Kind.PROFILE, LEGACY_PROFILE: Kind.PROFILE, LABEL: Kind.LABEL} | {
    f"{module}.{name}": kind for module in OLD_MODULES for name, kind in _RESULT_CLASSES.items()
}
_HOMES = ("torch.autograd", BINDINGS)
TORCH_PROFILE_NAMES = tuple(name for name in NEW_CLASSES if name.startswith("torch."))
NEW_CALLABLES = {
    **dict.fromkeys(TORCH_PROFILE_NAMES, Kind.TORCH_PROFILE),
    **dict.fromkeys(("opscope.profile", "opscope.load", "opscope.standalone.profile"), Kind.TORCH_PROFILE),
    **dict.fromkeys(
        ("torch.profiler.record_function", "torch.profiler.profiler.record_function"), Kind.LABEL
    ),
    **{f"{UTIL}.{name}": Kind.TEXT for name in ("_format_memory", "_build_table")},
    **{f"{home}._disable_profiler": Kind.KINETO_RESULT for home in (*_HOMES, PROFILER)},
    **{f"{home}.{prefix}KinetoEvent": Kind.KINETO_EVENT for home in _HOMES for prefix in ("", "_")},
    **{f"{home}.{prefix}ProfilerResult": Kind.KINETO_RESULT for home in _HOMES for prefix in ("", "_")},
}
TRACE_HANDLER = external("a.TraceHandler")
"""What `tensorboard_trace_handler()` gives. It only exports the profiler that it is called with."""

# A kind in a list stands for a list of them.
Result = Kind | list[Kind]
_TIMES = [f"{own}{device}_time_total" for own in ("", "self_") for device in ("cpu", "cuda", "device")]
_OF_EVENT: dict[str, Result] = {
    "cpu_parent": Kind.EVENT,
    "cpu_children": [Kind.EVENT],
    "kernels": [Kind.KERNEL],
    **dict.fromkeys(_TIMES, Kind.TIME),
}
FIELDS: dict[Kind, dict[str, Result]] = {
    Kind.PROFILE: {
        "function_events": Kind.EVENTS,
        "kineto_results": Kind.KINETO_RESULT,
        "self_cpu_time_total": Kind.TIME,
    },
    Kind.TORCH_PROFILE: {"profiler": Kind.PROFILE},
    Kind.EVENT: {**_OF_EVENT, "time_range": Kind.INTERVAL, "__dict__": Kind.EVENT_FIELDS},
    Kind.INTERVAL: {"start": Kind.TIME, "end": Kind.TIME},
    Kind.ROW: {**_OF_EVENT, "__dict__": Kind.ROW_FIELDS},
}
_SUMMARIES: dict[str, Result] = {"key_averages": Kind.ROWS, "total_average": Kind.ROW, "table": Kind.TEXT}
METHODS: dict[Kind, dict[str, Result]] = {
    Kind.PROFILE: {**_SUMMARIES, "__enter__": Kind.PROFILE, "__str__": Kind.TEXT},
    Kind.TORCH_PROFILE: {**_SUMMARIES, "__enter__": Kind.TORCH_PROFILE, "events": Kind.EVENTS},
    Kind.EVENTS: {**_SUMMARIES, "pop": Kind.EVENT, "copy": [Kind.EVENT], "__str__": Kind.TEXT},
    Kind.ROWS: {**_SUMMARIES, "pop": Kind.ROW, "copy": [Kind.ROW], "__str__": Kind.TEXT},
    Kind.ROW: {"add": Kind.ROW},
    Kind.EVENT_FIELDS: {"copy": Kind.EVENT_FIELDS},
    Kind.ROW_FIELDS: {"copy": Kind.ROW_FIELDS},
    Kind.INTERVAL: {"elapsed_us": Kind.TIME},
    Kind.LABEL: {"__enter__": Kind.LABEL},
    Kind.KINETO_RESULT: {"events": [Kind.KINETO_EVENT]},
    Kind.TEXT: dict.fromkeys(
        ("strip", "rstrip", "lstrip", "encode", "format", "lower", "upper", "getvalue", "read"), Kind.TEXT
    ),
}
ITEMS = {Kind.EVENTS: Kind.EVENT, Kind.ROWS: Kind.ROW}
FIELDS_OF = {Kind.EVENT_FIELDS: Kind.EVENT, Kind.ROW_FIELDS: Kind.ROW}
DATA = (Kind.TEXT, Kind.TIME, Kind.INTERVAL, Kind.LABEL, Kind.MOCK)
"""Handing these to other code tells it nothing about which profiler they came from."""

OWNERS = {
    Kind.PROFILE: Owner.PROFILE,
    Kind.TORCH_PROFILE: Owner.TORCH_PROFILE,
    Kind.EVENTS: Owner.EVENTS,
    Kind.ROWS: Owner.EVENTS,
    Kind.EVENT: Owner.EVENT,
    Kind.ROW: Owner.ROW,
    Kind.KERNEL: Owner.KERNEL,
    Kind.LABEL: Owner.LABEL,
    Kind.KINETO_RESULT: Owner.KINETO_RESULT,
    Kind.KINETO_EVENT: Owner.KINETO_EVENT,
}
TELLING_ATTRIBUTES = {name for name in ATTRIBUTES if "cuda_" in name or name.endswith("_us")}
"""Names that are rarely anyone else's, and so are reported even on an object that we know nothing of."""
SUCCESSORS = {old: move.torch.split()[0] for old, move in ATTRIBUTES.items() if move.torch}
WATCHED_MEMBERS = {*ATTRIBUTES, *SUCCESSORS.values(), "function_events", "kineto_results"}
"""Members that matter whatever they are read off."""
INSPECTING = ("signature", "getfullargspec", "getargspec")
TELLING_METHODS = {"key_averages", "export_stacks"}
"""Whatever has one of these is taken for a profiler of unknown origin."""
OLD_KEYWORDS = {old for _, old in KEYWORDS}
OPTION_NAMES = OLD_KEYWORDS.union(*known.KEYWORDS.values())
LOST_BY_PROFILE = keywords_of(PROFILE).keys() - known.KEYWORDS[PROFILE]
"""The old profile's keywords that now raise."""


def callee_in_table(name: str) -> str:
    """The name under which the table has the keywords of a class that several modules offer."""
    short = name.rpartition(".")[2]
    if name in TORCH_PROFILE_NAMES:
        return known.TORCH_PROFILE
    return f"{UTIL}.{short}" if short in _RESULT_CLASSES else name


def is_layout_only(call: ast.Call) -> bool:
    """Whether a method of a table's text only splits it into lines, or replaces their ends."""
    name = last_name(call.func)
    return name == "splitlines" or (
        name in ("split", "replace") and string_value(next(iter(call.args), None)) == "\n"
    )


def looks_like_old_name(node: ast.AST) -> str | None:
    """The changed name that `anything.autograd.profiler.profile` and the like would be, were it torch's."""
    if not isinstance(node, ast.Attribute) or not isinstance(node.value, ast.Attribute):
        return None
    package, module = last_name(node.value.value), node.value.attr
    if "autograd" not in package + module:
        return None
    old = f"torch.{package}.{module}.{node.attr}"
    return old if old == PROFILE or fails_today(old) else None


def looks_like_old_call(call: ast.Call) -> bool:
    return last_name(call.func) == "profile" and any(
        keyword.arg in LOST_BY_PROFILE for keyword in call.keywords
    )

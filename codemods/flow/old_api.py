"""What the profiler's objects give when they are called, read or iterated."""

import ast

from codemods.flow.values import Thing
from codemods.names.references import LABEL, LEGACY_PROFILE, PROFILE, fails_today
from codemods.source import keyword_value, last_name
from opscope_compat.moves import ATTRIBUTES, OLD_MODULES, Owner

OLD_CLASSES = {PROFILE: Thing.PROFILE, LEGACY_PROFILE: Thing.PROFILE, LABEL: Thing.LABEL} | {
    f"{module}.{name}": thing
    for module in OLD_MODULES
    for name, thing in (
        ("EventList", Thing.EVENTS),
        ("FunctionEvent", Thing.EVENT),
        ("FunctionEventAvg", Thing.ROW),
    )
}
_HOMES = ("torch.autograd", "torch._C._autograd")
NEW_CALLABLES = {
    **dict.fromkeys(("torch.profiler.profile", "torch.profiler.profiler.profile"), Thing.TORCH_PROFILE),
    **dict.fromkeys(("opscope.profile", "opscope.load", "opscope.standalone.profile"), Thing.TORCH_PROFILE),
    **dict.fromkeys(
        ("torch.profiler.record_function", "torch.profiler.profiler.record_function"), Thing.LABEL
    ),
    **{f"{home}._disable_profiler": Thing.KINETO_RESULT for home in (*_HOMES, "torch.autograd.profiler")},
    **{f"{home}.{prefix}KinetoEvent": Thing.KINETO_EVENT for home in _HOMES for prefix in ("", "_")},
    **{f"{home}.{prefix}ProfilerResult": Thing.KINETO_RESULT for home in _HOMES for prefix in ("", "_")},
}
TORCH_PROFILE_NAMES = ("torch.profiler.profile", "torch.profiler.profiler.profile")

# A thing in a list stands for a list of them.
Result = Thing | list[Thing]
_TIMES = ("cpu_time_total", "self_cpu_time_total", "cuda_time_total", "self_cuda_time_total")
_OF_EVENT: dict[str, Result] = {
    "cpu_parent": Thing.EVENT,
    "cpu_children": [Thing.EVENT],
    "kernels": [Thing.KERNEL],
    **dict.fromkeys(_TIMES, Thing.TIME),
}
FIELDS: dict[Thing, dict[str, Result]] = {
    Thing.PROFILE: {
        "function_events": Thing.EVENTS,
        "kineto_results": Thing.KINETO_RESULT,
        "self_cpu_time_total": Thing.TIME,
    },
    Thing.TORCH_PROFILE: {"profiler": Thing.PROFILE},
    Thing.EVENT: {**_OF_EVENT, "time_range": Thing.INTERVAL},
    Thing.INTERVAL: {"start": Thing.TIME, "end": Thing.TIME},
    Thing.ROW: _OF_EVENT,
}
_SUMMARIES: dict[str, Result] = {"key_averages": Thing.ROWS, "total_average": Thing.ROW, "table": Thing.TEXT}
METHODS: dict[Thing, dict[str, Result]] = {
    Thing.PROFILE: {**_SUMMARIES, "__enter__": Thing.PROFILE, "__str__": Thing.TEXT},
    Thing.TORCH_PROFILE: {**_SUMMARIES, "__enter__": Thing.TORCH_PROFILE, "events": Thing.EVENTS},
    Thing.EVENTS: {**_SUMMARIES, "pop": Thing.EVENT, "copy": [Thing.EVENT], "__str__": Thing.TEXT},
    Thing.ROWS: {**_SUMMARIES, "pop": Thing.ROW, "copy": [Thing.ROW], "__str__": Thing.TEXT},
    Thing.ROW: {"add": Thing.ROW},
    Thing.INTERVAL: {"elapsed_us": Thing.TIME},
    Thing.LABEL: {"__enter__": Thing.LABEL},
    Thing.KINETO_RESULT: {"events": [Thing.KINETO_EVENT]},
    Thing.TEXT: dict.fromkeys(
        ("strip", "rstrip", "lstrip", "encode", "format", "lower", "upper"), Thing.TEXT
    ),
}
ITEMS = {Thing.EVENTS: Thing.EVENT, Thing.ROWS: Thing.ROW}
DATA = (Thing.TEXT, Thing.TIME, Thing.INTERVAL, Thing.LABEL, Thing.MOCK)
"""Handing these to other code tells it nothing about which profiler they came from."""

OWNERS = {
    Thing.PROFILE: Owner.PROFILE,
    Thing.TORCH_PROFILE: Owner.TORCH_PROFILE,
    Thing.EVENTS: Owner.EVENTS,
    Thing.ROWS: Owner.EVENTS,
    Thing.EVENT: Owner.EVENT,
    Thing.ROW: Owner.ROW,
    Thing.KERNEL: Owner.KERNEL,
    Thing.LABEL: Owner.LABEL,
    Thing.KINETO_RESULT: Owner.KINETO_RESULT,
    Thing.KINETO_EVENT: Owner.KINETO_EVENT,
}
TELLING_ATTRIBUTES = {name for name in ATTRIBUTES if "cuda_" in name or name.endswith("_us")}
"""Names that are rarely anyone else's, and so are reported even on an object that we know nothing of."""

_LIST_CHANGES = "append extend insert remove pop clear reverse copy"
_TREE = "_build_tree _populate_cpu_children _remove_dup_nodes _set_backward_stacktraces supported_export_stacks_metrics"
_LIST_FIELDS = "_use_cuda _profile_memory _with_flops _tree_built __dict__ __class__"
NOT_IN_OPSCOPE = {
    thing: set(names.split())
    for thing, names in {
        Thing.PROFILE: "kineto_results entered config use_cpu with_modules experimental_config kineto_activities "
        "profiler_kind _check_finish _prepare_trace _start_trace _parse_kineto_results _prepare_kineto_trace "
        "_start_kineto_trace __dict__ __class__",
        Thing.EVENTS: f"{_LIST_CHANGES} {_TREE} {_LIST_FIELDS}",
        Thing.ROWS: f"export_chrome_trace export_stacks key_averages {_TREE} {_LIST_FIELDS}",
        Thing.EVENT: "stack append_kernel append_cpu_child set_cpu_parent __dict__ __class__",
        Thing.ROW: "stack __dict__ __class__",
        Thing.KERNEL: "interval",
    }.items()
}
"""Old members that opscope's objects lack, or that mean something else there."""
ONLY_IN_SUCCESSORS = {"step", "start", "stop", "events"}
"""Members by which code tells the new profilers from the old."""
NOT_IN_TORCH = {
    "stack",
    "append_kernel",
    "interval",
    "_check_finish",
    "_prepare_kineto_trace",
    "_start_kineto_trace",
}
"""Of those, the ones that torch's own classes no longer serve as they did."""


def looks_like_old_name(node: ast.AST) -> str | None:
    """The changed name that `anything.autograd.profiler.profile` and the like would be, were it torch's."""
    parts: list[str] = []
    while len(parts) < 3 and (name := last_name(node)):
        parts.insert(0, name)
        node = node.value if isinstance(node, ast.Attribute) else ast.Pass()
    if len(parts) < 3 or "autograd" not in parts[0] + parts[1]:
        return None
    old = ".".join(["torch", *parts])
    return old if old == PROFILE or fails_today(old) else None


def looks_like_old_call(call: ast.Call) -> bool:
    return last_name(call.func) == "profile" and keyword_value(call, "use_cuda") is not None

"""What torch.compile has on record: its compilations, their reasons, and where generated kernels came from.

The compiler's private names for that are here.
"""

import gc
import linecache
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from opscope.activity_profilers.common.frame_names import FrameNames
from opscope.trace.compiled import generated_calls, region_id
from opscope.trace.context import Compilation, Origin
from opscope.trace.trace import Trace

_RESUMED = re.compile(r"torch_dynamo_resume_in_(.*?)_at_\d+")
_SOURCES = re.compile(r"\s+# (?:Topologically Sorted |Unsorted )?Source Nodes: \[(.*?)\]")
_OP_CALL = re.compile(r"\s+(?:\w+ = )?(?:extern_kernels|torch\.ops\.(\w+))\.(?:bias_)?(\w+)[\w.]*\(")
_TRITON_CALL = re.compile(r"\s+(\w+)\.run\(")
_LONGEST_REASON = 300

Layer = tuple[str, str]


class _Node(NamedTuple):
    position: int
    layer: Layer | None
    """None for an op of the compiled function itself."""


class _Kernel(NamedTuple):
    name: str
    """As a profile has it."""
    sources: list[str]
    is_fused: bool


def _in_a_line(reason: object) -> str:
    """Dynamo's messages go on with hints and stacks."""
    first, *rest = [line.strip() for line in str(reason or "").strip().splitlines()] or [""]
    explanation = next((line for line in rest if line.startswith("Explanation: ")), "")
    return (explanation.removeprefix("Explanation: ") or first)[:_LONGEST_REASON]


def _described(records: Any, metrics: Any, names: FrameNames, is_resumed: bool) -> Compilation:
    def place(filename: str, line: int, function: str) -> str:
        return names.of_place(filename, line, _RESUMED.sub(r"\1", function))

    start = round(metrics.start_time * 1e9)
    end = (getattr(metrics, "end_time_us", 0) or 0) * 1000
    end = end or start + round((metrics.entire_frame_compile_time_s or 0) * 1e9)
    found = Compilation(str(metrics.compile_id), "", start, end)
    if not metrics.co_name:  # a backward graph, which is compiled at its first use
        return found
    function = metrics.co_filename, metrics.co_name
    found = found._replace(function=place(metrics.co_filename, metrics.co_firstlineno, metrics.co_name))
    if found.is_repeat:
        failures = (
            str(failure)
            for code, its_failures in records.guard_failures.items()
            if (code.co_filename, code.co_name) == function
            for failure in its_failures
        )
        reason = getattr(metrics, "recompile_reason", None) or next(failures, "")
        found = found._replace(recompile_reason=re.sub(r"^\d+/\d+: |\s+# .*", "", _in_a_line(reason)))
    if metrics.fail_reason and not found.is_repeat:
        line = metrics.fail_user_frame_lineno or metrics.co_firstlineno
        is_here = metrics.fail_user_frame_filename == metrics.co_filename
        return found._replace(
            is_abandoned=True,
            break_reason=_in_a_line(metrics.fail_reason),
            break_place=place(metrics.co_filename, line, metrics.co_name) if is_here else found.function,
        )
    for one in records.graph_break_reasons if metrics.restart_reasons or is_resumed else ():
        stack = one.user_stack
        if stack and (stack[0].filename, stack[0].name) == function:
            last = stack[-1]
            reason = (
                "A branch depends on a tensor's value"
                if "generic_jump" in one.reason
                else _in_a_line(one.reason)
            )
            found = found._replace(
                break_reason=reason, break_place=place(last.filename, last.lineno, last.name)
            )
    return found


def seen_in(trace: Trace) -> tuple[Compilation, ...]:
    """Those made during the recording, and the earlier ones whose code ran in it."""
    records = sys.modules.get("torch._dynamo.utils")
    listed = [
        one for one in getattr(records, "get_compilation_metrics", list)() if getattr(one, "start_time", None)
    ]
    if not listed:
        return ()
    regions, functions = {region_id(one.name) for one in trace.signatures}, {one.name for one in trace.frames}
    resumed = {(one.co_filename, match[1]) for one in listed if (match := _RESUMED.match(one.co_name or ""))}
    # The numbers begin anew at torch.compiler.reset(), and the records stay.
    latest = {
        str(one.compile_id): one
        for one in listed
        if one.co_name and one.start_time * 1e9 <= trace.info.end_ns
    }
    names, found = FrameNames(), []
    for metrics in listed:
        is_during = trace.info.start_ns <= metrics.start_time * 1e9 <= trace.info.end_ns
        is_current = latest.get(str(metrics.compile_id)) is metrics
        if is_during or (is_current and (str(metrics.compile_id) in regions or metrics.fail_reason)):
            is_resumed = (metrics.co_filename, _RESUMED.sub(r"\1", metrics.co_name or "")) in resumed
            one = _described(records, metrics, names, is_resumed)
            if is_during or not one.is_abandoned or one.function in functions:
                found.append(one)
    return tuple(found)


def _innermost_layer(node: torch.fx.Node) -> Layer | None:
    """From Dynamo's spelling, such as `L['self']._modules['blocks'].0`, to `blocks.0`."""
    if not (stack := node.meta.get("nn_module_stack")):
        return None
    path, cls = list(stack.values())[-1]
    words = re.findall(r"\w+", re.sub(r"getattr\(|[LG]\['\w+'\]", "", path))
    return ".".join(word for word in words if word != "_modules"), getattr(cls, "__name__", str(cls))


def _nodes_by_region() -> dict[str, dict[str, _Node]]:
    """Of each graph that Dynamo still holds. These are forward graphs."""
    graphs = (thing for thing in gc.get_objects() if issubclass(type(thing), torch.fx.GraphModule))
    return {
        str(graph.meta["dynamo_compile_id"]): {
            node.name: _Node(position, _innermost_layer(node))
            for position, node in enumerate(graph.graph.nodes)
        }
        for graph in graphs
        if "dynamo_compile_id" in vars(graph).get("meta", ())
    }


def _kernels_of(file: str) -> Iterator[_Kernel]:
    """Each call, with the nodes of the comment above it."""
    sources: list[str] = []
    for line in linecache.getlines(file):
        if comment := _SOURCES.match(line):
            sources = comment[1].split(", ")
        elif call := _OP_CALL.match(line):
            yield _Kernel(f"{call[1] or 'aten'}::{call[2]}", sources, is_fused=False)
            sources = []
        elif call := _TRITON_CALL.match(line):
            yield _Kernel(call[1], sources, is_fused=True)
            sources = []


def _layers_of(kernel: _Kernel, graph: dict[str, _Node]) -> tuple[Layer, ...]:
    """Empty unless all are known. A backward kernel names forward nodes only because it uses their values."""
    if not set(kernel.sources) <= graph.keys():
        return ()
    nodes = sorted((graph[name] for name in kernel.sources), key=lambda node: node.position)
    if not kernel.is_fused:
        nodes = nodes[-1:]  # the others make its inputs, in an earlier kernel
    layers = tuple(node.layer for node in nodes if node.layer)
    return layers if len(layers) == len(nodes) else ()


def origins_in(trace: Trace) -> tuple[Origin, ...]:
    places = dict.fromkeys((calls.file, calls.region) for calls in generated_calls(trace))
    trace.release()
    graphs = _nodes_by_region() if places else {}
    return tuple(
        Origin(file, region, kernel.name, _layers_of(kernel, graphs.get(region, {})))
        for file, region in places
        for kernel in _kernels_of(file)
    )

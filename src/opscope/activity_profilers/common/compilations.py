"""Reads torch.compile's records: its compilations, their reasons, and the layers behind generated kernels.

This module holds the private names of torch.compile that are needed for that.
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
from opscope.trace.records import without_line
from opscope.trace.trace import Trace

_RESUMED = re.compile(r"torch_dynamo_resume_in_(.*?)_at_\d+")
_SOURCES = re.compile(r"\s+# (?:Topologically Sorted |Unsorted )?Source Nodes: \[(.*?)\]")
_OP_CALL = re.compile(r"\s+(?:\w+ = )?(?:extern_kernels|torch\.ops\.(\w+))\.(?:bias_)?(\w+)[\w.]*\(")
_TRITON_CALL = re.compile(r"\s+(\w+)\.run\(")
_MOST_RECORDS = 10_000
_LONGEST_REASON = 300
_COMPARED_VALUE = re.compile(r" (?:[=!]=|(?:not )?in) .*")
# A quoted text, perhaps cut off. Dynamo also quotes the names of variables, submodules and tensors.
_QUOTED = re.compile(
    r"""(\b[LG]\[|\._(?:modules|parameters|buffers)\[)?('(?:\\.|[^'])*'?|"(?:\\.|[^"])*"?)"""
)
_TENSOR = re.compile(r"tensor '(.*)'( [\w ]+ mismatch.*)")
_CONSTANT = re.compile(r"(?<=ConstantVariable\().*")

Layer = tuple[str, str]


class _Node(NamedTuple):
    position: int
    layer: Layer | None
    """The path and class of the module, or None for an op of the compiled function itself."""


class _Kernel(NamedTuple):
    name: str  # as it appears in a profile
    sources: list[str]
    is_fused: bool


def _summary(reason: object) -> str:
    """Return one line from a message of Dynamo's, without the hints and stacks that follow."""
    first, *rest = [line.strip() for line in str(reason or "").strip().splitlines()] or [""]
    explanation = next((line for line in rest if line.startswith("Explanation: ")), "")
    return _CONSTANT.sub("...)", explanation.removeprefix("Explanation: ") or first)[:_LONGEST_REASON]


def _without_values(guard: str) -> str:
    """Keep the source of a failed guard, and drop the program's data: compared values, and keys of dicts."""
    guard = re.sub(r"^\d+/\d+: ", "", guard)
    if tensor := _TENSOR.match(guard):
        return f"tensor '{_without_values(tensor[1])}'{tensor[2].partition('  #')[0]}"
    guard = _QUOTED.sub(lambda quoted: quoted[0] if quoted[1] else "...", guard)
    return _COMPARED_VALUE.sub(" changed", re.sub(r"\s+# .*", "", guard))


def _described(records: Any, metrics: Any, names: FrameNames, is_resumed: bool) -> Compilation:
    def place(filename: str, line: int, function: str) -> str:
        return names.of_place(filename, line, _RESUMED.sub(r"\1", function))

    start = round(metrics.start_time * 1e9)
    end = (getattr(metrics, "end_time_us", 0) or 0) * 1000
    end = end or start + round((metrics.entire_frame_compile_time_s or 0) * 1e9)
    result = Compilation(str(metrics.compile_id), "", start, end)
    if not metrics.co_name:  # a backward graph, which is compiled at its first use
        return result
    function = metrics.co_filename, metrics.co_name
    result = result._replace(function=place(metrics.co_filename, metrics.co_firstlineno, metrics.co_name))
    if result.is_repeat:
        failures = (
            str(failure)
            for code, its_failures in records.guard_failures.items()
            if (code.co_filename, code.co_name) == function
            for failure in its_failures
        )
        reason = getattr(metrics, "recompile_reason", None) or next(failures, "")
        result = result._replace(recompile_reason=_without_values(_summary(reason)))
    if metrics.fail_reason and not result.is_repeat:
        line = metrics.fail_user_frame_lineno or metrics.co_firstlineno
        is_here = metrics.fail_user_frame_filename == metrics.co_filename
        return result._replace(
            is_abandoned=True,
            break_reason=_summary(metrics.fail_reason),
            break_place=place(metrics.co_filename, line, metrics.co_name) if is_here else result.function,
        )
    for graph_break in records.graph_break_reasons if metrics.restart_reasons or is_resumed else ():
        stack = graph_break.user_stack
        if stack and (stack[0].filename, stack[0].name) == function:
            reason = _summary(graph_break.reason)
            if "generic_jump" in graph_break.reason:
                reason = "A branch depends on a tensor's value"
            break_place = place(stack[-1].filename, stack[-1].lineno, stack[-1].name)
            result = result._replace(break_reason=reason, break_place=break_place)
    return result


def keep_more_records() -> None:
    """Dynamo keeps the records of its last 64 compilations, and a large model has more."""
    records: Any = sys.modules.get("torch._dynamo.utils")
    limit = getattr(getattr(records, "_compilation_metrics", None), "maxlen", None)
    if limit is not None and limit < _MOST_RECORDS and hasattr(records, "set_compilation_metrics_limit"):
        records.set_compilation_metrics_limit(_MOST_RECORDS)


def seen_in(trace: Trace) -> tuple[Compilation, ...]:
    """Return the compilations made during the recording, and the earlier ones whose code ran in it."""
    records = sys.modules.get("torch._dynamo.utils")
    all_metrics: Any = getattr(records, "get_compilation_metrics", list)()
    listed = [metrics for metrics in all_metrics if getattr(metrics, "start_time", None)]
    if not listed:
        return ()
    regions = {region_id(signature.name) for signature in trace.signatures}
    functions = {without_line(frame.name) for frame in (*trace.frames, *trace.lines)}
    resumed = set()
    latest = {}  # torch.compiler.reset() restarts the ids, but keeps the old records
    for metrics in listed:
        if match := _RESUMED.match(metrics.co_name or ""):
            resumed.add((metrics.co_filename, match[1]))
        if metrics.co_name and metrics.start_time * 1e9 <= trace.info.end_ns:
            latest[str(metrics.compile_id)] = metrics
    names = FrameNames()
    compilations = []
    for metrics in listed:
        is_during = trace.info.start_ns <= metrics.start_time * 1e9 <= trace.info.end_ns
        is_current = latest.get(str(metrics.compile_id)) is metrics
        if is_during or (is_current and (str(metrics.compile_id) in regions or metrics.fail_reason)):
            is_resumed = (metrics.co_filename, _RESUMED.sub(r"\1", metrics.co_name or "")) in resumed
            compilation = _described(records, metrics, names, is_resumed)
            if is_during or not compilation.is_abandoned or without_line(compilation.function) in functions:
                compilations.append(compilation)
    return tuple(compilations)


def _innermost_layer(node: torch.fx.Node) -> Layer | None:
    """Return the node's module, with a path such as `blocks.0` for `L['self']._modules['blocks'].0`."""
    if not (stack := node.meta.get("nn_module_stack")):
        return None
    path, cls = list(stack.values())[-1]
    words = re.findall(r"\w+", re.sub(r"getattr\(|[LG]\['\w+'\]", "", path))
    return ".".join(word for word in words if word != "_modules"), getattr(cls, "__name__", str(cls))


def _nodes_by_region() -> dict[str, dict[str, _Node]]:
    """Return the nodes of each graph that Dynamo still holds. These are all forward graphs."""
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
    """Yield each kernel call in a generated file, with the graph nodes that the comment above it names."""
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
    """Return the kernel's layers if all of them are known, and an empty tuple otherwise."""
    # A backward kernel names some forward nodes only because it reads their values.
    if not set(kernel.sources) <= graph.keys():
        return ()
    nodes = sorted((graph[name] for name in kernel.sources), key=lambda node: node.position)
    if not kernel.is_fused:
        nodes = nodes[-1:]  # the others make its inputs, in an earlier kernel
    layers = tuple(node.layer for node in nodes if node.layer)
    return layers if len(layers) == len(nodes) else ()


def origins_in(trace: Trace) -> tuple[Origin, ...]:
    files = dict.fromkeys((calls.file, calls.region) for calls in generated_calls(trace))
    trace.release()
    graphs = _nodes_by_region() if files else {}
    return tuple(
        Origin(file, region, kernel.name, _layers_of(kernel, graphs.get(region, {})))
        for file, region in files
        for kernel in _kernels_of(file)
    )

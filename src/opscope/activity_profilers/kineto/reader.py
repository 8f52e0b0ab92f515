"""Reads the result of torch's collector, asking each event for as little as the options need."""

import json
import os
from dataclasses import replace
from typing import Any

import msgspec

from opscope.activity_profilers.common.device_activities import collective_details
from opscope.activity_profilers.common.frame_names import without_address
from opscope.activity_profilers.common.owners import device_numbers
from opscope.activity_profilers.kineto.device import ActivityReader, category_of
from opscope.activity_profilers.kineto.owners import KinetoOwners
from opscope.config import ProfilerConfig
from opscope.torch_internals import OPTIMIZER_STEP_CODE, EventType
from opscope.trace.builder import TraceBuilder
from opscope.trace.contents import TraceInfo
from opscope.trace.records import (
    ALL_REDUCE_NAME,
    COLLECTIVE_NAME,
    MEMORY_NAME,
    OUT_OF_MEMORY_NAME,
    USER_SCOPE,
    Frame,
    Signature,
    Track,
    as_tuples,
)
from opscope.trace.tables import NONE
from opscope.trace.trace import Trace

_STEP_NAME = f"optimizer.py({OPTIMIZER_STEP_CODE.co_firstlineno}): {OPTIMIZER_STEP_CODE.co_name}"
_NO_THREAD = 2**31  # torch puts a larger number where it does not know the thread


class KinetoReader:
    def __init__(self, config: ProfilerConfig, times_with_events: bool) -> None:
        self._config = config
        self._times_with_events = times_with_events
        self._builder = TraceBuilder()
        self._activities = ActivityReader()
        self._signatures: dict[Any, int] = {}
        self._values: dict[str, int] = {}
        self._tracks: dict[int, int] = {}
        self._python_starts: set[int] = set()
        self._allocation_times: set[int] = set()
        self._end_ns = 0
        self._last_step = NONE
        self._step_frame = ""

    def read(self, result: Any, end_ns: int) -> Trace:
        config = self._config
        self._end_ns = end_ns
        self._owners = KinetoOwners(end_ns)
        events = self._without_activities(result.events()) if config.device else result.events()
        truncated = len(events) > config.max_events
        if truncated:
            events = sorted(events, key=lambda event: event.start_ns())[: config.max_events]
        if config.with_stack or config.profile_memory:
            for event in events:  # the tree does not know the system's thread ids
                thread = event.start_thread_id()
                if thread not in self._tracks and thread < _NO_THREAD and not int(event.device_type()):
                    self._track(event)
            self._read_tree(result.experimental_event_tree(), events[-1].start_ns() if truncated else None)
        self._read_spans(events)
        info = TraceInfo(start_ns=result.trace_start_ns(), end_ns=end_ns, truncated=truncated)
        trace = self._builder.build(info)
        trace = replace(trace, sightings=self._owners.finish(end_ns), owners=self._owners.infos)
        return self._activities.join(trace, events[-1].start_ns() if truncated else 0)

    def _without_activities(self, events: list[Any]) -> list[Any]:
        rest = []
        for event in events:
            name = event.name()
            if name not in (MEMORY_NAME, OUT_OF_MEMORY_NAME) and (category := category_of(event, name)):
                self._activities.add(event, name, category)
            else:
                rest.append(event)
        return rest

    def _track(self, event: Any) -> int:
        thread = event.start_thread_id()
        track = self._tracks.get(thread)
        if track is None:
            new_track = Track(os.getpid(), event.device_resource_id(), thread)
            track = self._tracks[thread] = self._builder.tracks[new_track]
        return track

    def _read_spans(self, events: list[Any]) -> None:
        builder = self._builder
        for event in events:
            start = event.start_ns()
            if start in self._python_starts and not event.correlation_id():
                continue
            name = event.name()
            # The tree has no roots on a device, so it lacks what was allocated there outside any op or call.
            if name == OUT_OF_MEMORY_NAME or (name == MEMORY_NAME and start not in self._allocation_times):
                builder.add_allocation(
                    time=start,
                    track=self._track(event),
                    nbytes=event.nbytes(),
                    device_type=int(event.device_type()),
                    device_index=event.device_index(),
                    failed=name == OUT_OF_MEMORY_NAME,
                )
            if name in (MEMORY_NAME, OUT_OF_MEMORY_NAME):
                continue
            if self._config.device is not None:
                builder.correlations[len(builder.spans)] = event.correlation_id()
            length = event.duration_ns()
            end = start + length if 0 <= length <= self._end_ns else max(start, self._end_ns)  # if left open
            end_thread = event.end_thread_id()
            ends_elsewhere = end_thread != event.start_thread_id() and 0 < end_thread < _NO_THREAD
            is_async = ends_elsewhere or event.is_async()
            device_ns = 0
            if self._times_with_events and not is_async:
                device_ns = max(0, event.cuda_elapsed_us()) * 1000
            signature, values = self._signature(event, name, device_ns > 0)
            sequence = event.sequence_nr()
            builder.add_span(
                start=start,
                end=end,
                signature=signature,
                track=self._track(event),
                sequence=sequence,
                forward_thread=event.fwd_thread_id() if sequence >= 0 else 0,
                is_async=is_async,
                values=values,
                args=self._args(event, name),
                device_ns=device_ns,
            )

    def _args(self, event: Any, name: str) -> int:
        args = {}
        if name == COLLECTIVE_NAME and hasattr(event, "extra_meta"):
            args = collective_details(event.extra_meta())
        elif self._config.record_shapes and not name.startswith("aten::") and hasattr(event, "kwinputs"):
            args = event.kwinputs()
        if not args:
            return NONE
        return self._builder.texts[msgspec.json.encode(args, enc_hook=lambda _: None).decode()]

    def _signature(self, event: Any, name: str, timed_by_events: bool) -> tuple[int, int]:
        config = self._config
        scope = event.scope()
        has_overload = config.experimental_config and hasattr(event, "overload_name")
        overload = event.overload_name() if has_overload else ""
        inputs: tuple[Any, ...] = ()
        values = NONE
        if config.record_shapes:
            if hasattr(event, "structured_input_shapes"):
                layout = (event.structured_input_shapes(), event.structured_input_strides())
            else:
                layout = (event.shapes(), [])
            inputs = (*layout, event.dtypes(), event.flops() if config.with_flops else 0)
            values = self._values_of(event.concrete_inputs())
        key = (name, scope, timed_by_events, overload, inputs and repr(inputs))
        number = self._signatures.get(key)
        if number is None:
            signature = Signature.of_scope(
                name, scope, *as_tuples(inputs), timed_by_events=timed_by_events, overload_name=overload
            )
            number = self._signatures[key] = self._builder.signatures[signature]
        return number, values

    def _values_of(self, numbers: list[Any]) -> int:
        key = repr(numbers)
        if key not in self._values:
            text = json.dumps(numbers, default=lambda _: None)
            is_empty = all(number is None for number in numbers)
            self._values[key] = NONE if is_empty else self._builder.texts[text]
        return self._values[key]

    def _read_tree(self, roots: list[Any], until: int | None) -> None:
        """Read the addresses and the Python calls, which are only in the event tree."""
        sights_inputs = self._config.profile_memory and self._config.record_shapes and self._config.with_stack
        pending = [(root, False) for root in reversed(roots)]
        while pending:
            node, in_op = pending.pop()
            if until is not None and node.start_time_ns > until:
                continue
            tag = node.tag
            if sights_inputs and tag == EventType.TorchOp and (not in_op or node.name == ALL_REDUCE_NAME):
                fields = node.extra_fields
                in_op = in_op or int(fields.scope) != USER_SCOPE
                self._owners.of_inputs(fields.inputs, node.start_time_ns)
            pending += ((child, in_op) for child in reversed(node.children))
            if tag in (EventType.PyCall, EventType.PyCCall):
                self._read_python_call(node)
            elif tag == EventType.Allocation:
                self._read_allocation(node)

    def _track_of_node(self, node: Any) -> int:
        thread = node.start_tid
        if thread not in self._tracks:
            self._tracks[thread] = self._builder.tracks[Track(os.getpid(), thread, thread)]
        return self._tracks[thread]

    def _read_python_call(self, node: Any) -> None:
        start = node.start_time_ns
        self._python_starts.add(start)
        if node.start_tid >= _NO_THREAD:
            return
        try:
            name = node.name
        except UnicodeDecodeError:  # torch 2.13 reads the names of freed code, such as an import's
            name = "<unknown>"
        builder = self._builder
        owner = NONE
        if name.startswith("nn.Module: ") and (module := node.extra_fields.module):
            owner = self._owners.of_module(module, start)
        elif name.endswith(_STEP_NAME):
            self._last_step = len(builder.calls)
            self._step_frame = name
        elif (
            name.endswith(": _optimizer_step_code")
            and self._last_step != NONE
            and (info := node.extra_fields.optimizer)
        ):
            # torch names the optimizer only here, at the end of the step.
            step = Frame(self._step_frame, owner=self._owners.of_optimizer(info, start))
            builder.set_function(self._last_step, step)
        builder.add_call(
            start=start,
            end=node.end_time_ns if node.end_time_ns >= start else self._end_ns,
            track=self._track_of_node(node),
            function=Frame(without_address(name), owner=owner),
        )

    def _read_allocation(self, node: Any) -> None:
        fields = node.extra_fields
        device_type, device_index = device_numbers(fields.device)
        self._allocation_times.add(node.start_time_ns)
        self._builder.add_allocation(
            time=node.start_time_ns,
            track=self._track_of_node(node),
            nbytes=fields.alloc_size,
            address=fields.ptr,
            total_allocated=fields.total_allocated,
            total_reserved=fields.total_reserved,
            device_type=device_type,
            device_index=device_index,
        )

"""The names, keywords and members that are known to keep working. A use of anything else is reported.

Each table lists the names under the first checked torch release that has them. Every later release up to
`NEWEST_TORCH` has them too. tests/migrate/test_known.py checks the tables against the installed torch.
"""

from opscope_compat.moves import BINDINGS, KB_ADVICE, LEGACY, PROFILER, UTIL, Owner

NEWEST_TORCH = "2.16"
TORCH_PROFILE = "torch.profiler.profile"

Since = dict[str, str]
"""Maps each name to the first release that has it."""


def _since(names_by_release: dict[str, str]) -> Since:
    return {name: release for release, names in names_by_release.items() for name in names.split()}


_NAMES = {
    PROFILER: {
        "1.8": "Any DeviceType EventList FunctionEvent Future Optional emit_nvtx profile record_function torch",
        "1.12": "MEMORY_EVENT_NAME MemRecordsAcc ProfilerActivity ProfilerConfig ProfilerState _ExperimentalConfig "
        "_ProfilerResult _disable_profiler _enable_profiler _filter_name _filter_stack_entry _kineto_step "
        "_prepare_profiler _rewrite_name _supported_activities kineto_available warn",
        "1.13": "OUT_OF_MEMORY_EVENT_NAME emit_itt",
        "2.0": "KinetoStepTracker _ContextDecorator",
        "2.3": "_is_profiler_enabled _run_on_profiler_start _run_on_profiler_stop _set_is_profiler_enabled",
        "2.4": "_ProfilerStats",
        "2.13": "_toggle_collection_dynamic",
    },
    UTIL: {
        "1.12": "DeviceType EventList FormattedTimesMixin FunctionEvent FunctionEventAvg Interval Kernel "
        "MEMORY_EVENT_NAME MemRecordsAcc StringTable _attr_formatter _build_table _filter_name "
        "_filter_stack_entry _format_memory _format_time _format_time_share _rewrite_name attrgetter "
        "bisect defaultdict itertools math namedtuple torch",
        "1.13": "OUT_OF_MEMORY_EVENT_NAME",
        "2.13": "EventMetadata _canonicalize_profiler_events",
    },
    LEGACY: {
        "1.12": "DeviceType EventList FunctionEvent MEMORY_EVENT_NAME ProfilerConfig ProfilerState "
        "_disable_profiler_legacy _enable_profiler_legacy _filter_name _filter_stack_entry "
        "_parse_legacy_records _rewrite_name itertools profile torch",
    },
    "torch.profiler": {
        "1.8": "DeviceType ProfilerAction ProfilerActivity kineto_available profile profiler record_function "
        "schedule tensorboard_trace_handler",
        "1.12": "_ExperimentalConfig _KinetoProfile _supported_activities python_tracer supported_activities",
        "1.13": "RecordScope _utils itt",
        "2.0": "KinetoStepTracker _memory_profiler",
        "2.3": "ExecutionTraceObserver",
        "2.16": "CuspyConfig PerformanceMetricsConfig ProfilerActivityConfig",
    },
    "torch.profiler.profiler": {
        "1.8": "ProfilerAction ProfilerActivity _default_schedule_fn profile schedule tensorboard_trace_handler torch",
        "1.12": "_ExperimentalConfig _KinetoProfile kineto_available supported_activities",
        "2.0": "PROFILER_STEP_NAME",
        "2.3": "ExecutionTraceObserver MemoryProfile MemoryProfileTimeline _ITraceObserver",
        "2.16": "CuspyConfig PerformanceMetricsConfig ProfilerActivityConfig",
    },
    BINDINGS: {
        "1.8": "DeviceType ProfilerEvent _ProfilerDisableOptions _clear_callbacks _disable_profiler "
        "_disable_profiler_legacy _enable_profiler _enable_profiler_legacy _enable_record_function "
        "_prepare_profiler _profiler_enabled _set_empty_test_observer kineto_available",
        "1.12": "SavedTensor _KinetoEvent _ProfilerResult _add_metadata_json _kineto_step "
        "_pop_saved_tensors_default_hooks _profiler_type _push_saved_tensors_default_hooks "
        "_record_function_with_args_enter _record_function_with_args_exit _supported_activities",
        "1.13": "_saved_tensors_hooks_disable _saved_tensors_hooks_enable _saved_tensors_hooks_is_enabled "
        "_saved_tensors_hooks_get_disabled_error_message _soft_assert_raises",
        "2.0": "_unsafe_set_version_counter",
        "2.3": "CreationMeta _get_creation_meta _get_sequence_nr _set_creation_meta",
        "2.13": "TensorGeometry _get_current_graph_task_keep_graph _get_data_attr _make_saved_tensor "
        "_saved_tensors_hooks_set_tracing _toggle_collection_dynamic _top_saved_tensors_default_hooks",
    },
    "torch._C._profiler": {
        "1.13": "ActiveProfilerType ProfilerActivity ProfilerConfig ProfilerState RecordScope _EventType "
        "_ExperimentalConfig _ExtraFields_Allocation _ExtraFields_Backend _ExtraFields_Kineto "
        "_ExtraFields_OutOfMemory _ExtraFields_PyCCall _ExtraFields_PyCall _ExtraFields_TorchOp "
        "_NNModuleInfo _ProfilerEvent _PyFrameState _TensorMetadata",
        "2.0": "_ExtraFields_Vulkan _OptimizerInfo",
        "2.3": "CapturedTraceback _RecordFunctionFast _add_execution_trace_observer _disable_execution_trace_observer "
        "_enable_execution_trace_observer _remove_execution_trace_observer _set_cuda_sync_enabled_val "
        "_set_fwd_bwd_enabled_val _set_record_concrete_inputs_enabled_val gather_traceback symbolize_tracebacks",
        "2.4": "symbolize_addresses",
    },
}
NAMES = {module: _since(names) for module, names in _NAMES.items()}

_IN_STAR = {
    PROFILER: "EventList FunctionEvent MemRecordsAcc emit_nvtx profile record_function",
    UTIL: "EventList FormattedTimesMixin FunctionEvent FunctionEventAvg Interval Kernel MemRecordsAcc StringTable",
    LEGACY: "profile",
}
IN_STAR = {module: names.split() for module, names in _IN_STAR.items()}
"""The old names that a star import still gives."""

_STANDARD_NAMES = (
    "bisect itertools math collections.defaultdict collections.namedtuple contextlib.ContextDecorator "
    "operator.attrgetter typing.Any typing.Dict typing.List typing.Optional typing.Tuple warnings.warn"
)
ONCE_IMPORTED = {name.rpartition(".")[2]: name for name in _STANDARD_NAMES.split()}
"""Names of the standard library that the old modules had imported, and that a star import passed on."""

REMARKS = {f"{UTIL}.{name}": KB_ADVICE for name in ("_format_memory", "_build_table")}

_RECORDING = "record_shapes with_flops profile_memory with_stack"
_LATEST_OPTIONS = "acc_events custom_trace_id_callback post_processing_timeout_s"
_KEYWORDS = {
    f"{PROFILER}.profile": {
        "1.8": f"enabled use_cpu use_kineto {_RECORDING}",
        "1.12": "experimental_config with_modules",
        "2.3": "use_device",
        "2.13": f"activity_filters {_LATEST_OPTIONS}",
    },
    TORCH_PROFILE: {
        "1.8": f"activities on_trace_ready schedule {_RECORDING}",
        "1.12": "experimental_config with_modules",
        "2.3": "execution_trace_observer",
        "2.13": _LATEST_OPTIONS,
    },
}
KEYWORDS = {callee: _since(keywords) for callee, keywords in _KEYWORDS.items()}

_OLD_OPTIONS = {"use_cuda", "with_modules", "enabled", *_RECORDING.split()}
_OUR_OPTIONS = "enabled all_threads state max_events device_buffer_mb keep_last with_lines"
_SHIM = "opscope_compat.autograd"
_LABELS = [f"{module}.record_function" for module in ("opscope", "torch.profiler", f"{_SHIM}.profiler")]
SIGNATURES: dict[str, tuple[int, set[str]]] = {
    "opscope.profile": (0, {*KEYWORDS[TORCH_PROFILE], *_OUR_OPTIONS.split()}),
    TORCH_PROFILE: (0, {*KEYWORDS[TORCH_PROFILE]}),
    f"{PROFILER}.profile": (1, {*KEYWORDS[f"{PROFILER}.profile"]}),
    f"{_SHIM}.profiler.profile": (1, {*KEYWORDS[f"{PROFILER}.profile"], *_OLD_OPTIONS}),
    f"{_SHIM}.profiler_legacy.profile": (1, _OLD_OPTIONS),
    **dict.fromkeys(_LABELS, (2, {"name", "args"})),
}
"""The most positional arguments, and the keywords, of each callable that the migrator sends calls to."""

_OF_EVENTS_AND_ROWS = (
    "count cpu_children cpu_memory_usage cpu_parent cpu_time cpu_time_str cpu_time_total cpu_time_total_str "
    "device_type flops input_shapes is_async is_legacy is_remote key node_id scope self_cpu_memory_usage "
    "self_cpu_time_total self_cpu_time_total_str"
)
_OF_DEVICES = (
    "device_memory_usage device_time device_time_str device_time_total device_time_total_str "
    "self_device_memory_usage self_device_time_total self_device_time_total_str"
)
_OF_EVENTS_ALONE = "device_index fwd_thread id kernels name sequence_nr thread time_range trace_name"
_SUMMARIES = "self_cpu_time_total table total_average"
_EXPORTS = "export_chrome_trace export_stacks key_averages"
_READING_A_LIST = "count index sort __getitem__ __iter__ __len__ __str__"
_CHANGING_A_LIST = "append clear copy extend insert pop remove reverse"

_MEMBERS = {
    Owner.PROFILE: {
        "1.8": f"{_RECORDING} {_SUMMARIES} {_EXPORTS} config enabled entered function_events "
        "kineto_activities kineto_results profiler_kind use_cpu __enter__ __exit__ __str__",
        "1.12": "_parse_kineto_results _prepare_trace _start_trace experimental_config with_modules",
        "2.3": "use_device",
        "2.4": "_stats profiling_end_time_ns profiling_start_time_ns",
        "2.13": f"{_LATEST_OPTIONS} _ensure_function_events _function_events toggle_collection_dynamic trace_id",
    },
    Owner.TORCH_PROFILE: {
        "1.8": f"{_RECORDING} {_EXPORTS} activities current_action events on_trace_ready profiler "
        "record_steps schedule step step_num step_rec_fn __enter__ __exit__",
        "1.12": "_get_distributed_info _trace_ready _transit_action action_map add_metadata add_metadata_json "
        "experimental_config prepare_trace start start_trace stop stop_trace with_modules",
        "2.0": "_memory_profile",
        "2.3": "execution_trace_observer export_memory_timeline mem_tl preset_metadata preset_metadata_json use_device",
        "2.4": "_stats",
        "2.13": f"{_LATEST_OPTIONS} get_trace_id set_custom_trace_id_callback toggle_collection_dynamic",
    },
    Owner.EVENTS: {
        "1.8": f"{_SUMMARIES} {_EXPORTS} {_READING_A_LIST} {_CHANGING_A_LIST} _build_tree "
        "_populate_cpu_children _profile_memory _remove_dup_nodes _set_backward_stacktraces _tree_built "
        "_with_flops supported_export_stacks_metrics",
        "2.3": "_use_device",
    },
    Owner.EVENT: {
        "1.8": f"{_OF_EVENTS_AND_ROWS} {_OF_EVENTS_ALONE} stack append_cpu_child set_cpu_parent",
        "2.3": "concrete_inputs use_device",
        "2.4": f"{_OF_DEVICES} device_resource_id",
        "2.13": "activity_type external_id flow_id flow_start flow_type input_dtypes is_python_function "
        "is_user_annotation kwinputs linked_correlation_id overload_name python_id python_module_id python_parent_id "
        "self_cpu_percent structured_input_shapes structured_input_strides total_cpu_percent total_device_percent",
    },
    Owner.ROW: {
        "1.8": f"{_OF_EVENTS_AND_ROWS} stack add",
        "2.3": "use_device",
        "2.4": _OF_DEVICES,
        "2.13": "is_user_annotation overload_name",
    },
    Owner.KERNEL: {"1.8": "name device", "1.12": "duration"},
    Owner.LABEL: {
        "1.8": "_call_end_callbacks_on_future name run_callbacks_on_exit __call__ __enter__ __exit__",
        "1.12": "args",
        "2.0": "record",
    },
    Owner.KINETO_RESULT: {"1.8": "events save", "1.13": "experimental_event_tree", "2.4": "trace_start_ns"},
    Owner.KINETO_EVENT: {
        "1.8": "correlation_id device_index device_resource_id device_type end_thread_id flops fwd_thread_id "
        "linked_correlation_id name scope sequence_nr shapes stack start_thread_id",
        "1.12": "cuda_elapsed_us dtypes is_async nbytes",
        "2.3": "concrete_inputs privateuse1_elapsed_us",
        "2.4": "duration_ns start_ns",
        "2.13": "activity_type end_ns external_id is_hidden_event is_python_function is_user_annotation "
        "kwinputs metadata_json overload_name structured_input_shapes structured_input_strides",
    },
}
MEMBERS = {owner: _since(members) for owner, members in _MEMBERS.items()}
"""The members of torch's own objects."""

LINGERING: dict[Owner, set[str]] = {
    Owner.EVENT: {"cuda_time", "cuda_time_total", "self_cuda_time_total", "self_cuda_memory_usage"},
    Owner.ROW: {"cuda_time"},
}
"""The old names of renamed members that still work in torch, with a warning."""

ONLY_IN_SHIM: dict[Owner, set[str]] = {
    Owner.PROFILE: {"_check_finish", "_prepare_kineto_trace", "_start_kineto_trace"},
    Owner.EVENT: {"append_kernel"},
}
"""Members that behave as before only in the shim, and that are not in the table of moves."""

_IN_OPSCOPE = {
    Owner.PROFILE: f"{_RECORDING} {_SUMMARIES} {_EXPORTS} enabled use_device __enter__ __exit__ __str__",
    Owner.EVENTS: f"{_SUMMARIES} {_EXPORTS} {_READING_A_LIST}",
    Owner.EVENT: f"{_OF_EVENTS_AND_ROWS} {_OF_EVENTS_ALONE} {_OF_DEVICES} use_device is_python_function",
    Owner.ROW: f"{_OF_EVENTS_AND_ROWS} {_OF_DEVICES} use_device add",
    Owner.KERNEL: "name device duration",
}
IN_OPSCOPE = {owner: set(members.split()) for owner, members in _IN_OPSCOPE.items()}
"""Members of the old objects that opscope's objects also have, with the same meaning."""

IN_OPSCOPE_ROWS = set(f"{_SUMMARIES} {_READING_A_LIST} {_CHANGING_A_LIST}".split())
"""The same as `IN_OPSCOPE`, for the result of `key_averages()`. In torch, that result is an `EventList` too."""

SAME_AS_TORCH_PROFILER = set(
    f"{_RECORDING} {_EXPORTS} activities add_metadata add_metadata_json current_action events get_trace_id "
    "on_trace_ready preset_metadata_json set_custom_trace_id_callback start step step_num stop "
    "toggle_collection_dynamic use_device __enter__ __exit__".split()
)
"""Members of `torch.profiler.profile` that `opscope.profile` has, with the same meaning."""

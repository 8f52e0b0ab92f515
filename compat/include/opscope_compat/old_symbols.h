// The symbols that left torch::autograd::profiler: one for each such row of opscope_compat.moves.
#pragma once

#include <ATen/ATen.h> // the old headers included it, and programs rely on that
#include <c10/util/ApproximateClock.h>
#include <torch/csrc/autograd/record_function_ops.h>
#include <torch/csrc/profiler/stubs/base.h>
#include <torch/csrc/profiler/util.h>

#define OPSCOPE_MOVED_TO(successor) [[deprecated("use " successor)]]
#define OPSCOPE_OLD_TYPE(name, successor) using name OPSCOPE_MOVED_TO(#successor) = successor
// A template, so that the successor wins and nothing is ambiguous wherever both are visible.
#define OPSCOPE_OLD_FUNCTION(successor) \
  template <typename = void>            \
  OPSCOPE_MOVED_TO(successor)           \
  auto

namespace torch::autograd::profiler {

OPSCOPE_OLD_TYPE(TLSProfilerGuard, torch::autograd::profiler::TLSLegacyProfilerGuard);
OPSCOPE_OLD_TYPE(Event, torch::autograd::profiler::LegacyEvent);
OPSCOPE_OLD_TYPE(RecordFunction, at::RecordFunction);
OPSCOPE_OLD_TYPE(CUDAStubs, torch::profiler::impl::ProfilerStubs);
OPSCOPE_OLD_TYPE(FileLineFunc, torch::profiler::impl::FileLineFunc);
OPSCOPE_OLD_TYPE(ExperimentalConfig, torch::profiler::impl::ExperimentalConfig);
OPSCOPE_OLD_TYPE(ProfilerThreadLocalState, torch::profiler::impl::ProfilerStateBase);

OPSCOPE_OLD_FUNCTION("c10::getTime") getTime(bool allow_monotonic = false) {
  return c10::getTime(allow_monotonic);
}

OPSCOPE_OLD_FUNCTION("torch::profiler::kKinetoAvailable") kinetoAvailable() {
#ifdef USE_KINETO
  return true;
#else
  return false;
#endif
}

OPSCOPE_OLD_FUNCTION("torch::profiler::impl::registerCUDAMethods")
registerCUDAMethods(torch::profiler::impl::ProfilerStubs* stubs) {
  torch::profiler::impl::registerCUDAMethods(stubs);
}

OPSCOPE_OLD_FUNCTION("torch::profiler::impl::prepareCallstack")
prepareCallstack(const std::vector<torch::jit::StackEntry>& stack) {
  return torch::profiler::impl::prepareCallstack(stack);
}

OPSCOPE_OLD_FUNCTION("torch::profiler::impl::callstackStr")
callstackStr(const std::vector<torch::profiler::impl::FileLineFunc>& stack) {
  return torch::profiler::impl::callstackStr(stack);
}

OPSCOPE_OLD_FUNCTION("torch::profiler::impl::inputSizes") inputSizes(const at::RecordFunction& call) {
  return torch::profiler::impl::inputSizes(call);
}

OPSCOPE_OLD_FUNCTION("torch::profiler::impl::saveExtraArgs") saveExtraArgs(const at::RecordFunction& call) {
  return torch::profiler::impl::saveExtraArgs(call);
}

OPSCOPE_OLD_FUNCTION("torch::profiler::impl::computeFlops")
computeFlops(const std::string& op, const std::unordered_map<std::string, c10::IValue>& arguments) {
  return torch::profiler::impl::computeFlops(op, arguments);
}

OPSCOPE_OLD_FUNCTION("torch::autograd::profiler::record_function_enter_new")
record_function_enter(const std::string& name) {
  return record_function_enter_new(name);
}

OPSCOPE_OLD_FUNCTION("torch::autograd::profiler::_call_end_callbacks_on_fut_new")
_call_end_callbacks_on_fut(
    const c10::intrusive_ptr<PythonRecordFunction>& record,
    const c10::intrusive_ptr<c10::ivalue::Future>& future) {
  return _call_end_callbacks_on_fut_new(record, future);
}

// These two are still in libtorch, but their header needs Kineto's on the include path.
OPSCOPE_OLD_FUNCTION("torch::autograd::profiler::addMetadataJson from <torch/csrc/profiler/kineto_shim.h>")
addMetadataJson(const std::string& key, const std::string& value) {
  void addMetadataJson(const std::string&, const std::string&);
  addMetadataJson(key, value);
}

OPSCOPE_OLD_FUNCTION("torch::autograd::profiler::profilerStep from <torch/csrc/profiler/kineto_shim.h>")
profilerStep() {
  extern void profilerStep();
  profilerStep();
}

} // namespace torch::autograd::profiler

#undef OPSCOPE_OLD_FUNCTION
#undef OPSCOPE_OLD_TYPE
#undef OPSCOPE_MOVED_TO

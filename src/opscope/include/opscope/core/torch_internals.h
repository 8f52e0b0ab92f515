// Everything that the recorder takes from torch::profiler::impl, which may change between versions.
#pragma once

#include <ATen/record_function.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/profiler/orchestration/observer.h>
#include <torch/csrc/profiler/util.h>

namespace opscope::core::torch_internals {

namespace impl = ::torch::profiler::impl;

inline c10::DebugInfoBase* current_state() {
  return c10::ThreadLocalDebugInfo::get(c10::DebugInfoKind::PROFILER_STATE);
}

inline bool profiler_enabled() {
  return impl::profilerEnabled();
}

// torch reports allocations, and fires its fast labels, only while one of these is pushed. It
// casts whatever is in the slot to this base, so nothing smaller will do.
class StateBase : public impl::ProfilerStateBase {
 public:
  StateBase(bool shapes, bool memory)
      : ProfilerStateBase(impl::ProfilerConfig(impl::ProfilerState::CPU, shapes, memory)) {}

  // Any other answer makes torch cast the state to a class of its own.
  impl::ActiveProfilerType profilerType() override {
    return impl::ActiveProfilerType::NONE;
  }

  // For copies of the state that outlive the recording, in tasks that captured it.
  void retire() {
    config_.state = impl::ProfilerState::Disabled;
    config_.profile_memory = false;
  }
};

inline int64_t count_flops(const at::RecordFunction& call) noexcept {
  try {
    const auto arguments = impl::saveExtraArgs(call);
    return arguments.empty() ? 0 : static_cast<int64_t>(impl::computeFlops(call.name(), arguments));
  } catch (const std::exception&) {
    return 0; // symbolic sizes, while torch.compile traces
  }
}

} // namespace opscope::core::torch_internals

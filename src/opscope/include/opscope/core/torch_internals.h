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
// opscope::Label, compiled into other libraries, finds it by name: rename it when it changes.
class LabelStateV1 : public impl::ProfilerStateBase {
 public:
  using EndLabel = void (*)(const void* label);

  virtual EndLabel begin_label(const void* label, const char* name, size_t length) = 0;

  LabelStateV1(bool shapes, bool memory)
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

#ifdef NDEBUG
inline c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& call) {
  return call.inputs();
}
#else
// Without NDEBUG, inputs() asserts on a flag that a released libtorch never sets. An explicit
// instantiation may name a private member, and this one hands out the field itself.
namespace {
using InputsField = c10::ArrayRef<const c10::IValue> at::RecordFunction::*;
InputsField inputs_field();
template <InputsField field>
struct ExposeInputs {
  friend InputsField inputs_field() {
    return field;
  }
};
template struct ExposeInputs<&at::RecordFunction::inputs_>;
} // namespace

inline c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& call) {
  return call.*inputs_field();
}
#endif

inline int64_t count_flops(const at::RecordFunction& call) noexcept {
  try {
    const auto arguments = impl::saveExtraArgs(call);
    return arguments.empty() ? 0 : static_cast<int64_t>(impl::computeFlops(call.name(), arguments));
  } catch (const std::exception&) {
    return 0; // symbolic sizes, while torch.compile traces
  }
}

} // namespace opscope::core::torch_internals

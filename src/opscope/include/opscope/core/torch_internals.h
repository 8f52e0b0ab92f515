// Everything private that the recorder takes from torch, which may change between versions.
#pragma once

#include <ATen/record_function.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/api/include/torch/version.h>
#include <torch/csrc/profiler/orchestration/observer.h>
#include <torch/csrc/profiler/util.h>

#include <algorithm>
#include <variant>
#include <vector>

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
      : ProfilerStateBase(impl::ProfilerConfig(kNothingToCollect, shapes, memory)) {}

  // Any other answer makes torch cast the state to a class of its own.
  impl::ActiveProfilerType profilerType() override {
    return impl::ActiveProfilerType::NONE;
  }

  // False once torch's _disable_profiler() has removed the callback.
  bool has_callback() const {
    return handle_ != 0;
  }

  // For copies of the state that outlive the recording, in tasks that captured it.
  void retire() {
    handle_ = 0;
    config_.state = impl::ProfilerState::Disabled;
    config_.profile_memory = false;
  }

 private:
  // _disable_profiler() takes such a state away with its callback, and casts it to nothing.
  static constexpr impl::ProfilerState kNothingToCollect = impl::ProfilerState::ITT;
};

// An explicit instantiation may name a private member. Each of these hands one out as `field(Tag{})`.
namespace {
template <typename Tag, typename Tag::Type member>
struct Expose {
  friend typename Tag::Type field(Tag) {
    return member;
  }
};

struct Inputs {
  using Type = c10::ArrayRef<const c10::IValue> at::RecordFunction::*;
  friend Type field(Inputs);
};
template struct Expose<Inputs, &at::RecordFunction::inputs_>;

struct Function {
  using Type = std::variant<std::string, at::RecordFunction::schema_ref_t> at::RecordFunction::*;
  friend Type field(Function);
};
template struct Expose<Function, &at::RecordFunction::fn_>;

struct IsAsync {
  using Type = bool at::RecordFunction::*;
  friend Type field(IsAsync);
};
template struct Expose<IsAsync, &at::RecordFunction::is_async_>;

struct SlotKind {
  using Type = c10::DebugInfoKind c10::ThreadLocalDebugInfo::*;
  friend Type field(SlotKind);
};
template struct Expose<SlotKind, &c10::ThreadLocalDebugInfo::kind_>;
} // namespace

// Without NDEBUG, inputs() asserts on a flag that a released libtorch never sets.
inline c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& call) {
  return call.*field(Inputs{});
}

// These three spare each op two calls into libtorch. Null unless the call is an operator's.
inline const c10::FunctionSchema* schema_of(const at::RecordFunction& call) {
  const auto* schema = std::get_if<at::RecordFunction::schema_ref_t>(&(call.*field(Function{})));
  return schema == nullptr ? nullptr : &schema->get();
}

inline std::string_view name_of(const at::RecordFunction& call) {
  const auto* text = std::get_if<std::string>(&(call.*field(Function{})));
  return text != nullptr ? std::string_view(*text) : std::string_view(call.name());
}

inline bool is_async(const at::RecordFunction& call) {
  return call.*field(IsAsync{});
}

// A profiler state's place on the stack of the thread that pushed it.
class Slot {
 public:
  Slot() = default;

  explicit Slot(std::shared_ptr<c10::DebugInfoBase> state) {
    pop_vacated();
    c10::ThreadLocalDebugInfo::_push(c10::DebugInfoKind::PROFILER_STATE, std::move(state));
    node_ = c10::ThreadLocalDebugInfo::current();
  }

  // Only its own thread can pop the place, so it is given a kind that torch never looks for.
  void vacate() {
    (*node_).*field(SlotKind{}) = c10::DebugInfoKind::TEST_INFO_2;
    node_.reset();
    pop_vacated();
  }

 private:
  static void pop_vacated() {
    for (auto top = c10::ThreadLocalDebugInfo::current(); top && is_vacated(*top);
         top = c10::ThreadLocalDebugInfo::current()) {
      c10::ThreadLocalDebugInfo::_pop(c10::DebugInfoKind::TEST_INFO_2);
    }
  }

  static bool is_vacated(const c10::ThreadLocalDebugInfo& node) {
    return node.*field(SlotKind{}) == c10::DebugInfoKind::TEST_INFO_2;
  }

  std::shared_ptr<c10::ThreadLocalDebugInfo> node_;
};

// The calling thread's own callbacks that begin with `start`.
inline std::vector<at::CallbackHandle> thread_callbacks(at::RecordFunctionCallback::StartCallback start) {
  std::vector<at::CallbackHandle> found;
  for (const auto& entry : at::get_record_function_tls_().sorted_tls_callbacks_) {
    if (entry.callback_.start() == start) {
      found.push_back(entry.handle_);
    }
  }
  return found;
}

using Keywords = std::unordered_map<std::string, c10::IValue>;

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 5
namespace {
struct KeywordInputs {
  using Type = Keywords at::RecordFunction::*;
  friend Type field(KeywordInputs);
};
template struct Expose<KeywordInputs, &at::RecordFunction::kwinputs_>;
} // namespace

// kwinputs() would copy them.
inline const Keywords& keywords_of(const at::RecordFunction& call) {
  return call.*field(KeywordInputs{});
}
#else
inline const Keywords& keywords_of(const at::RecordFunction&) {
  static const Keywords none;
  return none;
}
#endif

inline bool is_collective(const at::RecordFunction& call) {
  return call.isNcclMeta();
}

inline std::unordered_map<std::string, std::string> collective_facts(const at::RecordFunction& call) {
  return impl::saveNcclMeta(call);
}

inline int64_t count_flops(const at::RecordFunction& call) noexcept {
  try {
    const auto arguments = impl::saveExtraArgs(call);
    return arguments.empty() ? 0 : static_cast<int64_t>(impl::computeFlops(call.name(), arguments));
  } catch (const std::exception&) {
    return 0; // symbolic sizes, while torch.compile traces
  }
}

} // namespace opscope::core::torch_internals

// A scoped label, seen by opscope and by torch's profilers. It needs only libtorch to link.
#pragma once

#include <opscope/core/torch_internals.h>

#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>

namespace opscope {

class Label {
 public:
  explicit Label(std::string_view name) {
    if (auto* state = native_state()) {
      end_ = state->begin_label(this, name.data(), name.size());
    } else if (auto callbacks = at::getStepCallbacksUnlessEmpty(at::RecordScope::USER_SCOPE)) {
      range_.emplace(std::move(*callbacks)).before(std::string(name));
    }
  }

  Label(const Label&) = delete;
  Label& operator=(const Label&) = delete;

  ~Label() {
    if (end_ != nullptr) {
      end_(this);
    }
  }

 private:
  using State = core::torch_internals::LabelStateV1;

  // Going straight to the native profiler skips at::RecordFunction, which costs more than the label.
  static State* native_state() {
    static std::atomic<const std::type_info*> known{nullptr};
    c10::DebugInfoBase* state = core::torch_internals::current_state();
    if (state == nullptr) {
      return nullptr;
    }
    if (&typeid(*state) != known.load(std::memory_order_relaxed)) {
      if (dynamic_cast<State*>(state) == nullptr) {
        return nullptr;
      }
      known.store(&typeid(*state), std::memory_order_relaxed);
    }
    return static_cast<State*>(state);
  }

  State::EndLabel end_ = nullptr;
  std::optional<at::RecordFunction> range_;
};

} // namespace opscope

// Labels the rest of the enclosing block.
#define OPSCOPE_LABEL(name) const ::opscope::Label C10_ANONYMOUS_VARIABLE(opscope_label_)(name)

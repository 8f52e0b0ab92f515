// Tells the monitor of allocations, collectives and crashes. No other op becomes slower.
#pragma once

#include "monitor.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

namespace opscope::python {

// Null in a forked child, where its thread is gone. It is never freed.
inline std::atomic<Monitor*> monitor{nullptr};

// A lack of memory for our own notes must not reach the program.
template <typename Tell>
void tell_monitor(Tell&& tell) {
  try {
    if (Monitor* current = monitor.load(std::memory_order_relaxed)) {
      tell(*current);
    }
  } catch (const std::bad_alloc&) {
  }
}

class NotingAllocator final : public c10::Allocator {
 public:
  // Null if the program has installed an allocator of its own, which it keeps.
  static c10::Allocator* install() {
    if (c10::GetCPUAllocator() != inner_) {
      return nullptr;
    }
    c10::SetCPUAllocator(new NotingAllocator); // Storages point to it for ever.
    return c10::GetCPUAllocator();
  }

  c10::DataPtr allocate(size_t size) override {
    const auto bytes = static_cast<int64_t>(size);
    c10::DataPtr block;
    try {
      block = inner_->allocate(size);
    } catch (...) {
      tell_monitor([&](Monitor& told) {
        told.memory.on_host_failure(bytes);
        told.write_now(); // Python may have no memory left to do it.
      });
      throw;
    }
    static_cast<void>(block.compare_exchange_deleter(inner_release_, &release));
    if (Ledger::takes(bytes)) {
      tell_monitor([&](Monitor& told) {
        if (told.memory.on_host_allocation(block.get(), bytes)) {
          told.write_now();
        }
      });
    }
    return block;
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return &release;
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    inner_->copy_data(to, from, bytes);
  }

 private:
  static void release(void* block) {
    tell_monitor([&](Monitor& told) { told.memory.on_free(block); });
    inner_release_(block);
  }

  static inline c10::Allocator* const inner_ = c10::GetDefaultCPUAllocator();
  static inline const c10::DeleterFnPtr inner_release_ = inner_->raw_deleter();
};

// Every collective is an op of torch's dispatcher, also those that DDP starts from C++. These ops have no
// kernel for the key BackendSelect, which every call passes on its way to the backend.
class CollectiveHooks {
 public:
  static void install() {
    auto* const kernels = new torch::Library(torch::Library::IMPL, "c10d", kKey, __FILE__, __LINE__);
    auto& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      const auto op = name.name.rfind("c10d::", 0) == 0 ? dispatcher.findSchema(name) : std::nullopt;
      if (op && name.overload_name.empty() && !op->hasKernelForDispatchKey(kKey) &&
          is_collective(name.name)) {
        kernels->impl(name.name.c_str(), torch::CppFunction::makeFromBoxedFunction<&pass_on>());
      }
    }
    // Python has no other way to the address by which the ops know a group.
    auto* const own = new torch::Library(torch::Library::DEF, "_opscope", std::nullopt, __FILE__, __LINE__);
    own->def(
        "group_address(__torch__.torch.classes.c10d.ProcessGroup group) -> int",
        torch::CppFunction::makeFromBoxedFunction<&group_address>());
  }

 private:
  static constexpr auto kKey = c10::DispatchKey::BackendSelect;

  // Only two ranks take part in a send or a receive.
  static bool is_collective(const std::string& name) {
    return name.find("send") == std::string::npos && name.find("recv") == std::string::npos &&
           name.find("check") == std::string::npos;
  }

  static const void* address_of(const c10::IValue& group) {
    return group.toObjectRef().getSlot(0).toCapsule().get();
  }

  static void group_address(const c10::OperatorHandle&, torch::jit::Stack* stack) {
    stack->back() = reinterpret_cast<int64_t>(address_of(stack->back()));
  }

  static int64_t bytes_of(const c10::IValue& input) {
    if (input.isTensor()) {
      const c10::TensorImpl& tensor = *input.unsafeToTensorImpl();
      return tensor.dtype_initialized() ? tensor.numel() * static_cast<int64_t>(tensor.itemsize()) : 0;
    }
    int64_t bytes = 0;
    if (input.isList()) {
      for (const c10::IValue& item : input.toListRef()) {
        bytes += bytes_of(item);
      }
    }
    return bytes;
  }

  static void pass_on(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const auto inputs = torch::jit::last(*stack, op.schema().arguments().size());
    const auto group = std::find_if(
        inputs.begin(), inputs.end(), [](const c10::IValue& input) { return input.isCustomClass(); });
    const bool is_traced = keys.has(c10::DispatchKey::Meta); // by torch.compile
    if (group != inputs.end() && !is_traced) {
      tell_monitor([&](Monitor& told) {
        const int32_t line = told.stacks.of_this_thread();
        const int64_t bytes = bytes_of(inputs.front());
        told.collectives.add(
            address_of(*group), {op.operator_name().name, bytes, line, told.progress.steps()});
        told.progress.note_collective();
      });
    }
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
  }
};

// The signal then ends the process as it would have. A handler that is already there is left alone.
inline void watch_crashes() {
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) {
      action.sa_flags = SA_RESETHAND | SA_ONSTACK;
      action.sa_handler = [](int arrived) {
        tell_monitor([&](Monitor& told) { told.on_crash(arrived); });
        signal(arrived, SIG_DFL);
        raise(arrived);
      };
      sigaction(number, &action, nullptr);
    }
  }
}

} // namespace opscope::python

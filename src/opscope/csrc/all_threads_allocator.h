// torch reports an allocation only on a thread that holds the profiler's state. This wrapper
// lends the state to every other thread for the length of an allocation or a free.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <opscope/core/recorder.h>

namespace opscope::python {

class AllThreadsAllocator final : public c10::Allocator {
 public:
  // A program that has installed an allocator of its own keeps it.
  static void install() {
    if (c10::GetCPUAllocator() == inner()) {
      c10::SetCPUAllocator(instance());
    }
  }

  static void uninstall() {
    if (c10::GetCPUAllocator() == instance()) {
      c10::SetCPUAllocator(inner());
    }
  }

  c10::DataPtr allocate(size_t bytes) override {
    const c10::DebugInfoGuard loan(c10::DebugInfoKind::PROFILER_STATE, state_to_lend());
    c10::DataPtr block = inner()->allocate(bytes);
    static_cast<void>(block.compare_exchange_deleter(inner()->raw_deleter(), &release));
    return block;
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return &release;
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    inner()->copy_data(to, from, bytes);
  }

 private:
  static c10::Allocator* inner() {
    const core::MonitorLink* monitor = core::Recorder::get().monitor;
    return monitor != nullptr && monitor->allocator != nullptr ? monitor->allocator
                                                               : c10::GetDefaultCPUAllocator();
  }

  static AllThreadsAllocator* instance() {
    static auto* const allocator = new AllThreadsAllocator; // storages point to it for ever
    return allocator;
  }

  static std::shared_ptr<c10::DebugInfoBase> state_to_lend() {
    const bool needed =
        c10::GetCPUAllocator() == instance() && core::torch_internals::current_state() == nullptr;
    return needed ? core::Recorder::get().state() : nullptr;
  }

  static void release(void* block) {
    const c10::DebugInfoGuard loan(c10::DebugInfoKind::PROFILER_STATE, state_to_lend());
    inner()->raw_deleter()(block);
  }
};

} // namespace opscope::python

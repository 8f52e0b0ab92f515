// How the recorder tells a device's tracer which range is running. The two are separate binaries.
#pragma once

#include <opscope/core/clock.h>

#include <atomic>
#include <vector>

namespace opscope::core {

struct DeviceLink {
  static constexpr const char* kCapsuleName = "opscope.DeviceLink";

  // The tracer's part. It keeps a stack of the ids of each thread's ranges.
  void (*push)(int32_t id) = nullptr;
  void (*pop)() = nullptr;
  void (*give_up)() = nullptr; // makes no more records, and does not wait for the device
  void (*announce_thread)() = nullptr;
  std::atomic<int32_t> next_id{1};
  // Odd while the tracer is paused, when it ignores pushes and pops.
  std::atomic<uint32_t> toggles{0};

  // The recorder's part.
  bool (*is_recording)() = nullptr;
  ClockReading start;
  ClockReading stop;
};

// What one thread has pushed. Only that thread can pop it.
class PushedIds {
 public:
  static constexpr int32_t kNoId = 0;

  void attach(DeviceLink* link) {
    link_ = link;
    pushed_.clear();
    if (link != nullptr) {
      link->announce_thread();
      mark_stale();
    }
  }

  int32_t new_id() {
    return link_->next_id.fetch_add(1, std::memory_order_relaxed);
  }

  // True if the stacks may differ from the open ranges, and so need `rebuild`.
  bool is_stale() const {
    return toggles_ != link_->toggles.load(std::memory_order_relaxed);
  }

  void mark_stale() {
    toggles_ = kNever;
  }

  void push(int32_t id) {
    if (id != kNoId) {
      pushed_.push_back(id);
      link_->push(id);
    }
  }

  void pop_if_on_top(int32_t id) {
    if (!pushed_.empty() && pushed_.back() == id) {
      link_->pop();
      pushed_.pop_back();
    }
  }

  // An asynchronous range is left out: what the thread does after starting it is not part of it.
  template <typename Ranges>
  void rebuild(const Ranges& open) {
    const uint32_t toggles = link_->toggles;
    if (toggles % 2 == 1) {
      return;
    }
    while (!pushed_.empty()) {
      pop_if_on_top(pushed_.back());
    }
    for (const auto& range : open) {
      if (!range.is_async) {
        push(range.device_id);
      }
    }
    toggles_ = toggles;
  }

 private:
  static constexpr int64_t kNever = -1;

  DeviceLink* link_ = nullptr;
  int64_t toggles_ = kNever;
  std::vector<int32_t> pushed_;
};

} // namespace opscope::core

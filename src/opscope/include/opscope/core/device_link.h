// How the recorder tells a device's tracer which range is running. The two are separate binaries.
#pragma once

#include <opscope/core/clock.h>

#include <atomic>
#include <vector>

namespace opscope::core {

struct DeviceLink {
  static constexpr const char* kCapsuleName = "opscope.DeviceLink";

  // The tracer's part. It keeps a stack of ids for each thread's ops, and one for its labels.
  void (*push)(int32_t id, bool is_label) = nullptr;
  void (*pop)(bool is_label) = nullptr;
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

  void push(int32_t id, bool is_label) {
    pushed_.push_back({id, is_label});
    link_->push(id, is_label);
  }

  void pop_if_on_top(int32_t id) {
    if (!pushed_.empty() && pushed_.back().id == id) {
      link_->pop(pushed_.back().is_label);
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
      pop_if_on_top(pushed_.back().id);
    }
    for (const auto& range : open) {
      if (!range.is_async) {
        push(range.device_id, range.is_label);
      }
    }
    toggles_ = toggles;
  }

 private:
  struct Pushed {
    int32_t id;
    bool is_label;
  };

  static constexpr int64_t kNever = -1;

  DeviceLink* link_ = nullptr;
  int64_t toggles_ = kNever;
  std::vector<Pushed> pushed_;
};

} // namespace opscope::core

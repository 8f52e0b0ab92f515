// Knows when a job last got on, and how long that usually takes.
#pragma once

#include "linux_process.h"
#include "status_text.h"

#include <opscope/core/monitor_link.h>
#include <sys/syscall.h>

#include <deque>
#include <mutex>

namespace opscope::python {

class Progress {
 public:
  static constexpr int64_t kByUsualStep = -1;

  // `stall_ns` is a time, kByUsualStep, or 0 for never.
  explicit Progress(int64_t stall_ns) : stall_ns_(stall_ns) {}

  int64_t steps() const {
    return steps_;
  }

  void note_step() {
    constexpr size_t kStepsForUsual = 15;
    const int64_t now = steady_ns();
    std::lock_guard guard(mutex_);
    if (++steps_ > 1) {
      latest_.push_back(now - last_step_ns_);
    }
    if (steps_ > 2) { // The second step may still compile.
      longest_ns_ = std::max(longest_ns_, latest_.back());
    }
    if (latest_.size() > kStepsForUsual) {
      latest_.pop_front();
    }
    last_step_ns_ = now;
    thread_ = syscall(SYS_gettid);
  }

  void note_collective() {
    last_collective_ns_ = steady_ns();
  }

  // The monitor's thread calls this regularly.
  void look(const std::vector<core::ThreadActivity>& activities) {
    std::lock_guard guard(mutex_);
    int64_t events = 0;
    for (const core::ThreadActivity& activity : activities) {
      events += steps_ == 0 || activity.system_thread == thread_ ? activity.events : 0;
    }
    knows_ops_ = !activities.empty();
    if (std::exchange(events_, events) != events) {
      last_op_ns_ = steady_ns();
    }
    if (const int64_t last = last_ns(); std::exchange(last_seen_ns_, last) != last) {
      cpu_at_last_ns_ = cpu_ns();
    }
  }

  // 0 unless the job has stalled. A rank that steps without collectives may keep others waiting, so it
  // counts.
  int64_t stalled_ns() {
    std::lock_guard guard(mutex_);
    const int64_t last_collective = last_collective_ns_ != 0 ? last_collective_ns_.load() : INT64_MAX;
    const int64_t silence = steady_ns() - std::min(last_ns(), last_collective);
    return stall_ns_ != 0 && silence >= limit_ns() ? silence : 0;
  }

  int64_t step_so_far_ns() {
    std::lock_guard guard(mutex_);
    return steady_ns() - last_step_ns_;
  }

  json::Raw to_json() {
    std::lock_guard guard(mutex_);
    const int64_t now = steady_ns();
    return json::Object()
        .add("steps", steps_.load())
        .add("thread", thread_)
        .add("silent_ns", now - last_ns())
        .add("usual_ns", usual_ns())
        .add("longest_ns", longest_ns_)
        .add("limit_ns", limit_ns())
        .add("is_limit_chosen", json::Raw{stall_ns_ > 0 ? "true" : "false"})
        .add("cpu_ns", std::max<int64_t>(cpu_ns() - cpu_at_last_ns_, 0))
        .add("without_ops_ns", knows_ops_ ? json::of(now - last_op_ns_) : json::Raw{"null"});
  }

 private:
  static constexpr int64_t kShortestStallNs = 5 * kSecondNs;
  static constexpr int64_t kStallWithoutStepsNs = 10 * kSecondNs;
  static constexpr int64_t kUsualStepsPerStall = 5;

  // A job without steps gets on with each collective, or else with each op.
  int64_t last_ns() const {
    if (steps_ > 0) {
      return last_step_ns_;
    }
    return last_collective_ns_ != 0 ? last_collective_ns_.load() : last_op_ns_;
  }

  int64_t usual_ns() const {
    std::vector<int64_t> sorted(latest_.begin(), latest_.end());
    std::sort(sorted.begin(), sorted.end());
    return sorted.empty() ? 0 : sorted[(sorted.size() - 1) / 2];
  }

  int64_t limit_ns() const {
    if (stall_ns_ != kByUsualStep) {
      return stall_ns_;
    }
    return steps_ > 0 ? std::max(kShortestStallNs, kUsualStepsPerStall * usual_ns()) : kStallWithoutStepsNs;
  }

  int64_t cpu_ns() const {
    return read_clock(cpu_clock_of(thread_, true));
  }

  const int64_t stall_ns_;
  std::atomic<int64_t> steps_{0};
  std::atomic<int64_t> last_collective_ns_{0};

  std::mutex mutex_;
  pid_t thread_ = getpid(); // the one that takes the steps
  int64_t last_step_ns_ = steady_ns();
  std::deque<int64_t> latest_; // the lengths of the latest steps
  int64_t longest_ns_ = 0;
  bool knows_ops_ = false;
  int64_t events_ = 0;
  int64_t last_op_ns_ = steady_ns();
  int64_t last_seen_ns_ = 0;
  int64_t cpu_at_last_ns_ = 0;
};

} // namespace opscope::python

// Cheap ticks while recording, turned into Unix nanoseconds afterwards.
#pragma once

#include <c10/util/ApproximateClock.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <limits>

namespace opscope::core {

// The time stamp counter on x86-64, and the system clock elsewhere.
inline int64_t ticks() {
  return static_cast<int64_t>(c10::getApproximateTime());
}

struct ClockReading {
  int64_t ticks = 0;
  int64_t steady_ns = 0;
  int64_t unix_ns = 0;

  // The tightest of a few tries, in case the thread is preempted during one.
  static ClockReading now() {
    ClockReading best;
    int64_t best_gap = std::numeric_limits<int64_t>::max();
    for (int attempt = 0; attempt < 4; ++attempt) {
      const int64_t before = core::ticks();
      const int64_t steady = read<std::chrono::steady_clock>();
      const int64_t wall = read<std::chrono::system_clock>();
      const int64_t gap = core::ticks() - before;
      if (gap < best_gap) {
        best_gap = gap;
        best = {before + gap / 2, steady, wall};
      }
    }
    return best;
  }

 private:
  template <typename Clock>
  static int64_t read() {
    return std::chrono::duration_cast<std::chrono::nanoseconds>(Clock::now().time_since_epoch()).count();
  }
};

// The rate comes from the steady clock, so that setting the system time stretches no duration.
class TickConverter {
 public:
  TickConverter(const ClockReading& start, const ClockReading& stop)
      : start_(start),
        ns_per_tick_(
            static_cast<double>(stop.steady_ns - start.steady_ns) /
            static_cast<double>(std::max<int64_t>(stop.ticks - start.ticks, 1))) {}

  int64_t operator()(int64_t ticks) const {
    return start_.unix_ns + static_cast<int64_t>(static_cast<double>(ticks - start_.ticks) * ns_per_tick_);
  }

 private:
  ClockReading start_;
  double ns_per_tick_;
};

} // namespace opscope::core

// The events that all threads together may still record.
#pragma once

#include <opscope/core/clock.h>

#include <atomic>
#include <cstdint>

namespace opscope::core {

class Budget {
 public:
  void reset(int64_t events) {
    left_ = all_ = events;
    spent_at_ = 0;
  }

  // Taken in batches, to keep threads off each other's cache lines.
  bool take(int64_t& credit) {
    if (credit <= 0) {
      const int64_t batch = left_ > 64 * kBatch ? kBatch : 1;
      if (left_.fetch_sub(batch) < batch) {
        mark_spent();
        return false;
      }
      credit = batch;
    }
    --credit;
    return true;
  }

  // To within a batch for each thread.
  int64_t taken() const {
    return all_ - left_;
  }

  // For when memory has run out.
  void exhaust() {
    left_ = 0;
    mark_spent();
  }

  // In ticks, or 0 if some is left.
  int64_t spent_at() const {
    return spent_at_;
  }

 private:
  void mark_spent() {
    if (spent_at_ == 0) {
      spent_at_ = ticks();
    }
  }

  static constexpr int64_t kBatch = 256;
  int64_t all_ = 0;
  std::atomic<int64_t> left_{0};
  std::atomic<int64_t> spent_at_{0};
};

} // namespace opscope::core

// The events that all threads together may still record.
#pragma once

#include <atomic>
#include <cstdint>

namespace opscope::core {

class Budget {
 public:
  void reset(int64_t events) {
    left_ = events;
    spent_ = false;
  }

  // Taken in batches, to keep threads off each other's cache lines.
  bool take(int64_t& credit) {
    if (credit <= 0) {
      const int64_t batch = left_ > 64 * kBatch ? kBatch : 1;
      if (left_.fetch_sub(batch) < batch) {
        spent_ = true;
        return false;
      }
      credit = batch;
    }
    --credit;
    return true;
  }

  // For when memory has run out.
  void exhaust() {
    left_ = 0;
    spent_ = true;
  }

  bool spent() const {
    return spent_;
  }

 private:
  static constexpr int64_t kBatch = 256;
  std::atomic<int64_t> left_{0};
  std::atomic<bool> spent_{false};
};

} // namespace opscope::core

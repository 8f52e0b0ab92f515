// Notes what memory holds whenever an allocation fails, or the resident memory comes nearer to its limit.
#pragma once

#include "progress.h"
#include "shortage.h"

#include <sys/mman.h>

namespace opscope::python {

class MemoryWatch {
 public:
  MemoryWatch(SharedLines& stacks, Progress& progress) : stacks_(stacks), progress_(progress) {}

  // Other processes share the limit, so Python reads it again and again.
  void set_room(int64_t bytes) {
    limit_ = resident_bytes() + bytes;
  }

  int64_t room() const {
    return limit_ > 0 ? limit_ - resident() : INT64_MAX;
  }

  std::shared_ptr<const Shortage> shortage() {
    std::lock_guard guard(mutex_);
    return shortage_;
  }

  void on_step() {
    ledger_.note_step(progress_.steps(), resident());
    std::lock_guard guard(mutex_);
    if (shortage_ && shortage_->has_failed) { // The program has caught the error, and goes on.
      shortage_.reset();
    }
  }

  // Returns whether there is a new shortage. The block's pages are not in use yet, so this is the last
  // moment before the kernel may kill the job.
  bool on_host_allocation(void* block, int64_t bytes) {
    const int32_t line = stacks_.of_this_thread();
    const bool is_nearer = is_news(nearness(resident() + bytes)) && note_nearness(bytes, line);
    ledger_.add(block, bytes, c10::kCPU, line, progress_.steps());
    return is_nearer;
  }

  void on_free(void* block) {
    ledger_.remove(block);
  }

  void on_host_failure(int64_t bytes) {
    release_reserve();
    note_host_failure(bytes, stacks_.of_this_thread());
  }

  // Such a failure is noticed only when it has ended the program. `bytes` is 0 if the size is not known.
  void on_failure_outside_torch(int64_t bytes) {
    release_reserve();
    note_host_failure(bytes, LineTree::kNoLine);
  }

  void on_device_memory(const core::DeviceMemoryReport& report) {
    if (report.has_failed) {
      const int64_t unused = report.reserved - report.allocated;
      note({report.device, true, report.bytes, stacks_.of_this_thread(), report.reserved, unused});
    } else if (report.bytes < 0) {
      ledger_.remove(report.block);
    } else if (Ledger::takes(report.bytes)) {
      ledger_.add(report.block, report.bytes, report.device, stacks_.of_this_thread(), progress_.steps());
    }
  }

  // The monitor's thread calls this regularly. Returns whether there is a new shortage.
  bool look() {
    constexpr int64_t kShortageLastsNs = 20 * kSecondNs;
    if (steady_ns() > near_at_ns_ + kShortageLastsNs) {
      nearness_ = 0;
    }
    if (const auto known = shortage();
        known && read_clock(CLOCK_REALTIME) > known->time_ns + kShortageLastsNs) {
      std::lock_guard guard(mutex_);
      shortage_ = shortage_ == known ? nullptr : shortage_;
    }
    // Unless memory has grown further, the line of an allocation says more than this thread can.
    return nearness(read_resident()) > nearness_ && note_nearness(0, LineTree::kNoLine);
  }

 private:
  static constexpr int kMostNearness = 7;
  static constexpr size_t kReserveBytes = 16 << 20;

  void release_reserve() {
    if (void* reserve = reserve_.exchange(MAP_FAILED); reserve != MAP_FAILED) {
      munmap(reserve, kReserveBytes);
    }
  }

  void note_host_failure(int64_t bytes, int32_t line) {
    note({c10::kCPU, true, bytes, line, resident_bytes(), unused_heap_bytes()});
  }

  int64_t read_resident() {
    const int64_t bytes = resident_bytes();
    beside_tensors_ = bytes - ledger_.bytes_on_host();
    return bytes;
  }

  // An estimate, which needs no system call.
  int64_t resident() const {
    return beside_tensors_ + ledger_.bytes_on_host();
  }

  // 0 while a quarter of the limit is free. It rises by one whenever the rest is halved.
  int nearness(int64_t bytes) const {
    const int64_t limit = limit_;
    int level = 0;
    while (limit > 0 && level < kMostNearness && limit - bytes < limit >> (level + 2)) {
      ++level;
    }
    return level;
  }

  bool is_news(int level) const {
    const int64_t renewal_ns = level == kMostNearness ? kSecondNs / 20 : 10 * kSecondNs;
    return level > nearness_ || (level > 0 && level == nearness_ && steady_ns() > near_at_ns_ + renewal_ns);
  }

  // Returns false if the estimate was too high.
  bool note_nearness(int64_t request, int32_t line) {
    const int64_t used = read_resident();
    const int level = nearness(used + request);
    if (!is_news(level)) {
      return false;
    }
    near_at_ns_ = steady_ns();
    nearness_ = level;
    note({c10::kCPU, false, request, line, used, unused_heap_bytes(), limit_});
    return true;
  }

  void note(Shortage shortage) {
    shortage.time_ns = read_clock(CLOCK_REALTIME);
    shortage.steps = progress_.steps();
    shortage.step_so_far_ns = progress_.step_so_far_ns();
    shortage.holdings = ledger_.holdings(shortage.device, shortage.steps);
    shortage.levels = ledger_.levels();
    std::lock_guard guard(mutex_);
    // A failure stays for long enough to end the program.
    const bool has_just_failed =
        shortage_ && shortage_->has_failed && shortage.time_ns < shortage_->time_ns + 10 * kSecondNs;
    if (shortage.has_failed || !has_just_failed) {
      shortage_ = std::make_shared<const Shortage>(std::move(shortage));
    }
  }

  SharedLines& stacks_;
  Progress& progress_;
  Ledger ledger_;
  // Addresses for the status, after the program has reached `ulimit -v`. They take no real memory.
  std::atomic<void*> reserve_{
      mmap(nullptr, kReserveBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
  std::atomic<int64_t> limit_{0};
  std::atomic<int64_t> beside_tensors_{resident_bytes()};
  std::atomic<int> nearness_{0};
  std::atomic<int64_t> near_at_ns_{0};
  std::mutex mutex_;
  std::shared_ptr<const Shortage> shortage_;
};

} // namespace opscope::python

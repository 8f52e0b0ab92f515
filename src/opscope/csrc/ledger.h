// Knows which lines allocated the tensors that are live now. Its size does not grow with the length of a job.
#pragma once

#include <c10/core/Device.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace opscope::python {

// The live blocks from one stack.
struct Holding {
  int32_t line = 0;
  int64_t bytes = 0;
  int64_t blocks = 0;
  int64_t earlier_bytes = 0; // from steps that are long over, but not from the first
  int64_t newest = 0; // how many blocks were allocated before the newest of these
};

// The memory at the end of a step.
struct Level {
  int64_t step;
  int64_t resident;
  std::unordered_map<c10::Device, int64_t> tensors;
};

class Ledger {
 public:
  // Smaller blocks are sampled, so that a small op costs almost nothing. A sampled one counts as this large.
  static constexpr int64_t kLargeBytes = 64 << 10;

  static bool takes(int64_t bytes) {
    static thread_local uint64_t state = 0;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL; // Knuth's generator
    return static_cast<int64_t>(state >> 48) < bytes;
  }

  void add(void* address, int64_t bytes, c10::Device device, int32_t line, int64_t step) {
    std::lock_guard guard(mutex_);
    erase(address); // Its free was not reported.
    const Block block{std::max(bytes, kLargeBytes),
                      std::max<int64_t>(kLargeBytes / bytes, 1),
                      step,
                      ++added_,
                      line,
                      device};
    blocks_.emplace(address, block);
    ++filter_at(address);
    live_[device] += block.bytes;
    on_host_ += device.is_cpu() ? block.bytes : 0;
  }

  void remove(void* address) {
    if (filter_at(address).load(std::memory_order_relaxed) != 0) {
      std::lock_guard guard(mutex_);
      erase(address);
    }
  }

  int64_t bytes_on_host() const {
    return on_host_;
  }

  // Keeps the first, the latest, and evenly spaced levels between them.
  void note_step(int64_t step, int64_t resident) {
    constexpr size_t kMostLevels = 32;
    std::lock_guard guard(mutex_);
    if (!levels_.empty() && (levels_.back().step - 1) % stride_ != 0) {
      levels_.pop_back();
    }
    if (levels_.size() == kMostLevels) {
      stride_ *= 2;
      const auto is_between = [&](const Level& level) { return (level.step - 1) % stride_ != 0; };
      levels_.erase(std::remove_if(levels_.begin(), levels_.end(), is_between), levels_.end());
    }
    levels_.push_back({step, resident, live_});
  }

  std::vector<Level> levels() {
    std::lock_guard guard(mutex_);
    return levels_;
  }

  std::vector<Holding> holdings(c10::Device device, int64_t step) {
    std::map<int32_t, Holding> by_line;
    std::lock_guard guard(mutex_);
    for (const auto& [_, block] : blocks_) {
      if (block.device == device) {
        Holding& holding = by_line[block.line];
        holding.line = block.line;
        holding.bytes += block.bytes;
        holding.blocks += block.count;
        holding.earlier_bytes += block.step > 0 && block.step < step - 1 ? block.bytes : 0;
        holding.newest = std::max(holding.newest, block.order);
      }
    }
    std::vector<Holding> result;
    for (const auto& [_, holding] : by_line) {
      result.push_back(holding);
    }
    return result;
  }

 private:
  struct Block {
    int64_t bytes;
    int64_t count; // of the blocks that it stands for
    int64_t step;
    int64_t order;
    int32_t line;
    c10::Device device;
  };

  static constexpr int kFilterBits = 14;

  // How many blocks have an address with this hash. Most frees find none, and need no lock.
  std::atomic<uint32_t>& filter_at(void* address) {
    return filter_[reinterpret_cast<uintptr_t>(address) * 0x9e3779b97f4a7c15ULL >> (64 - kFilterBits)];
  }

  void erase(void* address) {
    if (const auto entry = blocks_.extract(address)) {
      const Block& block = entry.mapped();
      --filter_at(address);
      live_[block.device] -= block.bytes;
      on_host_ -= block.device.is_cpu() ? block.bytes : 0;
    }
  }

  std::mutex mutex_;
  std::unordered_map<void*, Block> blocks_;
  std::array<std::atomic<uint32_t>, 1 << kFilterBits> filter_{};
  std::unordered_map<c10::Device, int64_t> live_;
  std::atomic<int64_t> on_host_{0};
  int64_t added_ = 0;
  std::vector<Level> levels_;
  int64_t stride_ = 1;
};

} // namespace opscope::python

// Gives each distinct sequence of words a small number. This is the hot path of recording.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace opscope::core {

// A reusable buffer of words.
class Key {
 public:
  void clear() {
    size_ = 0;
  }

  void add(uint64_t word) {
    *extend(1) = word;
  }

  void add(const int64_t* words, size_t count) {
    uint64_t* out = extend(count);
    for (size_t index = 0; index < count; ++index) {
      out[index] = static_cast<uint64_t>(words[index]);
    }
  }

  void add(const Key& other) {
    std::copy_n(other.data(), other.size(), extend(other.size()));
  }

  // The last word always holds a zero byte, which ends the text.
  void add(std::string_view text) {
    const size_t count = text.size() / 8 + 1;
    uint64_t* out = extend(count);
    out[count - 1] = 0;
    std::memcpy(out, text.data(), text.size());
  }

  const uint64_t* data() const {
    return words_.data();
  }

  size_t size() const {
    return size_;
  }

  uint32_t hash() const {
    uint64_t state = 0;
    for (size_t index = 0; index < size_; ++index) {
      state = ((state << 23 | state >> 41) ^ words_[index]) * 0x9e3779b97f4a7c15ULL;
    }
    return static_cast<uint32_t>(((state ^ state >> 32) * 0x9e3779b97f4a7c15ULL) >> 32);
  }

 private:
  uint64_t* extend(size_t count) {
    if (size_ + count > words_.size()) {
      words_.resize(2 * (size_ + count));
    }
    size_ += count;
    return words_.data() + size_ - count;
  }

  std::vector<uint64_t> words_;
  size_t size_ = 0;
};

class KeyTable {
 public:
  static constexpr int32_t kMissing = -1;

  int32_t find(const Key& key) const {
    const uint32_t hash = key.hash();
    for (size_t at = hash & mask(); slots_[at].id != kMissing; at = (at + 1) & mask()) {
      const Slot& slot = slots_[at];
      if (slot.hash == hash && starts_[slot.id + 1] - starts_[slot.id] == key.size() &&
          std::equal(key.data(), key.data() + key.size(), words_.data() + starts_[slot.id])) {
        return slot.id;
      }
    }
    return kMissing;
  }

  // The key must be new. Numbers count up from zero.
  int32_t insert(const Key& key) {
    const auto id = static_cast<int32_t>(starts_.size() - 1);
    if (2 * starts_.size() > slots_.size()) {
      std::vector<Slot> old(2 * slots_.size());
      old.swap(slots_);
      for (const Slot& slot : old) {
        if (slot.id != kMissing) {
          place(slot);
        }
      }
    }
    words_.insert(words_.end(), key.data(), key.data() + key.size());
    starts_.push_back(words_.size());
    place({key.hash(), id});
    return id;
  }

 private:
  struct Slot {
    uint32_t hash = 0;
    int32_t id = kMissing;
  };

  size_t mask() const {
    return slots_.size() - 1;
  }

  void place(Slot slot) {
    size_t at = slot.hash & mask();
    while (slots_[at].id != kMissing) {
      at = (at + 1) & mask();
    }
    slots_[at] = slot;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(256);
  std::vector<uint64_t> words_;
  std::vector<size_t> starts_{0};
};

} // namespace opscope::core

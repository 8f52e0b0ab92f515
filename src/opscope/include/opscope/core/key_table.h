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

  [[gnu::always_inline]] void add(uint64_t word) {
    *extend(1) = word;
  }

  // A header and two short runs of words, with one check for room.
  [[gnu::always_inline]] void add(
      uint64_t header, const int64_t* first, size_t firsts, const int64_t* second, size_t seconds) {
    uint64_t* out = extend(1 + firsts + seconds);
    *out++ = header;
    for (size_t index = 0; index < firsts; ++index) {
      *out++ = static_cast<uint64_t>(first[index]);
    }
    for (size_t index = 0; index < seconds; ++index) {
      *out++ = static_cast<uint64_t>(second[index]);
    }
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
      state = (state << 7 | state >> 57) + words_[index] * 0x9e3779b97f4a7c15ULL;
    }
    return static_cast<uint32_t>(((state ^ state >> 32) * 0x9e3779b97f4a7c15ULL) >> 32);
  }

 private:
  [[gnu::always_inline]] uint64_t* extend(size_t count) {
    size_ += count;
    if (__builtin_expect(size_ > words_.size(), 0)) {
      grow();
    }
    return words_.data() + size_ - count;
  }

  [[gnu::noinline]] void grow() {
    words_.resize(2 * size_);
  }

  std::vector<uint64_t> words_;
  size_t size_ = 0;
};

// Programs repeat themselves, so each entry remembers which was looked up after it. Trying that one
// first needs no hash, and reads memory in order.
class KeyTable {
 public:
  static constexpr int32_t kMissing = -1;

  [[gnu::always_inline]] int32_t find(const Key& key) {
    size_t entry = words_[last_ + kNext];
    if (!holds(entry, key)) {
      entry = search(key);
      if (entry == kNoEntry) {
        return kMissing;
      }
      words_[last_ + kNext] = entry;
    }
    last_ = entry;
    __builtin_prefetch(&words_[words_[entry + kNext]]);
    return static_cast<int32_t>(words_[entry + kId]);
  }

  // The key must be new. Numbers count up from zero.
  int32_t insert(const Key& key) {
    const int32_t id = count_++;
    if (2 * static_cast<size_t>(count_) > slots_.size()) {
      std::vector<Slot> old(2 * slots_.size());
      old.swap(slots_);
      for (const Slot& slot : old) {
        if (slot.entry != kNoEntry) {
          place(slot);
        }
      }
    }
    last_ = words_[last_ + kNext] = words_.size();
    place({key.hash(), last_});
    words_.insert(words_.end(), {key.size(), static_cast<uint64_t>(id), kNoEntry});
    words_.insert(words_.end(), key.data(), key.data() + key.size());
    return id;
  }

 private:
  // An entry is a position in words_, where these fields come before the key.
  enum : size_t { kSize, kId, kNext, kKey };
  static constexpr size_t kNoEntry = 0;

  struct Slot {
    uint32_t hash = 0;
    size_t entry = kNoEntry;
  };

  // Keys are a few words long, so this beats a call to memcmp.
  [[gnu::always_inline]] bool holds(size_t entry, const Key& key) const {
    if (words_[entry + kSize] != key.size()) {
      return false;
    }
    uint64_t difference = 0;
    for (size_t index = 0; index < key.size(); ++index) {
      difference |= words_[entry + kKey + index] ^ key.data()[index];
    }
    return difference == 0;
  }

  [[gnu::noinline]] size_t search(const Key& key) const {
    const uint32_t hash = key.hash();
    size_t at = hash & mask();
    while (slots_[at].entry != kNoEntry && (slots_[at].hash != hash || !holds(slots_[at].entry, key))) {
      at = (at + 1) & mask();
    }
    return slots_[at].entry;
  }

  size_t mask() const {
    return slots_.size() - 1;
  }

  void place(Slot slot) {
    size_t at = slot.hash & mask();
    while (slots_[at].entry != kNoEntry) {
      at = (at + 1) & mask();
    }
    slots_[at] = slot;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::vector<uint64_t> words_{~uint64_t{0}, 0, kNoEntry}; // no key has the size of kNoEntry
  size_t last_ = kNoEntry;
  int32_t count_ = 0;
};

} // namespace opscope::core

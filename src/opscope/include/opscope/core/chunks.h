// Append-only storage whose elements never move.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>
#include <vector>

namespace opscope::core {

// Chunks are mapped, not malloc'ed, so that draining gives memory back at once: a recording and
// the columns made from it never both exist in full.
template <typename T>
class Chunks {
  static_assert(std::is_trivially_destructible_v<T>);
  static constexpr size_t kLength = size_t{1} << 13;

  struct Unmap {
    void operator()(T* chunk) const {
      munmap(chunk, kLength * sizeof(T));
    }
  };

 public:
  size_t size() const {
    return size_;
  }

  T& operator[](size_t index) {
    return chunks_[index / kLength].get()[index % kLength];
  }

  T& append(const T& value) {
    if (size_ == chunks_.size() * kLength) {
      grow();
    }
    return *new (&(*this)[size_++]) T(value);
  }

  // Visits each element in order, and leaves the list empty.
  template <typename Visit>
  void drain(Visit&& visit) {
    for (size_t index = 0; index < size_; ++index) {
      visit((*this)[index]);
      if ((index + 1) % kLength == 0) {
        chunks_[index / kLength].reset();
      }
    }
    chunks_.clear();
    size_ = 0;
  }

 private:
  void grow() {
    void* memory =
        mmap(nullptr, kLength * sizeof(T), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      throw std::bad_alloc();
    }
    chunks_.emplace_back(static_cast<T*>(memory));
  }

  std::vector<std::unique_ptr<T, Unmap>> chunks_;
  size_t size_ = 0;
};

} // namespace opscope::core

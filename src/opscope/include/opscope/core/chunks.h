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
  static constexpr size_t kLength = size_t{1} << 11;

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

  [[gnu::always_inline]] T& append(const T& value) {
    if (size_++ % kLength == 0) {
      grow();
    }
    __builtin_prefetch(reinterpret_cast<char*>(next_) + 256, 1);
    return *new (next_++) T(value);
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
  [[gnu::noinline]] void grow() {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
#ifdef MAP_POPULATE
    flags |= MAP_POPULATE; // cheaper than a fault per page
#endif
    void* memory = mmap(nullptr, kLength * sizeof(T), PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) {
      --size_;
      throw std::bad_alloc();
    }
    next_ = chunks_.emplace_back(static_cast<T*>(memory)).get();
  }

  std::vector<std::unique_ptr<T, Unmap>> chunks_;
  size_t size_ = 0;
  T* next_ = nullptr;
};

} // namespace opscope::core

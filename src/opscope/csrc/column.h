// A column of opscope.trace.tables, written straight into a bytes object.
#pragma once

#include "python_api.h"

#include <sys/mman.h>
#include <unistd.h>

namespace opscope::python {

// One call is cheaper than a fault for each page. Most of a long column waits, because the recording gives
// its own memory back while the column fills.
inline void populate([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_POPULATE_WRITE
  constexpr size_t kMostBytes = size_t{1} << 20;
  const size_t into_page = reinterpret_cast<uintptr_t>(memory) % static_cast<size_t>(getpagesize());
  if (bytes > 0) {
    madvise(static_cast<char*>(memory) - into_page, std::min(bytes, kMostBytes), MADV_POPULATE_WRITE);
  }
#endif
}

// A column that is left out, if not `wanted`, and then ignores what is pushed.
template <typename T>
class Column {
 public:
  Column(const Ref& table, const char* name, size_t length, bool wanted = true) {
    if (wanted) {
      const Ref bytes = own(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(length * sizeof(T))));
      put(table, name, bytes);
      next_ = reinterpret_cast<T*>(PyBytes_AS_STRING(bytes.get()));
      populate(next_, length * sizeof(T));
    }
  }

  template <typename Value>
  void push(Value value) {
    if (next_ != nullptr) {
      *next_++ = static_cast<T>(value);
    }
  }

 private:
  T* next_ = nullptr;
};

} // namespace opscope::python

// A column of opscope.trace.tables, written straight into a bytes object.
#pragma once

#include "python_api.h"

namespace opscope::python {

// A column that is left out, if not `wanted`, and then ignores what is pushed.
template <typename T>
class Column {
 public:
  Column(const Ref& table, const char* name, size_t length, bool wanted = true) {
    if (wanted) {
      const Ref bytes = own(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(length * sizeof(T))));
      put(table, name, bytes);
      next_ = reinterpret_cast<T*>(PyBytes_AS_STRING(bytes.get()));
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

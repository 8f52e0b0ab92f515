// The guard profiler's clocks, which run no bytecode: one around calls, and one inside a check.
#pragma once

#include "python_api.h"

#include <chrono>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace opscope::python {

// One row per round, of each callable's nanoseconds per call. The callables take turns, so that
// they share the machine's noise. With `evict_bytes`, that much memory is touched before each turn.
inline Ref time_calls(PyObject* callables, PyObject* argument, int calls, int rounds, size_t evict_bytes) {
  std::vector<char> evictor(evict_bytes);
  const auto call = [&](PyObject* callable) { own(PyObject_CallOneArg(callable, argument)); };
  Ref rows = own(PyList_New(0));
  for (int round = 0; round < rounds; ++round) {
    const Ref row = own(PyList_New(0));
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(callables); ++index) {
      PyObject* callable = PyTuple_GET_ITEM(callables, index);
      call(callable);
      for (size_t at = 0; at < evict_bytes; at += 64) {
        volatile char* line = &evictor[at];
        *line = static_cast<char>(*line + 1);
      }
      const auto started = std::chrono::steady_clock::now();
      for (int count = 0; count < calls; ++count) {
        call(callable);
      }
      const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - started;
      append(row, own(PyFloat_FromDouble(taken.count() / calls)));
    }
    append(rows, row);
  }
  return rows;
}

inline PyObject* write_time(PyObject* slot, PyObject*) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  const int64_t count = now.count();
  std::memcpy(PyMemoryView_GET_BUFFER(slot)->buf, &count, sizeof count);
  Py_RETURN_TRUE;
}

// A guard that always passes, and writes the time in nanoseconds to `buffer`, which it keeps alive.
inline PyObject* make_probe(PyObject*, PyObject* buffer) {
  static PyMethodDef probe = {"probe", write_time, METH_O, "probe(value) -> True"};
  return guarded([&] {
    const Ref slot = own(PyMemoryView_FromObject(buffer));
    const Py_buffer* view = PyMemoryView_GET_BUFFER(slot.get());
    if (view->readonly || view->len != sizeof(int64_t) || !PyBuffer_IsContiguous(view, 'C')) {
      throw std::invalid_argument("a probe needs one writable int64");
    }
    return own(PyCFunction_New(&probe, slot.get()));
  });
}

} // namespace opscope::python

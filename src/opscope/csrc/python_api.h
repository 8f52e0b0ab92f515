// Ownership and error helpers over CPython's C API, and its differences between 3.10 and 3.14.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <frameobject.h>

#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace opscope::python {

struct DecRef {
  void operator()(PyObject* object) const {
    Py_DECREF(object);
  }
};
using Ref = std::unique_ptr<PyObject, DecRef>;

// Thrown when a Python exception is already set.
struct Error {};

inline Ref own(PyObject* object) {
  if (object == nullptr) {
    throw Error{};
  }
  return Ref(object);
}

inline Ref share(PyObject* object) {
  Py_XINCREF(object);
  return Ref(object);
}

inline Ref text(std::string_view utf8) {
  return own(PyUnicode_DecodeUTF8(utf8.data(), static_cast<Py_ssize_t>(utf8.size()), "replace"));
}

template <typename Items, typename Convert>
Ref tuple(const Items& items, Convert&& convert) {
  Ref result = own(PyTuple_New(static_cast<Py_ssize_t>(items.size())));
  Py_ssize_t index = 0;
  for (const auto& item : items) {
    PyTuple_SET_ITEM(result.get(), index++, convert(item).release());
  }
  return result;
}

inline std::vector<std::string> strings_of(PyObject* tuple) {
  std::vector<std::string> strings;
  for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(tuple); ++at) {
    const Ref bytes = own(PyUnicode_EncodeFSDefault(PyTuple_GET_ITEM(tuple, at)));
    strings.emplace_back(PyBytes_AS_STRING(bytes.get()));
  }
  return strings;
}

template <typename Integer>
std::vector<Integer> integers_of(PyObject* tuple) {
  std::vector<Integer> integers;
  for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(tuple); ++at) {
    integers.push_back(static_cast<Integer>(PyLong_AsLong(PyTuple_GET_ITEM(tuple, at))));
  }
  return integers;
}

inline void put(const Ref& dict, const char* key, const Ref& value) {
  if (PyDict_SetItemString(dict.get(), key, value.get()) < 0) {
    throw Error{};
  }
}

inline void append(const Ref& list, const Ref& value) {
  if (PyList_Append(list.get(), value.get()) < 0) {
    throw Error{};
  }
}

// Runs `body` at the boundary to Python, where no C++ exception may pass.
template <typename Body>
PyObject* guarded(Body&& body) noexcept {
  try {
    return body().release();
  } catch (const Error&) {
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    PyEval_RestoreThread(state_);
  }

 private:
  PyThreadState* state_;
};

// Borrowed: the frame keeps its code alive.
inline PyObject* code_of(PyFrameObject* frame) {
  auto* code = reinterpret_cast<PyObject*>(PyFrame_GetCode(frame));
  Py_DECREF(code);
  return code;
}

// Borrowed: a running frame keeps its caller alive.
inline PyFrameObject* caller_of(PyFrameObject* frame) {
  PyFrameObject* caller = PyFrame_GetBack(frame);
  Py_XDECREF(caller);
  return caller;
}

// Null, with no error set, if the frame has no such variable.
inline Ref local_variable(PyFrameObject* frame, PyObject* name) {
#if PY_VERSION_HEX >= 0x030C0000
  Ref value(PyFrame_GetVar(frame, name));
#else
#if PY_VERSION_HEX >= 0x030B0000
  Ref locals(PyFrame_GetLocals(frame));
#else
  Ref locals = share(PyFrame_FastToLocalsWithError(frame) == 0 ? frame->f_locals : nullptr);
#endif
  Ref value(locals ? PyObject_GetItem(locals.get(), name) : nullptr);
#endif
  PyErr_Clear();
  return value;
}

inline bool refers_to(PyObject* weak_reference, PyObject* object) {
#if PY_VERSION_HEX >= 0x030D0000
  PyObject* target = nullptr;
  PyWeakref_GetRef(weak_reference, &target);
  Py_XDECREF(target);
  return target == object;
#else
  return PyWeakref_GetObject(weak_reference) == object;
#endif
}

inline void set_profile_on_all_threads(Py_tracefunc function, PyObject* argument) {
#if PY_VERSION_HEX >= 0x030C0000
  PyEval_SetProfileAllThreads(function, argument);
#else
  for (PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); thread != nullptr;
       thread = PyThreadState_Next(thread)) {
    _PyEval_SetProfile(thread, function, argument);
  }
#endif
}

} // namespace opscope::python

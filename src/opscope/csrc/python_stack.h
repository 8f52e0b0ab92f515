// Reads a thread's Python stack from memory, without the GIL. This file knows how CPython 3.10 to 3.14 lay
// out their frames.
//
// A `Memory` has `bool read(const void* from, void* into, size_t bytes)` and `bool is_code(PyTypeObject*)`.
#pragma once

#include "python_api.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string>
#include <vector>

namespace opscope::python {

// A thread's own stack stands still while the thread is in an op.
struct OwnMemory {
  static bool read(const void* from, void* into, size_t bytes) {
    std::memcpy(into, from, bytes);
    return true;
  }

  static bool is_code(const PyTypeObject* type) {
    return type == &PyCode_Type;
  }
};

// Null if it cannot be read.
template <typename T, typename Memory>
T* follow(Memory& memory, T* const* from) {
  T* pointer = nullptr;
  return memory.read(from, &pointer, sizeof pointer) ? pointer : nullptr;
}

// A running call. Its addresses may belong to another process.
struct Running {
  const PyCodeObject* code;
  int64_t offset; // of the instruction, in bytes
  // For the call of a module, its class. Otherwise the globals, which tell code at a reused address apart.
  const void* detail;
  const void* module; // the module that is being called, or null

  bool operator==(const Running& other) const {
    return code == other.code && offset == other.offset && detail == other.detail && module == other.module;
  }
};

#if PY_VERSION_HEX >= 0x030B0000
struct InterpreterFrame {
#if PY_VERSION_HEX >= 0x030C0000
  uintptr_t code;
  const InterpreterFrame* previous;
  const void *function, *globals, *builtins, *locals, *object;
#else
  const void *function, *globals, *builtins, *locals;
  uintptr_t code;
  const void* object;
  const InterpreterFrame* previous;
#endif
  uintptr_t instruction;
  std::conditional_t<PY_VERSION_HEX >= 0x030E0000, void*, int> stack_top;
  std::conditional_t<PY_VERSION_HEX >= 0x030C0000, uint16_t, bool> unused;
  char owner;
  uintptr_t first_local;
};
constexpr char kOwnedByGenerator = 1;
constexpr char kFirstOwnerWithoutCode = 3;
constexpr uintptr_t kTagBits = 3; // Python 3.14 marks its references.

template <typename Memory>
const InterpreterFrame* innermost_frame(Memory& memory, const PyThreadState* thread) {
#if PY_VERSION_HEX >= 0x030D0000
  return reinterpret_cast<const InterpreterFrame*>(follow(memory, &thread->current_frame));
#else
  const _PyCFrame* evaluation = follow(memory, &thread->cframe);
  return evaluation == nullptr
             ? nullptr
             : reinterpret_cast<const InterpreterFrame*>(follow(memory, &evaluation->current_frame));
#endif
}
#endif

// Fills `stack`, innermost first. False if the memory did not hold a stack, as when it changed meanwhile.
template <typename Memory>
bool read_stack(
    Memory& memory, const PyThreadState* thread, const void* module_code, std::vector<Running>& stack) {
  constexpr size_t kMostFrames = 2048;
  const auto add = [&](const PyCodeObject* code, int64_t offset, const void* globals, const PyObject* self) {
    if (code == module_code && self != nullptr) {
      stack.push_back({code, -1, follow(memory, &self->ob_type), self});
    } else {
      stack.push_back({code, offset, globals, nullptr});
    }
  };
  stack.clear();
  size_t frames = 0;
#if PY_VERSION_HEX >= 0x030B0000
  InterpreterFrame frame{};
  for (const InterpreterFrame* at = innermost_frame(memory, thread); at != nullptr; at = frame.previous) {
    if (++frames > kMostFrames || !memory.read(at, &frame, sizeof frame)) {
      return false;
    }
    if (frame.owner < kFirstOwnerWithoutCode) {
      const uintptr_t code = frame.code & ~kTagBits;
      const auto offset =
          static_cast<int64_t>(frame.instruction - code - offsetof(PyCodeObject, co_code_adaptive));
      add(reinterpret_cast<const PyCodeObject*>(code), std::max<int64_t>(offset, 0), frame.globals,
          reinterpret_cast<const PyObject*>(frame.first_local & ~kTagBits));
    }
  }
  const bool begins_with_generator = frame.owner == kOwnedByGenerator;
#else
  PyFrameObject frame{};
  for (const PyFrameObject* at = follow(memory, &thread->frame); at != nullptr; at = frame.f_back) {
    if (++frames > kMostFrames || !memory.read(at, &frame, sizeof frame)) {
      return false;
    }
    add(frame.f_code, 2 * std::max(frame.f_lasti, 0), frame.f_globals, frame.f_localsplus[0]);
  }
  const bool begins_with_generator = frame.f_gen != nullptr;
#endif
  return !begins_with_generator; // A generator that has just yielded no longer points to its caller.
}

// The characters of a str, as CPython keeps them.
struct Letters {
  std::string bytes;
  int width = 1;

  template <typename Memory>
  bool read(Memory& memory, const PyObject* text) {
    constexpr Py_ssize_t kLongest = 4096;
    PyASCIIObject head;
    if (!memory.read(text, &head, sizeof head) || !head.state.compact || head.length < 0) {
      return false;
    }
    width = head.state.kind;
    bytes.resize(static_cast<size_t>(std::min(head.length, kLongest) * width));
    const size_t start = head.state.ascii ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
    const bool is_sane = width == 1 || width == 2 || width == 4;
    return is_sane && memory.read(reinterpret_cast<const char*>(text) + start, bytes.data(), bytes.size());
  }

  // A lone surrogate becomes a question mark.
  std::string to_utf8() const {
    std::string text;
    for (size_t at = 0; at < bytes.size() / width; ++at) {
      const Py_UCS4 letter = PyUnicode_READ(width, bytes.data(), at);
      if (letter < 0x80 || Py_UNICODE_IS_SURROGATE(letter)) {
        text += letter < 0x80 ? static_cast<char>(letter) : '?';
        continue;
      }
      int followers = letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
      text += static_cast<char>(0xFF80 >> followers | letter >> 6 * followers);
      while (followers-- > 0) {
        text += static_cast<char>(0x80 | (letter >> 6 * followers & 0x3F));
      }
    }
    return text;
  }

  Ref to_python() const {
    return own(PyUnicode_FromKindAndData(width, bytes.data(), static_cast<Py_ssize_t>(bytes.size()) / width));
  }
};

// Decodes `co_linetable`, which CPython's Objects/locations.md describes (for 3.10, lnotab_notes.txt).
inline int line_at(std::string_view table, int first_line, int64_t offset) {
  size_t at = 0;
  const auto next = [&] { return at < table.size() ? static_cast<uint8_t>(table[at++]) : uint8_t{0}; };
  int line = first_line;
  for (int64_t end = 0; end <= offset && at < table.size();) {
#if PY_VERSION_HEX >= 0x030B0000
    const uint8_t head = next();
    const int form = head >> 3 & 15;
    end += 2 * ((head & 7) + 1);
    if (form == 13 || form == 14) {
      uint32_t number = 0;
      for (int shift = 0, part = 64; part & 64 && shift < 30; shift += 6) {
        part = next();
        number |= static_cast<uint32_t>(part & 63) << shift;
      }
      line += number & 1 ? -static_cast<int>(number >> 1) : static_cast<int>(number >> 1);
    } else if (form == 11 || form == 12) {
      line += form - 10;
    }
    while (at < table.size() && !(table[at] & 128)) { // The columns.
      ++at;
    }
#else
    end += next();
    const auto change = static_cast<int8_t>(next());
    line += change == -128 ? 0 : change;
#endif
  }
  return line;
}

// Where a call is. A module's call has no file, and its class in place of a function.
struct Source {
  Letters file;
  Letters function;
  int line = 0;

  template <typename Memory>
  bool read(Memory& memory, const Running& call) {
    if (call.offset < 0) {
      const auto* type = static_cast<const PyHeapTypeObject*>(call.detail);
      return type != nullptr && function.read(memory, follow(memory, &type->ht_name));
    }
    constexpr Py_ssize_t kLongestTable = 1 << 26;
    PyCodeObject code;
    PyVarObject head;
    if (!memory.read(call.code, &code, sizeof code) ||
        !memory.is_code(reinterpret_cast<PyObject*>(&code)->ob_type) ||
        !memory.read(code.co_linetable, &head, sizeof head) || head.ob_size < 0 ||
        head.ob_size > kLongestTable) {
      return false;
    }
    std::string table(static_cast<size_t>(head.ob_size), 0);
    const char* content = reinterpret_cast<const char*>(code.co_linetable) + offsetof(PyBytesObject, ob_sval);
    if (!memory.read(content, table.data(), table.size())) {
      return false;
    }
    line = line_at(table, code.co_firstlineno, call.offset);
    return file.read(memory, code.co_filename) && function.read(memory, code.co_name);
  }
};

} // namespace opscope::python

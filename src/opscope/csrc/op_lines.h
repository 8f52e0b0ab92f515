// Tells the recorder which Python line a thread is at when it starts an op.
#pragma once

#include "line_tree.h"

#include <opscope/core/events.h>

namespace opscope::python {

class OpLines final : public core::LineFinder {
 public:
  explicit OpLines(StackRules rules) : tree(std::move(rules)) {}

  int32_t current_line() override {
#if PY_VERSION_HEX >= 0x030D0000
    const bool is_finalizing = Py_IsFinalizing();
#else
    const bool is_finalizing = _Py_IsFinalizing();
#endif
    // At the exit, Python frees the stacks of daemon threads while they run.
    const PyThreadState* thread = is_finalizing ? nullptr : PyGILState_GetThisThreadState();
    OwnMemory memory;
    return thread == nullptr ? core::kNone : tree.line_of(memory, thread);
  }

  LineTree tree;
};

} // namespace opscope::python

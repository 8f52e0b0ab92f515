// Tells the recorder which Python line a thread is at when it starts an op.
#pragma once

#include "line_tree.h"

#include <opscope/core/events.h>

namespace opscope::python {

class OpLines final : public core::LineFinder {
 public:
  explicit OpLines(StackRules rules) : tree(std::move(rules)) {}

  int32_t current_line() override {
    return tree.line_of_this_thread();
  }

  LineTree tree;
};

} // namespace opscope::python

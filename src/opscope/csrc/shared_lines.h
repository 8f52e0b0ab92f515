// The stacks at which any thread has allocated memory or entered a collective.
#pragma once

#include "line_tree.h"

#include <mutex>

namespace opscope::python {

class SharedLines {
 public:
  explicit SharedLines(StackRules rules) : tree_(std::move(rules)) {}

  int32_t of_this_thread() {
    constexpr size_t kMostNodes = 500'000; // A program may make new modules for ever.
    std::lock_guard guard(mutex_);
    return tree_.size() < kMostNodes ? tree_.line_of_this_thread() : LineTree::kNoLine;
  }

  std::vector<LineTree::Call> calls(int32_t line) {
    std::lock_guard guard(mutex_);
    return tree_.calls(line);
  }

 private:
  std::mutex mutex_;
  LineTree tree_;
};

} // namespace opscope::python

// A number that threads can wait on. Unlike a condition variable, it works in a signal handler.
#pragma once

#include "linux_process.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <atomic>
#include <climits>

namespace opscope::python {

class Counter {
 public:
  int value() const {
    return value_;
  }

  int raise() {
    const int raised = ++value_;
    wake();
    return raised;
  }

  void set(int value) {
    value_ = value;
    wake();
  }

  void wait_for_change(int known, int64_t most_ns) {
    const timespec timeout{most_ns / kSecondNs, most_ns % kSecondNs};
    syscall(SYS_futex, &value_, FUTEX_WAIT_PRIVATE, known, &timeout);
  }

 private:
  void wake() {
    syscall(SYS_futex, &value_, FUTEX_WAKE_PRIVATE, INT_MAX);
  }

  std::atomic<int> value_{0};
};

} // namespace opscope::python

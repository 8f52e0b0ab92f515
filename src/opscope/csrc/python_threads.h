// Finds the Python threads of this process, and of its workers, without the GIL.
#pragma once

#include "linux_process.h"
#include "python_stack.h"

#include <pthread.h>
#include <sys/syscall.h>

#include <csignal>
#include <thread>

namespace opscope::python {

// The position of a value inside a structure whose layout is private.
template <typename T>
size_t offset_of_value(const void* structure, T value) {
  ProcessMemory memory;
  memory.look_at(getpid(), 0);
  T found{};
  for (size_t at = 0; memory.read(static_cast<const char*>(structure) + at, &found, sizeof found);
       at += sizeof found) {
    if (found == value) {
      return at;
    }
  }
  throw std::runtime_error("This system does not let a process read its own memory with process_vm_readv.");
}

class PythonThreads {
 public:
  // Needs the GIL.
  PythonThreads()
      : interpreter_(PyInterpreterState_Main()),
        first_thread_at_(offset_of_value(interpreter_, PyInterpreterState_ThreadHead(interpreter_))),
        thread_id_at_(offset_of_value(
            reinterpret_cast<const void*>(pthread_self()), static_cast<pid_t>(syscall(SYS_gettid)))) {}

  // The threads of the process that `memory` looks at. The last is the main thread.
  std::vector<const PyThreadState*> all(ProcessMemory& memory) const {
    constexpr size_t kMostThreads = 4096;
    const char* head = reinterpret_cast<const char*>(memory.shifted(interpreter_)) + first_thread_at_;
    std::vector<const PyThreadState*> threads;
    for (const PyThreadState* thread = follow(memory, reinterpret_cast<PyThreadState* const*>(head));
         thread != nullptr && threads.size() < kMostThreads; thread = follow(memory, &thread->next)) {
      threads.push_back(thread);
    }
    return threads;
  }

  // 0 if it is not known. Python 3.10 knows only the pthread, and later versions keep the parent's id after a
  // fork.
  pid_t system_id(ProcessMemory& memory, const PyThreadState* thread) const {
    uintptr_t pthread = 0;
    pid_t id = 0;
    const bool is_read = memory.read(&thread->thread_id, &pthread, sizeof pthread) &&
                         memory.read(reinterpret_cast<const void*>(pthread + thread_id_at_), &id, sizeof id);
    return is_read ? std::max(id, 0) : 0;
  }

 private:
  PyInterpreterState* const interpreter_;
  const size_t first_thread_at_;
  const size_t thread_id_at_;
};

// Starts a thread that the program cannot notice.
template <typename Run>
std::thread start_hidden_thread(Run run) {
  // Signals must go on interrupting the program's own threads. A new thread inherits this mask.
  sigset_t all, earlier;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &earlier);
  const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
      &earlier, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
  return std::thread([run] {
    pthread_setname_np(pthread_self(), "opscope");
    // With descriptors of its own, the thread cannot take a number that the program expects, or lose a file
    // when the program closes everything.
    constexpr int kCloseRange = 436, kUnshare = 2; // Linux 5.9 has them, but older headers do not.
    syscall(kCloseRange, 0U, ~0U, kUnshare);
    run();
  });
}

} // namespace opscope::python

// What Linux tells about a running process: its memory, and the state of its threads.
#pragma once

#include "python_api.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <ctime>
#include <fstream>
#include <string>
#include <vector>

namespace opscope::python {

// The start of a small file under /proc. It is empty if the file cannot be read.
class ProcFile {
 public:
  explicit ProcFile(const std::string& path) {
    if (const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC); file >= 0) {
      text_[std::max<ssize_t>(::read(file, text_.data(), text_.size() - 1), 0)] = 0;
      close(file);
    }
  }

  int64_t number(int position) {
    char* rest = text_.data();
    int64_t value = 0;
    for (int at = 0; at <= position; ++at) {
      value = std::strtoll(rest, &rest, 10);
    }
    return value;
  }

  // In `stat`, the state follows the thread's name, which may itself hold brackets.
  bool says_running() const {
    const char* name_end = std::strrchr(text_.data(), ')');
    return name_end != nullptr && std::strncmp(name_end, ") R", 3) == 0;
  }

 private:
  std::array<char, 128> text_{};
};

// Mapped files are left out.
inline int64_t resident_bytes() {
  ProcFile pages("/proc/self/statm");
  return (pages.number(1) - pages.number(2)) * getpagesize();
}

// -1 if the clock's thread or process has ended.
inline int64_t read_clock(clockid_t clock) {
  timespec time{};
  return clock_gettime(clock, &time) == 0 ? time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec : -1;
}

constexpr int64_t kSecondNs = 1'000'000'000;

inline int64_t steady_ns() {
  return read_clock(CLOCK_MONOTONIC);
}

// The encoding is part of the kernel's ABI. pthread_getcpuclockid would crash for a thread that has ended.
inline clockid_t cpu_clock_of(pid_t id, bool is_thread) {
  return static_cast<clockid_t>(~static_cast<uint32_t>(id) << 3 | (is_thread ? 6 : 2));
}

// How much higher the interpreter's own variables lie in another process that runs the same Python.
inline intptr_t interpreter_shift(pid_t process) {
  const auto for_each_mapping = [](pid_t of, auto&& visit) {
    std::ifstream maps("/proc/" + std::to_string(of) + "/maps");
    for (std::string line; std::getline(maps, line);) {
      char* rest = nullptr;
      const uintptr_t start = std::strtoull(line.c_str(), &rest, 16);
      const uintptr_t end = std::strtoull(rest + 1, nullptr, 16);
      if (const size_t path = line.find('/'); path != std::string::npos) {
        visit(start, end, line.substr(path));
      }
    }
  };
  const auto variable = reinterpret_cast<uintptr_t>(&PyCode_Type);
  std::string python;
  for_each_mapping(getpid(), [&](uintptr_t start, uintptr_t end, const std::string& path) {
    python = start <= variable && variable < end ? path : python;
  });
  const auto base_in = [&](pid_t of) {
    uintptr_t base = 0;
    for_each_mapping(of, [&](uintptr_t start, uintptr_t, const std::string& path) {
      base = base == 0 && path == python ? start : base;
    });
    return base;
  };
  return static_cast<intptr_t>(base_in(process) - base_in(getpid()));
}

// Memory that changes or vanishes while it is read. The kernel copies it, so a bad address is only an error.
class ProcessMemory {
 public:
  // Forgets the pages that were read, and turns to this process.
  void look_at(pid_t process, intptr_t shift) {
    process_ = process;
    shift_ = shift;
    used_ = 0;
  }

  bool read(const void* from, void* into, size_t bytes) {
    auto address = reinterpret_cast<uintptr_t>(from);
    const size_t in_page = address % kPage;
    if (in_page + bytes > kPage) {
      return copy(address, into, bytes);
    }
    const Page* page = page_at(address - in_page);
    if (page != nullptr) {
      std::memcpy(into, page->bytes + in_page, bytes);
    }
    return page != nullptr;
  }

  bool is_code(const PyTypeObject* type) const {
    return type == shifted(&PyCode_Type);
  }

  template <typename T>
  const T* shifted(const T* own) const {
    return reinterpret_cast<const T*>(reinterpret_cast<intptr_t>(own) + shift_);
  }

 private:
  static constexpr size_t kPage = 4096;

  struct Page {
    uintptr_t address;
    char bytes[kPage];
  };

  bool copy(uintptr_t from, void* into, size_t bytes) const {
    const iovec local{into, bytes}, remote{reinterpret_cast<void*>(from), bytes};
    return process_vm_readv(process_, &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes);
  }

  // Frames lie side by side, so a few pages hold a whole stack, as it was at one moment.
  const Page* page_at(uintptr_t address) {
    for (size_t at = 0; at < std::min(used_, pages_.size()); ++at) {
      if (pages_[at].address == address) {
        return &pages_[at];
      }
    }
    Page& page = pages_[used_++ % pages_.size()];
    const bool is_read = copy(address, page.bytes, kPage);
    page.address = is_read ? address : 1; // No page starts at 1.
    return is_read ? &page : nullptr;
  }

  pid_t process_ = 0;
  intptr_t shift_ = 0;
  size_t used_ = 0;
  std::vector<Page> pages_ = std::vector<Page>(16);
};

} // namespace opscope::python

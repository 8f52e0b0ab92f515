// What the recorder and the monitor of `opscope run` tell each other. They are separate binaries.
#pragma once

#include <c10/core/Allocator.h>

#include <atomic>
#include <string>
#include <vector>

namespace opscope::core {

struct ThreadActivity {
  int64_t system_thread;
  int64_t events; // so far in this recording
  std::string op; // the outermost one that is running
};

// An allocation, a free (negative `bytes`), or a request that failed.
struct DeviceMemoryReport {
  void* block;
  int64_t bytes;
  int64_t allocated;
  int64_t reserved;
  c10::Device device;
  bool has_failed;
};

struct MonitorLink {
  static constexpr const char* kCapsuleName = "opscope.MonitorLink";

  // From the monitor. Its allocator stands in for torch's default one, unless it is null.
  void (*on_device_memory)(const DeviceMemoryReport&) = nullptr;
  c10::Allocator* allocator = nullptr;

  // From the recorder. The list is empty while nothing is recorded.
  std::atomic<std::vector<ThreadActivity> (*)()> activities{nullptr};
};

} // namespace opscope::core

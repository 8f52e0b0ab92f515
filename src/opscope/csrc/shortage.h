// What memory held at a moment at which it ran out, or nearly did.
#pragma once

#include "ledger.h"
#include "shared_lines.h"
#include "status_text.h"

#include <malloc.h>

namespace opscope::python {

// How much memory malloc holds without using it. Its top is left out, as that is mostly not resident.
inline int64_t unused_heap_bytes() {
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 33)
  const auto heap = mallinfo2();
  return static_cast<int64_t>(heap.fordblks - heap.keepcost);
#else
  return 0;
#endif
}

struct Shortage {
  c10::Device device = c10::kCPU;
  bool has_failed = false;
  int64_t request = 0; // 0 if the memory grew outside torch
  int32_t line = LineTree::kNoLine;
  int64_t used = 0; // the resident memory, or what a device's allocator has reserved
  int64_t unused = 0; // the part of that which is free, but in pieces
  int64_t limit = 0; // 0 if it is not known
  int64_t time_ns = 0;
  int64_t steps = 0;
  int64_t step_so_far_ns = 0;
  std::vector<Holding> holdings;
  std::vector<Level> levels;

  json::Raw to_json(SharedLines& stacks, json::Lines& lines) const {
    json::Array held, growth;
    for (const Holding& holding : holdings) {
      held.add(
          json::Array()
              .add(lines.add(stacks.calls(holding.line)))
              .add(holding.bytes)
              .add(holding.blocks)
              .add(holding.earlier_bytes)
              .add(holding.newest));
    }
    for (const Level& level : levels) {
      const auto tensors = level.tensors.find(device);
      growth.add(
          json::Array()
              .add(level.step)
              .add(tensors == level.tensors.end() ? 0 : tensors->second)
              .add(device.is_cpu() ? level.resident : 0));
    }
    return json::Object()
        .add("device", device.str())
        .add("kind", has_failed ? "failure" : "near_limit")
        .add("request", request)
        .add("line", lines.add(stacks.calls(line)))
        .add("used", used)
        .add("unused", unused)
        .add("limit", limit)
        .add("time_ns", time_ns)
        .add("steps", steps)
        .add("step_so_far_ns", step_so_far_ns)
        .add("holdings", held)
        .add("levels", growth);
  }
};

} // namespace opscope::python

// What a recording holds for each thread.
#pragma once

#include <opscope/core/chunks.h>
#include <opscope/core/device_link.h>
#include <opscope/core/identity.h>
#include <opscope/core/inputs.h>
#include <opscope/core/keywords.h>
#include <opscope/core/span_list.h>

#include <limits>
#include <unordered_map>

namespace opscope::core {

// Numbers the Python stacks of one thread.
struct LineFinder {
  virtual ~LineFinder() = default;
  virtual int32_t current_line() = 0; // called on that thread, without the GIL
};

struct Options {
  bool shapes = false;
  bool flops = false;
  bool memory = false;
  bool all_threads = false;
  bool sightings = false;
  int64_t max_events = std::numeric_limits<int32_t>::max();
  bool stacks = false;
  bool ops = true; // false to record only allocations beside a device
  bool notices_other_threads = false;
  DeviceLink* device = nullptr;
  std::unique_ptr<LineFinder> (*new_line_finder)() = nullptr; // null if no lines are wanted
  int32_t (*line_of)(void* python_frame) = nullptr; // called without the GIL, on the frame's own thread
  void (*on_backward)() = nullptr; // called before each backward node, on its thread and with no lock held
};

// What calls of one op with the same shapes have in common.
struct Signature {
  std::string name;
  at::RecordScope scope;
  std::vector<Input> inputs;
  int64_t flops;
};

struct Allocation {
  int64_t time;
  uint64_t address;
  int64_t bytes;
  int64_t total_allocated;
  int64_t total_reserved;
  int32_t frame;
  c10::DeviceType device_type;
  c10::DeviceIndex device_index;
  bool failed;
  int32_t user_frame = -1; // the innermost call outside installed libraries
  int32_t user_line = 0;
};

// A storage that an outermost op read: how tensors older than the recording become known.
struct Sighting {
  int64_t time;
  StorageId storage;
  int64_t bytes;
  c10::Device device;
};

// The sizes and the group of a collective, as torch words them.
struct Collective {
  int32_t device_id;
  std::unordered_map<std::string, std::string> facts;
};

// Something that only some spans have.
struct Extra {
  int64_t row;
  int64_t value;
};

struct ThreadEvents {
  SpanList spans;
  uint64_t thread = 0; // torch's number for it
  int64_t system_thread = 0;
  uint64_t pthread = 0; // which a later thread may have again
  Chunks<int32_t> device_ids; // one for each span, while a device is traced
  std::unique_ptr<LineFinder> line_finder;
  Chunks<int32_t> lines; // one for each span, if there is a `line_finder`
  Chunks<Extra> sampled_signatures; // with shapes, for a few of the ops
  Chunks<Extra> sampled_values;
  std::vector<Collective> collectives;
  Chunks<Extra> record_ids; // torch's, which exist while an execution trace is taken
  Chunks<Extra> keyword_numbers;
  KeywordSets keywords;
  Chunks<Allocation> allocations;
  Chunks<Sighting> sightings;
  std::vector<Signature> signatures;
  std::vector<std::string> values;
  // False once a range ended out of order or elsewhere: `parent` is then only a hint.
  bool well_nested = true;
};

} // namespace opscope::core

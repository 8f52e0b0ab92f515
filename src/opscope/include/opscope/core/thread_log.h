// What one thread has recorded, and how it records.
#pragma once

#include <opscope/core/chunks.h>
#include <opscope/core/clock.h>
#include <opscope/core/identity.h>
#include <opscope/core/inputs.h>
#include <opscope/core/torch_internals.h>

#include <array>
#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

namespace opscope::core {

struct Options {
  bool shapes = false;
  bool flops = false;
  bool memory = false;
  bool all_threads = false;
  bool sightings = false;
  int64_t max_events = std::numeric_limits<int32_t>::max();
};

// What calls of one op with the same shapes have in common.
struct Signature {
  std::string name;
  at::RecordScope scope;
  std::vector<Input> inputs;
  int64_t flops;
};

constexpr int32_t kNone = -1;
constexpr int64_t kStillOpen = std::numeric_limits<int64_t>::min();

struct Span {
  int64_t start;
  int64_t end;
  int64_t sequence;
  int32_t signature;
  int32_t parent;
  int32_t frame;
  int32_t values;
  int32_t forward_thread;
  bool is_async;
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
};

// A storage that an outermost op read: how tensors older than the recording become known.
struct Sighting {
  int64_t time;
  StorageId storage;
  int64_t bytes;
  c10::DeviceType device_type;
};

struct ThreadEvents {
  uint64_t thread = 0; // torch's number for it
  int64_t system_thread = 0;
  Chunks<Span> spans;
  Chunks<Allocation> allocations;
  Chunks<Sighting> sightings;
  std::vector<Signature> signatures;
  std::vector<std::string> values;
  // False once a range ended out of order or elsewhere: `parent` is then only a hint.
  bool well_nested = true;
};

// The events that all threads together may still record.
class Budget {
 public:
  void reset(int64_t events) {
    left_ = events;
    spent_ = false;
  }

  // Taken in batches, to keep threads off each other's cache lines.
  bool take(int64_t& credit) {
    if (credit <= 0) {
      const int64_t batch = left_ > 64 * kBatch ? kBatch : 1;
      if (left_.fetch_sub(batch) < batch) {
        spent_ = true;
        return false;
      }
      credit = batch;
    }
    --credit;
    return true;
  }

  bool spent() const {
    return spent_;
  }

 private:
  static constexpr int64_t kBatch = 256;
  std::atomic<int64_t> left_{0};
  std::atomic<bool> spent_{false};
};

// Contended only when a recording stops or a range ends on another thread.
class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) {
      std::this_thread::yield();
    }
  }

  void unlock() {
    held_.store(false, std::memory_order_release);
  }

 private:
  std::atomic<bool> held_{false};
};

// Logs are reused and never freed, so a range may end long after its recording did. Each call
// names the recording that it means, and does nothing if the log has moved on.
class ThreadLog {
 public:
  void attach(uint64_t recording, const Options& options, Budget& budget, int64_t system_thread) {
    std::lock_guard guard(lock_);
    recording_ = recording;
    live_ = std::make_unique<Live>();
    live_->options = options;
    live_->budget = &budget;
    live_->events.thread = at::RecordFunction::currentThreadId();
    live_->events.system_thread = system_thread;
    frame = kNone;
  }

  // A range that is still open ends with the one around it, or else now.
  ThreadEvents detach() {
    std::lock_guard guard(lock_);
    recording_ = 0;
    ThreadEvents events = std::move(live_->events);
    const int64_t now = ticks();
    for (const OpenRange& open : live_->open) {
      Span& span = *open.span;
      span.end = span.parent == kNone ? now : std::max(span.start, events.spans[span.parent].end);
    }
    live_.reset();
    return events;
  }

  void begin(uint64_t recording, const at::RecordFunction& call) {
    std::unique_lock guard(lock_);
    if (recording != recording_ || !live_->budget->take(live_->credit)) {
      return;
    }
    Site site{op_name_signature(call), kNone};
    if (live_->options.shapes && !torch_internals::inputs_of(call).empty()) {
      live_->site_key.clear();
      live_->site_key.add(static_cast<uint64_t>(site.signature));
      inputs::encode(torch_internals::inputs_of(call), live_->site_key, true);
      const int32_t known = live_->site_ids.find(live_->site_key);
      site = known != KeyTable::kMissing ? live_->sites[known] : add_site(call, site.signature, guard);
      if (site.signature == kNone) {
        return;
      }
    }
    if (live_->options.sightings && (live_->open.empty() || live_->open.back().is_label)) {
      sight_inputs(call);
    }
    const auto forward_thread = static_cast<int32_t>(call.forwardThreadId());
    if (call.scope() == at::RecordScope::BACKWARD_FUNCTION) {
      link_engine_range(call.seqNr(), forward_thread);
    }
    open(
        &call, call.scope() == at::RecordScope::USER_SCOPE,
        {0, kStillOpen, call.seqNr(), site.signature, kNone, frame, site.values, forward_thread,
         call.isAsync()});
  }

  // `range` is any address that stands for the label until it ends.
  void begin_label(uint64_t recording, const void* range, std::string_view name) {
    std::lock_guard guard(lock_);
    if (recording == recording_ && live_->budget->take(live_->credit)) {
      const int32_t signature = name_signature(name, at::RecordScope::USER_SCOPE);
      open(range, true, {0, kStillOpen, -1, signature, kNone, frame, kNone, 0, false});
    }
  }

  // False if the range is not open in this log.
  bool end(uint64_t recording, const void* range, int64_t now, bool same_thread) {
    std::lock_guard guard(lock_);
    if (recording != recording_) {
      return false;
    }
    auto& open = live_->open;
    for (size_t depth = open.size(); depth-- > 0;) {
      if (open[depth].range == range) {
        Span& span = *open[depth].span;
        span.end = std::max(now, span.start);
        span.is_async |= !same_thread;
        live_->events.well_nested &= depth + 1 == open.size() && same_thread;
        open.erase(open.begin() + static_cast<ptrdiff_t>(depth));
        return true;
      }
    }
    return false;
  }

  void add(uint64_t recording, Allocation allocation) {
    std::lock_guard guard(lock_);
    if (recording == recording_ && live_->budget->take(live_->credit)) {
      allocation.frame = frame;
      recently_sighted(allocation.address) = StorageId();
      live_->events.allocations.append(allocation);
    }
  }

  // The Python call path that the thread is in, kept up to date by the Python tracer.
  std::atomic<int32_t> frame{kNone};

 private:
  struct OpenRange {
    const void* range;
    Span* span;
    int32_t row;
    bool is_label;
  };

  // A call with particular shapes and particular numbers.
  struct Site {
    int32_t signature;
    int32_t values;
  };

  struct KnownName {
    const char* text = nullptr;
    int32_t signature = kNone;
    uint32_t next = 0; // the slot that was used after this one, last time
  };

  struct Live {
    ThreadEvents events;
    Options options;
    Budget* budget = nullptr;
    int64_t credit = 0;
    std::vector<OpenRange> open;
    uint32_t last_name = 0;
    Key key;
    Key site_key;
    KeyTable signature_ids;
    KeyTable site_ids;
    std::vector<Site> sites;
    std::array<KnownName, 1024> aten_names;
    std::array<StorageId, 1024> sighted;
  };

  StorageId& recently_sighted(uint64_t address) {
    return live_->sighted[address * 0x9e3779b97f4a7c15ULL >> 54];
  }

  void sight_inputs(const at::RecordFunction& call) {
    for (const c10::IValue& input : torch_internals::inputs_of(call)) {
      if (!input.isTensor() || !inputs::has_plain_sizes(input)) {
        continue;
      }
      const c10::Storage& storage = inputs::impl(input)->unsafe_storage();
      if (!storage || storage.device_type() == c10::kMeta) {
        continue;
      }
      // Not data(), which may warn or throw for the storages of traced tensors.
      const StorageId id(storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get());
      StorageId& recent = recently_sighted(id.address());
      if (id.address() != 0 && !(recent == id)) {
        recent = id;
        live_->events.sightings.append(
            {ticks(), id, static_cast<int64_t>(storage.nbytes()), storage.device_type()});
      }
    }
  }

  int32_t add_signature(Signature signature) {
    live_->events.signatures.push_back(std::move(signature));
    return live_->signature_ids.insert(live_->key);
  }

  [[gnu::noinline]] int32_t name_signature(std::string_view name, at::RecordScope scope) {
    live_->key.clear();
    live_->key.add(static_cast<uint64_t>(scope));
    live_->key.add(name);
    const int32_t known = live_->signature_ids.find(live_->key);
    return known != KeyTable::kMissing ? known : add_signature({std::string(name), scope, {}, 0});
  }

  // ATen's ops are never unregistered, so the address of a schema's name is enough to know one by.
  [[gnu::always_inline]] int32_t op_name_signature(const at::RecordFunction& call) {
    const char* name = call.name();
    const auto slot = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(name) * 0x9e3779b97f4a7c15ULL >> 54);
    KnownName& known = live_->aten_names[slot];
    // torch's own work pushes the table out of the cache between one use of a slot and the next.
    live_->aten_names[std::exchange(live_->last_name, slot)].next = slot;
    __builtin_prefetch(&live_->aten_names[known.next]);
    if (known.text == name) {
      return known.signature;
    }
    const std::string_view text = name;
    const int32_t signature = name_signature(text, call.scope());
    if (known.text == nullptr && text.substr(0, 6) == "aten::" && call.operator_name().has_value()) {
      known = {name, signature, known.next};
    }
    return signature;
  }

  [[gnu::noinline]] Site add_site(
      const at::RecordFunction& call, int32_t name, std::unique_lock<SpinLock>& guard) {
    int64_t flops = 0;
    if (live_->options.flops) {
      // Counting may run a tensor subclass's Python code, which may allocate or wait for the GIL.
      const uint64_t recording = recording_;
      guard.unlock();
      {
        at::DisableRecordFunctionGuard no_reentry;
        flops = torch_internals::count_flops(call);
      }
      guard.lock();
      if (recording != recording_) {
        return {kNone, kNone};
      }
    }
    live_->key.clear();
    live_->key.add(~static_cast<uint64_t>(name));
    live_->key.add(static_cast<uint64_t>(flops));
    inputs::encode(torch_internals::inputs_of(call), live_->key, false);
    Site site{live_->signature_ids.find(live_->key), kNone};
    if (site.signature == KeyTable::kMissing) {
      site.signature = add_signature(
          {call.name(), call.scope(), inputs::describe(torch_internals::inputs_of(call)), flops});
    }
    if (inputs::has_numbers(torch_internals::inputs_of(call))) {
      site.values = static_cast<int32_t>(live_->events.values.size());
      live_->events.values.push_back(inputs::values_text(torch_internals::inputs_of(call)));
    }
    live_->site_ids.insert(live_->site_key);
    return live_->sites.emplace_back(site);
  }

  // The autograd engine's range around a backward node carries the node's link to its forward op.
  void link_engine_range(int64_t sequence, int32_t forward_thread) {
    if (live_->open.empty()) {
      return;
    }
    Span& outer = *live_->open.back().span;
    if (live_->events.signatures[outer.signature].name.rfind("autograd::engine::evaluate_function", 0) == 0) {
      outer.sequence = sequence;
      outer.forward_thread = forward_thread;
    }
  }

  [[gnu::always_inline]] void open(const void* range, bool is_label, Span span) {
    const auto row = static_cast<int32_t>(live_->events.spans.size());
    span.parent = live_->open.empty() ? kNone : live_->open.back().row;
    live_->events.well_nested &= !span.is_async;
    Span& stored = live_->events.spans.append(span);
    live_->open.emplace_back() = {range, &stored, row, is_label};
    stored.start = ticks(); // last, so that the work above is not the op's time
  }

  SpinLock lock_;
  uint64_t recording_ = 0;
  std::unique_ptr<Live> live_;
};

} // namespace opscope::core

// How one thread records.
#pragma once

#include <opscope/core/budget.h>
#include <opscope/core/clock.h>
#include <opscope/core/monitor_link.h>
#include <opscope/core/sites.h>
#include <pthread.h>

#include <atomic>
#include <mutex>
#include <thread>

namespace opscope::core {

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
class alignas(64) ThreadLog {
 public:
  void attach(uint64_t recording, const Options& options, Budget& budget, int64_t system_thread) {
    std::lock_guard guard(lock_);
    recording_ = recording;
    options_ = options;
    budget_ = &budget;
    credit_ = 0;
    events_.thread = at::RecordFunction::currentThreadId();
    events_.system_thread = system_thread;
    events_.pthread = (uintptr_t)pthread_self();
    events_.line_finder = options.new_line_finder == nullptr ? nullptr : options.new_line_finder();
    frame = kNone;
    user_python_frame = nullptr;
    pushed_.attach(options.device);
  }

  // A range that is still open ends with the one around it, or else now.
  ThreadEvents detach() {
    std::lock_guard guard(lock_);
    recording_ = 0;
    int64_t around = ticks();
    for (OpenRange& open : open_) {
      around = open.end = std::max(open.start, open.end == kStillOpen ? around : open.end);
      events_.spans.finish(open);
    }
    events_.signatures = std::move(sites_.signatures);
    events_.values = std::move(sites_.values);
    sites_ = {};
    open_.clear();
    if (has_device() && events_.thread == at::RecordFunction::currentThreadId()) {
      pushed_.rebuild(open_);
    }
    passed_over_.clear();
    sighted_ = std::vector<StorageId>();
    return std::exchange(events_, {});
  }

  [[gnu::always_inline]] void begin(uint64_t recording, const at::RecordFunction& call, bool paused) {
    std::unique_lock guard(lock_);
    if (!takes(recording, &call, paused)) {
      return;
    }
    const Name name = sites_.of_name(call);
    Site site{name.signature, kNone};
    if (options_.shapes) {
      site = site_of(call, site.signature, guard);
      if (site.signature == kNone) {
        return;
      }
    }
    const auto forward_thread = static_cast<int32_t>(call.forwardThreadId());
    if (call.scope() == at::RecordScope::BACKWARD_FUNCTION && !open_.empty() &&
        open_.back().is_engine_range) {
      // The autograd engine's range around a backward node carries the node's link to its forward op.
      open_.back().sequence = call.seqNr();
      open_.back().forward_thread = forward_thread;
    }
    OpenRange& span = open(&call, site, call.scope() == at::RecordScope::USER_SCOPE, name);
    const Starting starting{events_.spans, span};
    span.sequence = call.seqNr();
    span.forward_thread = forward_thread;
    if (call.handle() != 0 || (options_.shapes && !torch_internals::keywords_of(call).empty())) {
      add_extras(call);
    }
    if (name.has_telling_shapes && !options_.shapes && events_.line_finder && call.needsInputs()) {
      sample_shapes(call, name.signature);
    }
    if (has_device()) {
      tell_device(span, &call);
    }
    if (torch_internals::is_async(call)) {
      span.is_async = true;
      events_.well_nested = false;
    }
  }

  // `range` is any address that stands for the label until it ends.
  void begin_label(uint64_t recording, const void* range, std::string_view name, bool paused) {
    std::lock_guard guard(lock_);
    if (takes(recording, range, paused)) {
      const Name label = sites_.of_text(name, at::RecordScope::USER_SCOPE);
      OpenRange& span = open(range, {label.signature, kNone}, true, label);
      const Starting starting{events_.spans, span};
      if (has_device()) {
        tell_device(span, nullptr);
      }
    }
  }

  // False if the range did not begin in this log.
  [[gnu::always_inline]] bool end(uint64_t recording, const void* range, int64_t now, bool same_thread) {
    std::lock_guard guard(lock_);
    if (recording != recording_) {
      return false;
    }
    if (same_thread && !open_.empty() && open_.back().range == range) {
      OpenRange& span = open_.back();
      span.end = std::max(now, span.start);
      events_.spans.finish(span);
      const int32_t device_id = span.device_id;
      open_.pop_back();
      if (has_device()) {
        take_from_device(device_id);
      }
      return true;
    }
    return end_out_of_order(range, now, same_thread);
  }

  // On its own thread, after the device's tracer was resumed.
  void update_device(uint64_t recording) {
    std::lock_guard guard(lock_);
    if (recording == recording_ && has_device()) {
      pushed_.rebuild(open_);
    }
  }

  void add(uint64_t recording, Allocation allocation) {
    std::lock_guard guard(lock_);
    if (recording == recording_ && budget_->take(credit_)) {
      allocation.frame = frame;
      if (void* running = user_python_frame; running != nullptr && allocation.bytes > 0 && options_.line_of) {
        allocation.user_frame = user_frame;
        allocation.user_line = options_.line_of(running);
      }
      if (!sighted_.empty()) {
        recently_sighted(allocation.address) = StorageId();
      }
      events_.allocations.append(allocation);
    }
  }

  // After a failed allocation, a table may have half an entry, which no later event must use.
  void drop_credit() {
    std::lock_guard guard(lock_);
    credit_ = 0;
  }

  // Any thread may ask.
  ThreadActivity activity() {
    std::lock_guard guard(lock_);
    const auto is_op = [](const OpenRange& range) { return !range.is_label; };
    const auto outermost = std::find_if(open_.begin(), open_.end(), is_op);
    const std::string op = outermost == open_.end() ? "" : sites_.signatures[outermost->signature].name;
    return {events_.system_thread, static_cast<int64_t>(events_.spans.size()), op};
  }

  // The Python call path that the thread is in, kept up to date by the Python tracer.
  std::atomic<int32_t> frame{kNone};
  // Its innermost call outside installed libraries. The tracer keeps that Python frame alive.
  std::atomic<int32_t> user_frame{kNone};
  std::atomic<void*> user_python_frame{nullptr};

 private:
  struct OpenRange : SpanList::Pending {
    const void* range;
    int32_t device_id;
    int32_t line;
    bool lends_line; // whether the ranges inside it have the same line
    bool is_label;
    bool is_engine_range;
  };

  // Starts a span at the end of a scope, so that our own work is not the span's time. It does so even if
  // memory runs out on the way, because the times of all later spans count from this start.
  struct Starting {
    SpanList& spans;
    OpenRange& span;

    [[gnu::always_inline]] ~Starting() {
      spans.start(span, ticks());
    }
  };

  static constexpr int kSightedBits = 10;

  [[gnu::always_inline]] bool takes(uint64_t recording, const void* range, bool paused) {
    if (recording != recording_) {
      return false;
    }
    if (paused || !budget_->take(credit_)) {
      pass_over(range);
      return false;
    }
    return true;
  }

  bool has_device() const {
    return options_.device != nullptr;
  }

  [[gnu::noinline]] void add_extras(const at::RecordFunction& call) {
    const auto row = static_cast<int64_t>(events_.spans.size()) - 1;
    if (call.handle() != 0) {
      events_.record_ids.append({row, static_cast<int64_t>(call.handle())});
    }
    if (const auto& keywords = torch_internals::keywords_of(call); options_.shapes && !keywords.empty()) {
      events_.keyword_numbers.append({row, events_.keywords.number_of(keywords)});
    }
  }

  [[gnu::noinline]] void sample_shapes(const at::RecordFunction& call, int32_t name) {
    constexpr size_t kMostSignatures = 1 << 16; // A program may never repeat a shape.
    if (torch_internals::inputs_of(call).empty()) {
      return;
    }
    Site site = sites_.find(call, name);
    if (site.signature == kNone && sites_.signatures.size() + sites_.values.size() < kMostSignatures) {
      site = sites_.add(call, name, 0);
    }
    const auto row = static_cast<int64_t>(events_.spans.size()) - 1;
    events_.sampled_values.append({row, site.values});
    events_.sampled_signatures.append({row, site.signature});
  }

  // Python stands still inside an ATen op. A backward op gets the line of its forward op later.
  [[gnu::noinline]] void find_line(OpenRange& span, const Name& name) {
    const OpenRange* outer = span.depth == 0 ? nullptr : &span - 1;
    const bool borrows = outer != nullptr && outer->lends_line;
    span.lends_line = borrows || name.is_aten || name.is_engine_range;
    if (borrows) {
      span.line = outer->line;
    } else {
      span.line = name.is_engine_range ? kNone : events_.line_finder->current_line();
    }
    events_.lines.append(span.line);
  }

  [[gnu::noinline]] void tell_device(OpenRange& span, const at::RecordFunction* call) {
    if (pushed_.is_stale()) {
      pushed_.rebuild(open_);
    } else {
      pushed_.push(span.device_id);
    }
    if (call != nullptr && torch_internals::is_collective(*call)) {
      events_.collectives.push_back({span.device_id, torch_internals::collective_facts(*call)});
    }
  }

  [[gnu::noinline]] void take_from_device(int32_t device_id) {
    if (pushed_.is_stale()) {
      pushed_.rebuild(open_);
    } else {
      pushed_.pop_if_on_top(device_id);
    }
  }

  // Or its end would be looked for in every other thread's log.
  [[gnu::noinline]] void pass_over(const void* range) {
    passed_over_.push_back(range);
  }

  [[gnu::noinline]] bool end_out_of_order(const void* range, int64_t now, bool same_thread) {
    for (size_t depth = open_.size(); depth-- > 0;) {
      if (open_[depth].range == range) {
        OpenRange& span = open_[depth];
        span.end = std::max(now, span.start);
        span.is_async |= !same_thread;
        events_.spans.finish(span);
        events_.well_nested = false;
        if (depth + 1 < open_.size() && open_[depth + 1].end == kStillOpen) {
          open_[depth + 1].end = span.end; // in case it never ends itself
        }
        open_.erase(open_.begin() + static_cast<ptrdiff_t>(depth));
        pushed_.mark_stale();
        if (same_thread && has_device()) {
          pushed_.rebuild(open_);
        }
        return true;
      }
    }
    const auto passed = std::find(passed_over_.rbegin(), passed_over_.rend(), range);
    if (passed == passed_over_.rend()) {
      return false;
    }
    passed_over_.erase(std::next(passed).base());
    return true;
  }

  // The signature is kNone if the recording ended meanwhile.
  [[gnu::noinline]] Site site_of(
      const at::RecordFunction& call, int32_t name, std::unique_lock<SpinLock>& guard) {
    if (torch_internals::inputs_of(call).empty()) {
      return {name, kNone};
    }
    if (options_.sightings) {
      sight_inputs(call);
    }
    const Site known = sites_.find(call, name);
    if (known.signature != kNone) {
      return known;
    }
    int64_t flops = 0;
    if (options_.flops) {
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
    return sites_.add(call, name, flops);
  }

  StorageId& recently_sighted(uint64_t address) {
    return sighted_[address * 0x9e3779b97f4a7c15ULL >> (64 - kSightedBits)];
  }

  // The table that drops repeats is made only once it saves more than it takes.
  bool is_news(StorageId id) {
    if (sighted_.empty() && events_.sightings.size() < 256) {
      return true;
    }
    sighted_.resize(size_t{1} << kSightedBits);
    return !(std::exchange(recently_sighted(id.address()), id) == id);
  }

  // Those of outermost ops, once. Optimizers make their state with the two copying ops, whose input then
  // tells whose state it is; and DDP's buckets are seen nowhere but in its all-reduce.
  void sight_inputs(const at::RecordFunction& call) {
    const std::string_view name = call.name();
    const bool is_reduction = name == "c10d::allreduce_";
    if (!is_reduction && !open_.empty() && !open_.back().is_label) {
      return;
    }
    const bool always =
        is_reduction || name == "aten::zeros_like" || name == "aten::full_like" || name == "aten::clone";
    for (const c10::IValue& input : torch_internals::inputs_of(call)) {
      if (is_reduction && input.isTensorList()) {
        for (const c10::IValue& item : input.toListRef()) {
          sight(item, always);
        }
      } else {
        sight(input, always);
      }
    }
  }

  void sight(const c10::IValue& input, bool even_if_known) {
    if (!input.isTensor() || !inputs::has_plain_sizes(input)) {
      return;
    }
    const c10::Storage& storage = inputs::impl(input)->unsafe_storage();
    if (!storage || storage.device_type() == c10::kMeta) {
      return;
    }
    // Not data(), which may warn or throw for the storages of traced tensors.
    const StorageId id(storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get());
    if (id.address() != 0 && (is_news(id) || even_if_known)) {
      events_.sightings.append({ticks(), id, static_cast<int64_t>(storage.nbytes()), storage.device()});
    }
  }

  [[gnu::always_inline]] OpenRange& open(const void* range, Site site, bool is_label, const Name& name) {
    const auto depth = static_cast<uint32_t>(open_.size());
    // Field by field: a copy of a whole one would wait for the stores that made it.
    OpenRange& span = open_.emplace_back();
    span.end = kStillOpen;
    span.sequence = -1;
    span.signature = site.signature;
    span.depth = depth;
    span.range = range;
    span.is_label = is_label;
    span.is_engine_range = name.is_engine_range;
    try {
      if (options_.shapes || options_.stacks) {
        events_.spans.add_details(frame.load(std::memory_order_relaxed), site.values);
      }
      if (events_.line_finder) {
        find_line(span, name);
      }
      if (has_device()) {
        // Each id costs the tracer time at the stop, so an op that launches nothing gets none.
        span.device_id = events_.device_ids.append(name.is_view ? PushedIds::kNoId : pushed_.new_id());
      }
      events_.spans.reserve(span);
    } catch (const std::bad_alloc&) {
      open_.pop_back();
      throw;
    }
    return span;
  }

  // What every op touches comes first: torch's own work pushes it out of the cache in between.
  SpinLock lock_;
  uint64_t recording_ = 0;
  int64_t credit_ = 0;
  std::vector<OpenRange> open_;
  Options options_;
  ThreadEvents events_;
  Sites sites_;
  PushedIds pushed_;
  Budget* budget_ = nullptr;
  std::vector<const void*> passed_over_;
  std::vector<StorageId> sighted_;
};

} // namespace opscope::core

// The at::RecordFunction observer: one recording at a time, with a log per thread. No Python here.
#pragma once

#include <opscope/core/thread_log.h>
#include <pthread.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include <deque>
#include <stdexcept>

namespace opscope::core {

inline int64_t system_thread_id() {
#ifdef __linux__
  return syscall(SYS_gettid);
#else
  uint64_t id = 0;
  pthread_threadid_np(nullptr, &id);
  return static_cast<int64_t>(id);
#endif
}

struct Recording {
  std::vector<ThreadEvents> threads;
  ClockReading start;
  ClockReading stop;
  bool hit_limit = false;
  // Another profiler took torch's profiler slot meanwhile, so allocations may be missing.
  bool displaced = false;
};

// A thread's place in one recording. Trivial, so it is still valid while the thread exits.
struct Seat {
  uint64_t recording;
  ThreadLog* log;
};

class Recorder {
 public:
  [[gnu::always_inline]] static Recorder& get() {
    static Recorder* const recorder = new Recorder; // other threads may record during exit
    return *recorder;
  }

  void start(const Options& options) {
    std::lock_guard guard(*mutex_);
    if (state_ || torch_internals::profiler_enabled()) {
      throw std::runtime_error("a profiler is already running");
    }
    options_ = options;
    budget_.reset(options.max_events);
    used_logs_ = 0;
    paused_ = false;
    state_ = std::make_shared<State>(options.shapes, options.memory);
    c10::ThreadLocalDebugInfo::_push(c10::DebugInfoKind::PROFILER_STATE, state_);
    const auto callback = at::RecordFunctionCallback(&on_begin, &on_end).needsInputs(options.shapes);
    callback_ = options.all_threads ? at::addGlobalCallback(callback) : at::addThreadLocalCallback(callback);
    starter_ = system_thread_id();
    started_ = ClockReading::now();
    recording_ = ++last_recording_;
  }

  Recording stop() {
    std::lock_guard guard(*mutex_);
    if (!state_) {
      throw std::runtime_error("no profiler is running");
    }
    recording_ = 0;
    Recording result;
    for (size_t index = 0; index < used_logs_; ++index) {
      result.threads.push_back((*logs_)[index].detach());
    }
    result.start = started_;
    result.stop = ClockReading::now();
    result.hit_limit = budget_.spent();
    const bool on_starter = starter_ == system_thread_id();
    result.displaced = on_starter && torch_internals::current_state() != state_.get();
    unhook(on_starter);
    return result;
  }

  // For a forked child: stops without waiting for locks that vanished threads may hold.
  void abandon() {
    recording_ = 0;
    mutex_ = new std::mutex;
    logs_ = new std::deque<ThreadLog>;
    if (state_) {
      unhook(torch_internals::current_state() == state_.get());
    }
  }

  void pause(bool paused) {
    paused_ = paused;
  }

  bool paused() const {
    return paused_.load(std::memory_order_relaxed);
  }

  Budget& budget() {
    return budget_;
  }

  std::shared_ptr<c10::DebugInfoBase> state() {
    std::lock_guard guard(*mutex_);
    return state_;
  }

  // The calling thread's seat; its log is null when nothing is being recorded.
  Seat seat() {
    const Seat mine = thread_seat();
    return mine.recording == recording_.load(std::memory_order_acquire) ? mine : thread_seat() = take_seat();
  }

  void end_range(const void* range) {
    const int64_t now = ticks();
    const Seat mine = thread_seat();
    if (mine.log == nullptr || !mine.log->end(mine.recording, range, now, true)) {
      end_elsewhere(range, now);
    }
  }

 private:
  struct State final : torch_internals::LabelStateV1 {
    using LabelStateV1::LabelStateV1;

    EndLabel begin_label(const void* label, const char* name, size_t length) override {
      const Seat seat = Recorder::get().seat();
      if (seat.log == nullptr || Recorder::get().paused()) {
        return nullptr;
      }
      seat.log->begin_label(seat.recording, label, {name, length});
      return [](const void* ending) { Recorder::get().end_range(ending); };
    }

    void reportMemoryUsage(
        void* block, int64_t bytes, size_t allocated, size_t reserved, c10::Device device) override {
      report(block, bytes, allocated, reserved, device, false);
    }

    void reportOutOfMemory(int64_t bytes, size_t allocated, size_t reserved, c10::Device device) override {
      report(nullptr, bytes, allocated, reserved, device, true);
    }

    static void report(
        void* block, int64_t bytes, size_t allocated, size_t reserved, c10::Device on, bool failed) {
      const Seat seat = Recorder::get().seat();
      if (seat.log != nullptr && !Recorder::get().paused()) {
        seat.log->add(
            seat.recording,
            {ticks(), reinterpret_cast<uintptr_t>(block), bytes, static_cast<int64_t>(allocated),
             static_cast<int64_t>(reserved), kNone, on.type(), on.index(), failed});
      }
    }
  };

  static Seat& thread_seat() {
    static thread_local Seat seat{0, nullptr};
    return seat;
  }

  // A range is known by its address, which saves allocating a context for it.
  static std::unique_ptr<at::ObserverContext> on_begin(const at::RecordFunction& call) {
    Recorder& recorder = get();
    const Seat seat = recorder.seat();
    if (seat.log != nullptr && !recorder.paused()) {
      seat.log->begin(seat.recording, call);
    }
    return nullptr;
  }

  static void on_end(const at::RecordFunction& call, at::ObserverContext*) {
    get().end_range(&call);
  }

  [[gnu::noinline]] void end_elsewhere(const void* range, int64_t now) {
    if (recording_ == 0) {
      return;
    }
    std::lock_guard guard(*mutex_);
    for (size_t index = 0; recording_ != 0 && index < used_logs_; ++index) {
      if ((*logs_)[index].end(recording_, range, now, false)) {
        return;
      }
    }
  }

  [[gnu::noinline]] Seat take_seat() {
    if (recording_ == 0) {
      return {0, nullptr};
    }
    std::lock_guard guard(*mutex_);
    if (recording_ == 0) {
      return {0, nullptr};
    }
    ThreadLog& log = used_logs_ < logs_->size() ? (*logs_)[used_logs_] : logs_->emplace_back();
    ++used_logs_;
    log.attach(recording_, options_, budget_, system_thread_id());
    return {recording_, &log};
  }

  // Thread-local hooks can be removed only by their own thread; they vanish when it exits.
  void unhook(bool on_starter) {
    if (on_starter || options_.all_threads) {
      at::removeCallback(callback_);
    }
    if (torch_internals::current_state() == state_.get()) {
      c10::ThreadLocalDebugInfo::_pop(c10::DebugInfoKind::PROFILER_STATE);
    }
    state_->retire();
    state_.reset();
  }

  std::mutex* mutex_ = new std::mutex;
  std::deque<ThreadLog>* logs_ = new std::deque<ThreadLog>;
  size_t used_logs_ = 0;
  std::atomic<uint64_t> recording_{0};
  std::atomic<bool> paused_{false};
  uint64_t last_recording_ = 0;
  Options options_;
  Budget budget_;
  std::shared_ptr<State> state_;
  at::CallbackHandle callback_ = 0;
  int64_t starter_ = 0;
  ClockReading started_;
};

} // namespace opscope::core

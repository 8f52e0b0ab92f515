// The at::RecordFunction observer: one recording at a time, with a log per thread. No Python here.
#pragma once

#include <opscope/core/other_threads.h>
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
  int64_t limit_ticks = 0; // when `max_events` ended it, or 0
  // Another profiler took torch's profiler slot meanwhile, so allocations may be missing.
  bool displaced = false;
  bool disabled_by_torch = false;
  bool ran_out_of_memory = false;
  bool left_out_threads = false;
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
      throw std::runtime_error("A profiler is already running. Stop it first.");
    }
    remove_thread_callbacks_but(0);
    options_ = options;
    budget_.reset(options.max_events, options.device == nullptr ? nullptr : options.device->give_up);
    used_logs_ = 0;
    paused_ = !options.ops;
    state_ = std::make_shared<State>(options.shapes, options.memory);
    slot_ = torch_internals::Slot(state_);
    auto callback = at::RecordFunctionCallback(options.all_threads ? &on_begin_anywhere : &on_begin, &on_end);
    callback.needsInputs(options.shapes);
    callback_ = options.all_threads ? at::addGlobalCallback(callback) : at::addThreadLocalCallback(callback);
    state_->setCallbackHandle(callback_);
    if (options.new_line_finder != nullptr && !options.shapes) {
      ask_for_some_inputs();
    }
    if (options.notices_other_threads && !options.all_threads) {
      OtherThreads::watch(state_.get());
    }
    starter_ = at::RecordFunction::currentThreadId();
    started_ = ClockReading::now();
    if (options.device != nullptr) {
      options.device->is_recording = [] { return get().is_started() && get().is_hooked(); };
      options.device->announce_thread();
    }
    recording_ = ++last_recording_;
    thread_recording_ = options.all_threads ? kNoRecording : last_recording_;
  }

  // On any thread.
  Recording stop() {
    std::lock_guard guard(*mutex_);
    if (!state_) {
      throw std::runtime_error("No profiler is running, so there is nothing to stop.");
    }
    recording_ = 0;
    thread_recording_ = kNoRecording;
    Recording result;
    for (size_t index = 0; index < used_logs_; ++index) {
      result.threads.push_back((*logs_)[index].detach());
    }
    result.start = started_;
    result.stop = ClockReading::now();
    result.limit_ticks = budget_.spent_at();
    result.ran_out_of_memory = budget_.is_out_of_memory();
    result.left_out_threads = OtherThreads::have_run_ops();
    if (options_.device != nullptr) {
      options_.device->start = result.start;
      options_.device->stop = result.stop;
    }
    result.disabled_by_torch = !state_->has_callback();
    const bool on_starter = starter_ == at::RecordFunction::currentThreadId();
    result.displaced =
        on_starter && state_->has_callback() && torch_internals::current_state() != state_.get();
    unhook();
    return result;
  }

  bool is_started() const {
    return recording_ != 0;
  }

  // Not to be called during `stop`.
  bool is_hooked() const {
    return state_ && state_->has_callback();
  }

  // For a forked child: stops without waiting for locks that vanished threads may hold.
  void abandon() {
    recording_ = 0;
    thread_recording_ = kNoRecording;
    mutex_ = new std::mutex;
    logs_ = new std::deque<ThreadLog>;
    if (state_) {
      unhook();
    }
  }

  void pause(bool paused) {
    paused_ = paused || !options_.ops;
  }

  void update_device() {
    if (const Seat mine = thread_seat(); mine.log != nullptr) {
      mine.log->update_device(mine.recording);
    }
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

  std::vector<ThreadActivity> activities() {
    std::lock_guard guard(*mutex_);
    std::vector<ThreadActivity> threads;
    for (size_t index = 0; recording_ != 0 && !budget_.spent_at() && index < used_logs_; ++index) {
      threads.push_back((*logs_)[index].activity());
    }
    return threads;
  }

  // Set by `opscope run`.
  std::atomic<MonitorLink*> monitor{nullptr};

  // The calling thread's seat; its log is null when nothing is being recorded.
  Seat seat() {
    const Seat mine = thread_seat();
    return mine.recording == recording_.load(std::memory_order_acquire) ? mine : thread_seat() = take_seat();
  }

  [[gnu::always_inline]] void end_range(const void* range) {
    const int64_t now = ticks();
    const Seat mine = thread_seat();
    within_memory([&] {
      if (mine.log == nullptr || !mine.log->end(mine.recording, range, now, true)) {
        end_elsewhere(range, now);
      }
    });
  }

 private:
  // A lack of memory ends the recording. It must not reach the program, where it may be fatal.
  template <typename Record>
  [[gnu::always_inline]] static void within_memory(Record&& record) {
    try {
      record();
    } catch (const std::bad_alloc&) {
      get().budget_.exhaust();
      if (ThreadLog* log = thread_seat().log) {
        log->drop_credit();
      }
    }
  }

  struct State final : torch_internals::LabelStateV1 {
    using LabelStateV1::LabelStateV1;

    EndLabel begin_label(const void* label, const char* name, size_t length) override {
      const Seat seat = has_callback() ? Recorder::get().seat() : Seat{0, nullptr};
      if (seat.log == nullptr) {
        return nullptr;
      }
      within_memory(
          [&] { seat.log->begin_label(seat.recording, label, {name, length}, Recorder::get().paused()); });
      return [](const void* ending) { Recorder::get().end_range(ending); };
    }

    void reportMemoryUsage(
        void* block, int64_t bytes, size_t allocated, size_t reserved, c10::Device device) override {
      report(block, bytes, allocated, reserved, device, false);
    }

    void reportOutOfMemory(int64_t bytes, size_t allocated, size_t reserved, c10::Device device) override {
      report(nullptr, bytes, allocated, reserved, device, true);
    }

    void report(void* block, int64_t bytes, size_t allocated, size_t reserved, c10::Device on, bool failed) {
      if (const MonitorLink* monitor = Recorder::get().monitor; monitor != nullptr && !on.is_cpu()) {
        monitor->on_device_memory(
            {block, bytes, static_cast<int64_t>(allocated), static_cast<int64_t>(reserved), on, failed});
      }
      // CUDA's allocator reports whether or not memory is being profiled.
      const Seat seat =
          memoryProfilingEnabled() && has_callback() ? Recorder::get().seat() : Seat{0, nullptr};
      if (seat.log != nullptr && !(Recorder::get().paused() && Recorder::get().options_.ops)) {
        within_memory([&] {
          seat.log->add(
              seat.recording,
              {ticks(), reinterpret_cast<uintptr_t>(block), bytes, static_cast<int64_t>(allocated),
               static_cast<int64_t>(reserved), kNone, on.type(), on.index(), failed});
        });
      }
    }
  };

  // Torch copies an op's inputs for all callbacks if one of them asks. This one asks now and then.
  void ask_for_some_inputs() {
    constexpr double kShareOfOps = 0.125;
    const auto nothing = [](const at::RecordFunction&) { return std::unique_ptr<at::ObserverContext>(); };
    inputs_callback_ = at::addGlobalCallback(
        at::RecordFunctionCallback(nothing)
            .needsInputs(true)
            .samplingProb(kShareOfOps)
            .scopes({at::RecordScope::FUNCTION}));
  }

  static Seat& thread_seat() {
    static thread_local Seat seat{0, nullptr};
    return seat;
  }

  // A range is known by its address, which saves allocating a context for it.
  [[gnu::flatten]] static std::unique_ptr<at::ObserverContext> on_begin(const at::RecordFunction& call) {
    Recorder& recorder = get();
    Seat seat = thread_seat();
    if (seat.recording != recorder.thread_recording_.load(std::memory_order_acquire)) {
      seat = recorder.seat_if_hooked();
    }
    recorder.begin_range(seat, call);
    return nullptr;
  }

  [[gnu::flatten]] static std::unique_ptr<at::ObserverContext> on_begin_anywhere(
      const at::RecordFunction& call) {
    Recorder& recorder = get();
    recorder.begin_range(recorder.seat(), call);
    return nullptr;
  }

  [[gnu::always_inline]] void begin_range(Seat seat, const at::RecordFunction& call) {
    if (seat.log == nullptr) {
      return;
    }
    if (call.scope() == at::RecordScope::BACKWARD_FUNCTION && options_.on_backward != nullptr) {
      options_.on_backward();
    }
    within_memory([&] { seat.log->begin(seat.recording, call, paused()); });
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
    Seat seat{0, nullptr};
    within_memory([&] {
      ThreadLog& log = used_logs_ < logs_->size() ? (*logs_)[used_logs_] : logs_->emplace_back();
      log.attach(recording_, options_, budget_, system_thread_id());
      ++used_logs_;
      seat = {recording_, &log};
    });
    return seat;
  }

  // A thread's callback may be left from a recording that another thread stopped.
  [[gnu::noinline]] Seat seat_if_hooked() {
    bool is_hooked = false;
    within_memory([&] {
      is_hooked = remove_thread_callbacks_but(thread_recording_ == kNoRecording ? 0 : callback_.load());
    });
    return is_hooked ? seat() : Seat{0, nullptr};
  }

  // True if the thread has `kept`.
  static bool remove_thread_callbacks_but(at::CallbackHandle kept) {
    bool has_kept = false;
    for (const at::CallbackHandle handle : torch_internals::thread_callbacks(&on_begin)) {
      if (handle == kept) {
        has_kept = true;
      } else {
        at::removeCallback(handle);
      }
    }
    return has_kept;
  }

  // Another thread's callback stays until its next op, since only that thread can remove it.
  void unhook() {
    if (options_.all_threads && state_->has_callback()) {
      at::removeCallback(callback_);
    }
    if (inputs_callback_ != 0) {
      at::removeCallback(std::exchange(inputs_callback_, 0));
    }
    OtherThreads::stop_watching();
    remove_thread_callbacks_but(0);
    state_->retire();
    slot_.vacate();
    state_.reset();
  }

  static constexpr uint64_t kNoRecording = ~uint64_t{0};

  std::mutex* mutex_ = new std::mutex;
  std::deque<ThreadLog>* logs_ = new std::deque<ThreadLog>;
  size_t used_logs_ = 0;
  std::atomic<uint64_t> recording_{0};
  std::atomic<uint64_t> thread_recording_{kNoRecording}; // the same, while its callback is thread-local
  std::atomic<bool> paused_{false};
  uint64_t last_recording_ = 0;
  Options options_;
  Budget budget_;
  std::shared_ptr<State> state_;
  torch_internals::Slot slot_;
  std::atomic<at::CallbackHandle> callback_{0};
  at::CallbackHandle inputs_callback_ = 0;
  uint64_t starter_ = 0;
  ClockReading started_;
};

} // namespace opscope::core

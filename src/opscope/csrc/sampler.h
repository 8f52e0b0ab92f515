// A thread that notes, every few milliseconds, where each Python thread is and what the process has used.
// It never takes the GIL and sends no signal, so the program cannot notice it.
#pragma once

#include "line_tree.h"
#include "python_threads.h"

#include <sys/resource.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <thread>
#include <utility>

namespace opscope::python {

// It holds until the thread's next sample.
struct Sample {
  int64_t time;
  int64_t core_wait_ns; // since the sample before
  int32_t thread;
  int32_t line;
  bool is_running;
  bool is_worker;
};

// Each count is since the reading before.
struct Reading {
  int64_t time;
  int64_t cpu_ns;
  int64_t system_ns;
  int64_t page_faults;
  int64_t switches;
  int64_t resident_bytes; // a level, and not a count
};

class Sampler {
 public:
  // Needs the GIL.
  explicit Sampler(StackRules rules)
      : lines(std::move(rules)),
        unix_minus_steady_ns_(read_clock(CLOCK_REALTIME) - read_clock(CLOCK_MONOTONIC)) {
    thread_ = start_hidden_thread([this] { run(); });
  }

  ~Sampler() {
    stop();
  }

  void stop() {
    change([&] { is_stopping_ = true; });
    wake_.notify_one();
    if (thread_.joinable()) {
      thread_.join();
    }
  }

  void pause(bool is_paused) {
    change([&] { is_paused_ = is_paused; });
  }

  void watch_workers(std::vector<pid_t> workers) {
    change([&] { workers_ = std::move(workers); });
  }

  // These may be read after `stop`.
  LineTree lines;
  std::deque<Sample> samples;
  std::deque<Reading> readings;

 private:
  static constexpr int64_t kShortestIntervalNs = 4'000'000;
  static constexpr int64_t kLongestIntervalNs = 20'000'000;
  static constexpr int64_t kIntervalsPerRun = 1000;
  static constexpr int64_t kIntervalsPerCost = 50; // so that it takes at most 2% of a core
  static constexpr int kMostAttempts = 12; // A stack that changes while it is read is read again.
  static constexpr int kMostLooks = 3;
  static constexpr int64_t kLongestInterruptionNs = 100'000;
  static constexpr int64_t kRowsAtFullRate = 200'000; // after that, memory grows ever more slowly

  struct Watched {
    bool is_worker = false;
    bool is_seen = false;
    bool is_running = false;
    intptr_t shift = 0;
    int64_t cpu_ns = -1;
    int64_t core_wait_ns = -1;
  };

  template <typename Change>
  void change(Change&& apply) {
    std::lock_guard guard(mutex_);
    apply();
  }

  void run() {
    std::minstd_rand random;
    std::vector<pid_t> workers;
    int64_t earlier_cost = 0;
    try {
      for (bool is_stopping = false, is_paused = false; !is_stopping;) {
        const int64_t began = read_clock(CLOCK_THREAD_CPUTIME_ID);
        read_usage();
        if (!is_paused) {
          sample_threads();
          sample_workers(workers);
        }
        close_unseen();
        // One expensive round, such as the first, does not count.
        const int64_t latest_cost = read_clock(CLOCK_THREAD_CPUTIME_ID) - began;
        const int64_t cost = std::min(latest_cost, std::exchange(earlier_cost, latest_cost));
        const auto rows = static_cast<int64_t>(samples.size() + readings.size() + lines.size());
        const int64_t slowdown = 1 + (rows / kRowsAtFullRate) * (rows / kRowsAtFullRate);
        // A short run needs many samples for its shares, and a long run has enough with fewer.
        const int64_t usual = std::clamp(
            (now() - readings.front().time) / kIntervalsPerRun, kShortestIntervalNs, kLongestIntervalNs);
        const int64_t interval = std::max(usual * slowdown, kIntervalsPerCost * cost);
        // At a fixed interval, samples could keep hitting the same part of a loop.
        const std::chrono::nanoseconds wait{
            interval / 2 + interval * static_cast<int64_t>(random() % 64) / 64};
        std::unique_lock guard(mutex_);
        is_stopping = wake_.wait_for(guard, wait, [&] { return is_stopping_; });
        is_paused = is_paused_;
        workers = workers_;
      }
      read_usage();
      close_unseen();
    } catch (const std::bad_alloc&) { // The program goes on, and so does the recording of its ops.
    }
  }

  int64_t now() const {
    return read_clock(CLOCK_MONOTONIC) + unix_minus_steady_ns_;
  }

  void read_usage() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    const Reading total{
        now(),
        read_clock(CLOCK_PROCESS_CPUTIME_ID) - read_clock(CLOCK_THREAD_CPUTIME_ID),
        usage.ru_stime.tv_sec * int64_t{1'000'000'000} + usage.ru_stime.tv_usec * 1000,
        usage.ru_minflt + usage.ru_majflt,
        usage.ru_nvcsw + usage.ru_nivcsw,
        resident_bytes()};
    const Reading before = readings.empty() ? total : total_;
    readings.push_back(
        {total.time, total.cpu_ns - before.cpu_ns, total.system_ns - before.system_ns,
         total.page_faults - before.page_faults, total.switches - before.switches, total.resident_bytes});
    total_ = total;
  }

  void sample_threads() {
    const pid_t process = getpid();
    memory_.look_at(process, 0);
    for (const PyThreadState* thread : threads_.all(memory_)) {
      if (const pid_t id = threads_.system_id(memory_, thread)) {
        sample(process, id, [&] { return thread; });
      }
    }
  }

  void sample_workers(const std::vector<pid_t>& workers) {
    for (const pid_t worker : workers) {
      if (watched_.count(worker) == 0 && read_clock(cpu_clock_of(worker, false)) >= 0) {
        watched_[worker].is_worker = true;
        watched_[worker].shift = interpreter_shift(worker);
      }
      if (watched_.count(worker) != 0) {
        sample(worker, worker, [&]() -> const PyThreadState* {
          memory_.look_at(worker, watched_[worker].shift);
          const auto threads = threads_.all(memory_);
          return threads.empty() ? nullptr : threads.back();
        });
      }
    }
  }

  template <typename FindState>
  void sample(pid_t process, pid_t id, FindState&& find_state) {
    Watched& watched = watched_[id];
    const int64_t cpu_ns = read_clock(cpu_clock_of(id, !watched.is_worker));
    watched.is_seen = cpu_ns >= 0;
    if (!watched.is_seen || (std::exchange(watched.cpu_ns, cpu_ns) == cpu_ns && !watched.is_running)) {
      return; // It has not run, so its last sample still holds.
    }
    const std::string folder = "/proc/" + std::to_string(process) + "/task/" + std::to_string(id);
    const int64_t core_wait_ns = ProcFile(folder + "/schedstat").number(1);
    const int64_t earlier = std::exchange(watched.core_wait_ns, core_wait_ns);
    const PyThreadState* thread = find_state();
    Sample seen{0, 0, id, LineTree::kNoLine, false, watched.is_worker};
    seen.core_wait_ns = earlier < 0 ? 0 : std::max<int64_t>(core_wait_ns - earlier, 0);
    // If the sampler loses its core during a look, the stack may be from another time than the sample's.
    for (int look = 0; look < kMostLooks; ++look) {
      const int64_t idle_before = own_idle_ns();
      watched.is_running = seen.is_running = ProcFile(folder + "/stat").says_running();
      seen.time = now();
      seen.line = line_of(process, watched.shift, thread);
      if (own_idle_ns() - idle_before < kLongestInterruptionNs) {
        break;
      }
    }
    samples.push_back(seen);
  }

  int32_t line_of(pid_t process, intptr_t shift, const PyThreadState* thread) {
    int32_t line = LineTree::kNoLine;
    for (int attempt = 0; attempt < kMostAttempts && line == LineTree::kNoLine && thread != nullptr;
         ++attempt) {
      memory_.look_at(process, shift);
      line = lines.line_of(memory_, thread);
    }
    return line;
  }

  // A clock that advances only while this thread has no core.
  static int64_t own_idle_ns() {
    const int64_t cpu_ns = read_clock(CLOCK_THREAD_CPUTIME_ID);
    return steady_ns() - cpu_ns;
  }

  // Ends the last sample of each thread that was not looked at this time.
  void close_unseen() {
    for (auto entry = watched_.begin(); entry != watched_.end();) {
      if (std::exchange(entry->second.is_seen, false)) {
        ++entry;
        continue;
      }
      if (entry->second.cpu_ns >= 0) {
        samples.push_back({now(), 0, entry->first, LineTree::kNoLine, false, entry->second.is_worker});
      }
      entry = watched_.erase(entry);
    }
  }

  const PythonThreads threads_;
  const int64_t unix_minus_steady_ns_;
  ProcessMemory memory_;
  std::map<pid_t, Watched> watched_;
  Reading total_{};

  std::mutex mutex_;
  std::condition_variable wake_;
  bool is_stopping_ = false;
  bool is_paused_ = false;
  std::vector<pid_t> workers_;
  std::thread thread_;
};

} // namespace opscope::python

// A thread that writes a job's status to disk when the job stalls, crashes or is about to run out of memory.
// It never takes the GIL and never calls a device, so it works when Python cannot.
#pragma once

#include "collective_log.h"
#include "counter.h"
#include "memory_watch.h"
#include "python_threads.h"
#include "status_file.h"

namespace opscope::python {

class Monitor {
 public:
  // Needs the GIL.
  Monitor(const StackRules& rules, json::Folders folders, int64_t stall_ns, const core::MonitorLink& link)
      : stacks(rules), progress(stall_ns), rules_(rules), folders_(std::move(folders)), link_(link) {
    start_hidden_thread([this] { run(); }).detach();
  }

  SharedLines stacks;
  Progress progress;
  MemoryWatch memory{stacks, progress};
  CollectiveLog collectives;
  StatusFile file;

  void describe(std::string key, std::string json) {
    std::lock_guard guard(mutex_);
    facts_[std::move(key)] = std::move(json);
  }

  void watch_workers(std::vector<pid_t> workers) {
    std::lock_guard guard(mutex_);
    workers_ = std::move(workers);
  }

  void on_crash(int signal) {
    crashed_thread_ = syscall(SYS_gettid);
    crash_signal_ = signal;
    write_now();
  }

  // Safe in a signal handler. A slow disk must not hold the program up, so the wait has an end.
  void write_now() {
    constexpr int64_t kMostWaitNs = kSecondNs / 2;
    const int request = requests_.raise();
    const int64_t deadline = steady_ns() + kMostWaitNs;
    for (int done = done_.value(); done < request && !is_stopped_; done = done_.value()) {
      const int64_t left = deadline - steady_ns();
      if (left <= 0) {
        break;
      }
      done_.wait_for_change(done, left);
    }
  }

  void stop() {
    is_stopped_ = true;
    std::lock_guard guard(looking_);
  }

  // The latest status of a stall that still goes on, or nothing.
  std::string text_of_stall() {
    std::lock_guard guard(mutex_);
    return text_of_stall_;
  }

  std::string text() {
    std::unique_lock guard(mutex_);
    const auto facts = facts_;
    const auto workers = workers_;
    guard.unlock();
    json::Lines lines(folders_);
    json::Object status;
    status.add("opscope_status", 1).add("time_ns", read_clock(CLOCK_REALTIME)).add("pid", getpid());
    status.add("progress", progress.to_json()).add("threads", threads_json(workers, lines));
    status.add("groups", collectives.to_json(stacks, lines));
    if (const auto shortage = memory.shortage()) {
      status.add("shortage", shortage->to_json(stacks, lines));
    }
    if (crash_signal_ != 0) {
      json::Object ending;
      ending.add("kind", "crash").add("signal", crash_signal_.load()).add("thread", crashed_thread_.load());
      status.add("ending", ending);
    }
    for (const auto& [key, value] : facts) {
      status.add(key, json::Raw{value});
    }
    lines.write_into(status);
    return json::Raw(status).text;
  }

 private:
  std::vector<core::ThreadActivity> activities() const {
    const auto ask = link_.activities.load();
    return ask == nullptr ? std::vector<core::ThreadActivity>() : ask();
  }

  json::Raw threads_json(std::vector<pid_t> processes, json::Lines& lines) const {
    constexpr int kMostAttempts = 50; // A stack that changes while it is read is read again.
    const auto running = activities();
    json::Array result;
    ProcessMemory pages;
    processes.insert(processes.begin(), getpid());
    for (const pid_t process : processes) {
      const intptr_t shift = process == getpid() ? 0 : interpreter_shift(process);
      LineTree tree(rules_); // Another process may have other code at the same address.
      pages.look_at(process, shift);
      for (const PyThreadState* thread : threads_.all(pages)) {
        const pid_t id = threads_.system_id(pages, thread);
        if (process != getpid() && id != process) {
          continue;
        }
        int32_t line = LineTree::kNoLine;
        for (int attempt = 0; attempt < kMostAttempts && line == LineTree::kNoLine; ++attempt) {
          pages.look_at(process, shift);
          line = tree.line_of(pages, thread);
        }
        const auto own = std::find_if(running.begin(), running.end(), [&](const auto& activity) {
          return activity.system_thread == id;
        });
        const std::string op = own == running.end() ? "" : own->op;
        result.add(json::Array().add(process).add(id).add(lines.add(tree.calls(line))).add(op));
      }
    }
    return result;
  }

  void keep_for_stall(std::string status) {
    std::lock_guard guard(mutex_);
    text_of_stall_ = std::move(status);
  }

  bool has_ended() {
    std::lock_guard guard(mutex_);
    return crash_signal_ != 0 || facts_.count("ending") != 0;
  }

  void look(bool is_asked) {
    constexpr int64_t kLongestRenewalNs = 30 * kSecondNs;
    const bool has_new_shortage = !has_ended() && memory.look();
    progress.look(activities());
    const int64_t stall = progress.stalled_ns();
    const int64_t now = steady_ns();
    const bool has_stall_changed = std::exchange(was_stalled_, stall > 0) != (stall > 0);
    const bool is_due =
        stall > 0 && now > written_at_ns_ + std::clamp(stall / 5, kSecondNs, kLongestRenewalNs);
    if (stall == 0 && !memory.shortage() && !has_ended()) {
      if (std::exchange(written_at_ns_, 0) != 0) {
        file.withdraw();
        keep_for_stall("");
      }
    } else if (is_asked || has_new_shortage || has_stall_changed || is_due) {
      const std::string status = text();
      file.write(status);
      keep_for_stall(stall > 0 ? status : "");
      written_at_ns_ = now;
    }
  }

  void run() {
    constexpr int64_t kShortestWaitNs = kSecondNs / 200, kLongestWaitNs = kSecondNs / 10;
    constexpr int64_t kBytesPerNs = 16; // several times what a program can fill
    for (int served = 0;;) {
      requests_.wait_for_change(
          served, std::clamp(memory.room() / kBytesPerNs, kShortestWaitNs, kLongestWaitNs));
      std::lock_guard guard(looking_);
      if (is_stopped_) {
        return;
      }
      const int requested = requests_.value();
      try {
        look(requested != served);
      } catch (const std::bad_alloc&) { // The next look may have more luck.
      }
      served = requested;
      done_.set(served);
    }
  }

  const StackRules rules_;
  const json::Folders folders_;
  const core::MonitorLink& link_;
  const PythonThreads threads_;

  std::atomic<int> crash_signal_{0};
  std::atomic<pid_t> crashed_thread_{0};
  std::atomic<bool> is_stopped_{false};
  Counter requests_;
  Counter done_;

  std::mutex mutex_; // It is never held during a write.
  std::map<std::string, std::string> facts_;
  std::vector<pid_t> workers_;
  std::string text_of_stall_;

  std::mutex looking_;
  bool was_stalled_ = false;
  int64_t written_at_ns_ = 0;
};

} // namespace opscope::python

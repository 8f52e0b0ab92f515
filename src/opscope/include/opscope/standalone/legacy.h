// The pre-Kineto profiler's interface on top of the core's recorder, in maintenance. Header-only.
// It records the CPU, one profile at a time, without stacks or RPC.
#pragma once

#include <opscope/core/recorder.h>

#include <cstdio>
#include <fstream>
#include <functional>
#include <optional>
#include <ostream>
#include <tuple>
#include <unordered_map>

namespace opscope::standalone {

using ProfilerConfig = core::torch_internals::impl::ProfilerConfig;
using ProfilerState = core::torch_internals::impl::ProfilerState;

enum class EventKind : uint16_t { Mark, PushRange, PopRange, MemoryAlloc };

class LegacyEvent {
 public:
  struct Details {
    uint64_t handle = 0;
    std::vector<std::vector<int64_t>> shapes;
    int64_t sequence = -1;
    uint64_t forward_thread = 0;
    uint8_t scope = 0;
    uint64_t flops = 0;
    bool is_async = false;
    int64_t host_bytes = 0;
    int64_t device_bytes = 0;
  };

  LegacyEvent(EventKind kind, std::string name, uint64_t thread, int64_t time_ns, Details details)
      : kind_(kind),
        name_(std::move(name)),
        thread_(thread),
        time_ns_(time_ns),
        details_(std::move(details)) {}

  EventKind kind() const {
    return kind_;
  }
  std::string kindStr() const {
    static constexpr const char* kNames[] = {"mark", "push", "pop", "memory_alloc"};
    return kNames[static_cast<int>(kind_)];
  }
  const char* name() const {
    return name_.c_str();
  }
  uint64_t threadId() const {
    return thread_;
  }
  uint64_t fwdThreadId() const {
    return details_.forward_thread;
  }
  uint64_t handle() const {
    return details_.handle;
  }
  uint64_t correlationId() const {
    return 0;
  }
  int64_t sequenceNr() const {
    return details_.sequence;
  }
  uint8_t scope() const {
    return details_.scope;
  }
  uint64_t flops() const {
    return details_.flops;
  }
  bool isAsync() const {
    return details_.is_async;
  }
  std::vector<std::vector<int64_t>> shapes() const {
    return details_.shapes;
  }
  std::vector<std::string> stack() const {
    return {};
  }
  double cpuUs() const {
    return static_cast<double>(time_ns_) / 1000;
  }
  double cpuElapsedUs(const LegacyEvent& later) const {
    return static_cast<double>(later.time_ns_ - time_ns_) / 1000;
  }
  int64_t cpuMemoryUsage() const {
    return details_.host_bytes;
  }
  int64_t cudaMemoryUsage() const {
    return details_.device_bytes;
  }
  bool hasCuda() const {
    return false;
  }
  double cudaElapsedUs(const LegacyEvent&) const {
    throw std::logic_error("The events have no CUDA time, because this profiler records only the CPU.");
  }
  int device() const {
    return -1;
  }
  int64_t nodeId() const {
    return -1;
  }
  bool isRemote() const {
    return false;
  }

 private:
  EventKind kind_;
  std::string name_;
  uint64_t thread_;
  int64_t time_ns_;
  Details details_;
};

using thread_event_lists = std::vector<std::vector<LegacyEvent>>;

class RangeEventList {
 public:
  template <typename... Arguments>
  void record(Arguments&&... arguments) {
    std::lock_guard guard(mutex_);
    events_.emplace_back(std::forward<Arguments>(arguments)...);
  }

  std::vector<LegacyEvent> consolidate() {
    std::lock_guard guard(mutex_);
    return std::exchange(events_, {});
  }

  size_t size() {
    std::lock_guard guard(mutex_);
    return events_.size();
  }

 private:
  std::mutex mutex_;
  std::vector<LegacyEvent> events_;
};

struct ProfilerDisableOptions {
  ProfilerDisableOptions(bool cleanup = true, bool gather = true)
      : cleanupTLSState(cleanup), consolidate(gather) {}
  bool cleanupTLSState;
  bool consolidate;
};

namespace detail {

inline RangeEventList& added_events() {
  static RangeEventList events;
  return events;
}

inline std::vector<LegacyEvent> events_of(
    core::ThreadEvents& thread, const core::TickConverter& to_ns, uint64_t& handle) {
  // At one instant, inner ranges pop first, then outer ranges push, and allocations come last.
  std::vector<std::pair<std::pair<int64_t, int64_t>, LegacyEvent>> timed;
  thread.spans.drain([&](const core::Span& span) {
    const core::Signature& signature = thread.signatures[span.signature];
    LegacyEvent::Details pop, push;
    const auto order = static_cast<int64_t>(pop.handle = push.handle = ++handle);
    for (const core::Input& input : signature.inputs) {
      push.shapes.push_back(
          input.kind == core::InputKind::Tensor ? input.tensors[0].sizes : std::vector<int64_t>{});
    }
    push.sequence = span.sequence;
    push.forward_thread = static_cast<uint64_t>(span.forward_thread);
    push.scope = static_cast<uint8_t>(signature.scope);
    push.flops = static_cast<uint64_t>(signature.flops);
    push.is_async = span.is_async;
    timed.push_back(
        {{span.start, order},
         {EventKind::PushRange, signature.name, thread.thread, to_ns(span.start), push}});
    timed.push_back(
        {{std::max(span.end, span.start + 1), -order},
         {EventKind::PopRange, "", thread.thread, to_ns(span.end), pop}});
  });
  thread.allocations.drain([&](const core::Allocation& made) {
    LegacyEvent::Details details;
    (made.device_type == c10::kCPU ? details.host_bytes : details.device_bytes) =
        made.failed ? 0 : made.bytes;
    timed.push_back(
        {{made.time, INT64_MAX}, {EventKind::MemoryAlloc, "", thread.thread, to_ns(made.time), details}});
  });
  std::stable_sort(
      timed.begin(), timed.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  std::vector<LegacyEvent> events;
  for (auto& entry : timed) {
    events.push_back(std::move(entry.second));
  }
  return events;
}

inline std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char character : text) {
    char escape[8];
    const bool special =
        character == '"' || character == '\\' || static_cast<unsigned char>(character) < 0x20;
    std::snprintf(escape, sizeof escape, special ? "\\u%04x" : "%c", character);
    quoted += escape;
  }
  return quoted + '"';
}

// Not through the stream, whose locale may write a comma and whose precision would round.
inline std::string json_microseconds(double microseconds) {
  const auto nanoseconds = std::llround(microseconds * 1000);
  return std::to_string(nanoseconds / 1000) + "." + std::to_string(1000 + nanoseconds % 1000).substr(1);
}

} // namespace detail

inline void enableProfilerLegacy(const ProfilerConfig& config) {
  TORCH_CHECK(
      config.state == ProfilerState::CPU, "The standalone legacy profiler supports only ProfilerState::CPU.");
  TORCH_CHECK(
      !core::torch_internals::profiler_enabled(),
      "A profiler is already enabled on this thread. Stop it first.");
  core::Options options;
  options.shapes = config.report_input_shapes || config.with_flops;
  options.flops = config.with_flops;
  options.memory = config.profile_memory;
  core::Recorder::get().start(options);
  core::Recorder::get().seat(); // the starting thread's list comes first, even if it runs no op
}

inline thread_event_lists disableProfilerLegacy(
    std::optional<ProfilerDisableOptions> options = std::nullopt) {
  core::Recording recording = core::Recorder::get().stop();
  std::vector<LegacyEvent> added = detail::added_events().consolidate();
  if (options && !options->consolidate) {
    return {};
  }
  const core::TickConverter to_ns(recording.start, recording.stop);
  thread_event_lists lists;
  uint64_t handle = 0;
  for (core::ThreadEvents& thread : recording.threads) {
    lists.push_back(detail::events_of(thread, to_ns, handle));
  }
  const uint64_t starter = recording.threads[0].thread;
  lists[0].insert(
      lists[0].begin(),
      LegacyEvent(EventKind::Mark, "__start_profile", starter, to_ns(recording.start.ticks), {}));
  lists[0].push_back(
      LegacyEvent(EventKind::Mark, "__stop_profile", starter, to_ns(recording.stop.ticks), {}));
  if (!added.empty()) {
    lists.push_back(std::move(added));
  }
  return lists;
}

inline void addEventList(std::vector<LegacyEvent>&& events) {
  for (LegacyEvent& event : events) {
    detail::added_events().record(std::move(event));
  }
}

// Writes the array form of a Chrome trace.
inline void writeProfilerEventsToStream(std::ostream& out, const std::vector<LegacyEvent*>& events) {
  const auto origin = std::find_if(events.begin(), events.end(), [](const LegacyEvent* event) {
    return std::string_view(event->name()) == "__start_profile";
  });
  TORCH_CHECK(
      out && origin != events.end(),
      "The trace cannot be written: the stream is not open, or the events have no __start_profile mark.");
  std::unordered_map<uint64_t, const LegacyEvent*> pushed;
  const char* separator = "\n";
  out << "[";
  for (const LegacyEvent* event : events) {
    if (event->kind() == EventKind::PushRange) {
      pushed[event->handle()] = event;
    } else if (const auto push = pushed.find(event->handle());
               event->kind() == EventKind::PopRange && push != pushed.end()) {
      out << std::exchange(separator, ",\n") << "{\"name\": " << detail::json_string(push->second->name())
          << ", \"ph\": \"X\", \"ts\": " << detail::json_microseconds((*origin)->cpuElapsedUs(*push->second))
          << ", \"dur\": " << detail::json_microseconds(push->second->cpuElapsedUs(*event))
          << ", \"tid\": " << std::to_string(event->threadId())
          << ", \"pid\": \"CPU Functions\", \"args\": {}}";
    }
  }
  out << "\n]\n";
}

// Records its own lifetime, and hands each thread's events to a callback.
class TLSLegacyProfilerGuard {
 public:
  using Callback = std::function<void(const thread_event_lists&)>;

  explicit TLSLegacyProfilerGuard(
      const ProfilerConfig& config, std::optional<Callback> on_events = std::nullopt,
      std::optional<ProfilerDisableOptions> options = std::nullopt)
      : on_events_(std::move(on_events)), options_(options) {
    standalone::enableProfilerLegacy(config);
  }

  TLSLegacyProfilerGuard(const TLSLegacyProfilerGuard&) = delete;

  ~TLSLegacyProfilerGuard() {
    try {
      const thread_event_lists lists = standalone::disableProfilerLegacy(options_);
      if (on_events_) {
        (*on_events_)(lists);
      }
    } catch (const std::exception& error) {
      std::fprintf(stderr, "opscope: The profile could not be processed: %s\n", error.what());
    }
  }

 private:
  std::optional<Callback> on_events_;
  std::optional<ProfilerDisableOptions> options_;
};

// Records its own lifetime, and writes the trace.
class RecordProfile {
 public:
  RecordProfile(std::ostream& out) : guard_(ProfilerConfig(ProfilerState::CPU), writer(out)) {}
  RecordProfile(const std::string& path)
      : file_(path), guard_(ProfilerConfig(ProfilerState::CPU), writer(file_)) {}

 private:
  static TLSLegacyProfilerGuard::Callback writer(std::ostream& out) {
    TORCH_CHECK(out, "The trace file cannot be opened for writing.");
    return [&out](thread_event_lists lists) {
      std::vector<LegacyEvent*> events;
      for (auto& list : lists) {
        for (LegacyEvent& event : list) {
          events.push_back(&event);
        }
      }
      writeProfilerEventsToStream(out, events);
    };
  }

  std::ofstream file_;
  TLSLegacyProfilerGuard guard_;
};

} // namespace opscope::standalone

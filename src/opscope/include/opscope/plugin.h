/* The C interface of an activity profiler. It needs no torch header.
 *
 * A shared library exports opscope_plugin_entry(), and Python registers it with
 * opscope.register_activity_profiler(opscope.load_plugin(path)). */
#ifndef OPSCOPE_PLUGIN_H
#define OPSCOPE_PLUGIN_H

#include <stdint.h>

#define OPSCOPE_PLUGIN_ABI_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

/* Valid only during configure(). */
typedef struct opscope_config {
  const char* const* activities; /* ends with NULL */
  int32_t record_shapes;
  int32_t profile_memory;
  int32_t with_stack;
  int32_t all_threads;
} opscope_config;

/* Times are Unix nanoseconds (CLOCK_REALTIME), and text is UTF-8. emit() copies everything. */
typedef struct opscope_event {
  const char* name;
  const char* track; /* or NULL */
  int64_t start_ns;
  int64_t end_ns;
  int64_t cause_thread; /* the system's id of the thread whose op caused the event, or 0 */
  int64_t cause_ns; /* a time inside that op */
  const char* args_json; /* a JSON object, or NULL */
} opscope_event;

typedef void (*opscope_emit)(const opscope_event* event);

/* The functions return NULL, or an error message that lasts until the thread's next call. */
typedef struct opscope_plugin {
  uint32_t abi_version;
  const char* name;
  const char* const* activities; /* ends with NULL */
  /* Leaves *session NULL to stay out of this recording. */
  const char* (*configure)(const opscope_config* config, void** session);
  const char* (*start)(void* session);
  const char* (*stop)(void* session);
  const char* (*collect)(void* session, opscope_emit emit);
  /* Called once for every session, whatever happened before. */
  void (*release)(void* session);
} opscope_plugin;

__attribute__((visibility("default"))) const opscope_plugin* opscope_plugin_entry(void);

#ifdef __cplusplus
} /* extern "C" */

#include <chrono>
#include <exception>
#include <memory>
#include <string>
#include <string_view>

namespace opscope {

inline int64_t now_ns() {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(since_epoch).count();
}

inline bool asks_for(const opscope_config& config, std::string_view activity) {
  for (const char* const* name = config.activities; *name != nullptr; ++name) {
    if (activity == *name) {
      return true;
    }
  }
  return false;
}

template <typename Body>
const char* error_of(Body&& body) noexcept {
  static thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
  } catch (...) {
    message = "The plug-in threw an exception of an unknown type.";
  }
  return message.c_str();
}

// Session has start(), stop(), collect(opscope_emit), and a static configure(const opscope_config&)
// that returns a std::unique_ptr<Session>, or null. What they throw is reported in Python.
template <typename Session>
opscope_plugin make_plugin(const char* name, const char* const* activities) {
  return {
      OPSCOPE_PLUGIN_ABI_VERSION,
      name,
      activities,
      [](const opscope_config* config, void** session) {
        return error_of([&] { *session = Session::configure(*config).release(); });
      },
      [](void* session) { return error_of([&] { static_cast<Session*>(session)->start(); }); },
      [](void* session) { return error_of([&] { static_cast<Session*>(session)->stop(); }); },
      [](void* session, opscope_emit emit) {
        return error_of([&] { static_cast<Session*>(session)->collect(emit); });
      },
      [](void* session) { delete static_cast<Session*>(session); },
  };
}

} // namespace opscope

#define OPSCOPE_DEFINE_PLUGIN(Session, name, ...)                                           \
  extern "C" const opscope_plugin* opscope_plugin_entry(void) {                             \
    static const char* const activities[] = {__VA_ARGS__, nullptr};                         \
    static const opscope_plugin plugin = ::opscope::make_plugin<Session>(name, activities); \
    return &plugin;                                                                         \
  }

#endif /* __cplusplus */
#endif /* OPSCOPE_PLUGIN_H */

// The extension module behind job/monitor.py.
#include "python_api.h"

#include "monitor_hooks.h"

namespace opscope::python {
namespace {

core::MonitorLink link;

template <typename... Into>
void parse(PyObject* arguments, const char* format, Into... into) {
  if (!PyArg_ParseTuple(arguments, format, into...)) {
    throw Error{};
  }
}

// Runs `body` on this process's monitor, if it has one.
template <typename Body>
PyObject* with_monitor(Body&& body) {
  return guarded([&] {
    if (Monitor* current = monitor) {
      body(*current);
    }
    return share(Py_None);
  });
}

PyObject* start(PyObject*, PyObject* arguments) {
  return guarded([&] {
    PyObject *module_code = nullptr, *opaque_files = nullptr, *import_roots = nullptr, *libraries = nullptr;
    long long stall_ns = 0;
    parse(arguments, "OOOOL", &module_code, &opaque_files, &import_roots, &libraries, &stall_ns);
    StackRules rules = StackRules::of(module_code, opaque_files);
    rules.tells_modules_apart = true;
    monitor = new Monitor(rules, {strings_of(import_roots), strings_of(libraries)}, stall_ns, link);
    if (link.on_device_memory == nullptr) { // A forked child has the hooks already.
      link.on_device_memory = [](const core::DeviceMemoryReport& report) {
        tell_monitor([&](Monitor& told) { told.memory.on_device_memory(report); });
      };
      link.allocator = NotingAllocator::install();
      watch_crashes();
    }
    return own(PyCapsule_New(&link, core::MonitorLink::kCapsuleName, nullptr));
  });
}

PyObject* watch_collectives(PyObject*, PyObject*) {
  return guarded([] {
    static std::once_flag installed;
    std::call_once(installed, CollectiveHooks::install);
    return share(Py_None);
  });
}

PyObject* add_group(PyObject*, PyObject* arguments) {
  return with_monitor([&](Monitor& current) {
    long long address = 0;
    const char* name = nullptr;
    PyObject* ranks = nullptr;
    parse(arguments, "LsO", &address, &name, &ranks);
    current.collectives.add_group(reinterpret_cast<const void*>(address), name, integers_of<int64_t>(ranks));
  });
}

PyObject* describe(PyObject*, PyObject* arguments) {
  return with_monitor([&](Monitor& current) {
    const char *key = nullptr, *json = nullptr;
    parse(arguments, "ss", &key, &json);
    current.describe(key, json);
  });
}

PyObject* move_to(PyObject*, PyObject* arguments) {
  return with_monitor([&](Monitor& current) {
    const char *wanted = nullptr, *beside = nullptr;
    int mode = 0;
    parse(arguments, "yyi", &wanted, &beside, &mode);
    const WithoutGil released;
    current.file.move_to(wanted, beside, mode);
  });
}

PyObject* watch_workers(PyObject*, PyObject* ids) {
  return with_monitor([&](Monitor& current) { current.watch_workers(integers_of<pid_t>(ids)); });
}

PyObject* set_room(PyObject*, PyObject* bytes) {
  return with_monitor([&](Monitor& current) { current.memory.set_room(PyLong_AsLongLong(bytes)); });
}

PyObject* note_step(PyObject*, PyObject*) {
  return with_monitor([](Monitor& current) {
    current.progress.note_step();
    current.memory.on_step();
  });
}

PyObject* note_failure(PyObject*, PyObject* bytes) {
  return with_monitor(
      [&](Monitor& current) { current.memory.on_failure_outside_torch(PyLong_AsLongLong(bytes)); });
}

PyObject* write_now(PyObject*, PyObject*) {
  return with_monitor([](Monitor& current) { current.write_now(); });
}

PyObject* stop(PyObject*, PyObject* keeps_file) {
  return with_monitor([&](Monitor& current) {
    const WithoutGil released;
    current.stop();
    if (keeps_file != Py_True) {
      current.file.withdraw();
    }
  });
}

PyObject* stop_with(PyObject*, PyObject* status) {
  return with_monitor([&](Monitor& current) {
    const std::string text(PyBytes_AS_STRING(status), PyBytes_GET_SIZE(status));
    const WithoutGil released;
    current.stop();
    current.file.write(text);
  });
}

PyObject* news(PyObject*, PyObject*) {
  const auto shortage = monitor.load()->memory.shortage();
  const long long stalled_ns = monitor.load()->progress.stalled_ns();
  const long long shortage_ns = shortage ? shortage->time_ns : 0;
  return Py_BuildValue("LL", stalled_ns, shortage_ns);
}

template <std::string (Monitor::*text)()>
PyObject* as_bytes(PyObject*, PyObject*) {
  return guarded([] {
    const std::string json = (monitor.load()->*text)();
    return own(PyBytes_FromStringAndSize(json.data(), static_cast<Py_ssize_t>(json.size())));
  });
}

PyMethodDef methods[] = {
    {"start", start, METH_VARARGS,
     "start(module_code, opaque_files, import_roots, libraries, stall_ns) -> link"},
    {"watch_collectives", watch_collectives, METH_NOARGS, "watch_collectives()"},
    {"add_group", add_group, METH_VARARGS, "add_group(address, name, ranks)"},
    {"describe", describe, METH_VARARGS, "describe(key, json): add a member to the status"},
    {"move_to", move_to, METH_VARARGS, "move_to(wanted, beside, mode)"},
    {"watch_workers", watch_workers, METH_O, "watch_workers(a tuple of process ids)"},
    {"set_room", set_room, METH_O, "set_room(bytes): how much more memory the process can use"},
    {"note_step", note_step, METH_NOARGS, "note_step()"},
    {"note_failure", note_failure, METH_O, "note_failure(bytes): an allocation outside torch has failed"},
    {"write_now", write_now, METH_NOARGS, "write_now()"},
    {"stop", stop, METH_O, "stop(keeps_file)"},
    {"stop_with", stop_with, METH_O, "stop_with(the last status, as bytes)"},
    {"news", news, METH_NOARGS, "news() -> (the length of a stall, the time of a shortage), or zeros"},
    {"status", as_bytes<&Monitor::text>, METH_NOARGS, "status() -> JSON"},
    {"status_of_stall", as_bytes<&Monitor::text_of_stall>, METH_NOARGS,
     "status_of_stall() -> JSON, or nothing"},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "opscope_monitor", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

} // namespace
} // namespace opscope::python

PyMODINIT_FUNC PyInit_opscope_monitor() {
  pthread_atfork(nullptr, nullptr, [] { opscope::python::monitor = nullptr; });
  return PyModule_Create(&opscope::python::definition);
}

// The extension module that samples Python stacks. It needs no torch.
#include "python_api.h"

#include "column.h"
#include "sampler.h"

namespace opscope::python {
namespace {

// Never freed at the exit, or in a forked child, where its thread is gone.
Sampler* sampler = nullptr;

PyObject* start(PyObject*, PyObject* arguments) {
  return guarded([&] {
    PyObject *module_code = nullptr, *opaque_files = nullptr;
    if (!PyArg_ParseTuple(arguments, "OO!", &module_code, &PyTuple_Type, &opaque_files)) {
      throw Error{};
    }
    delete std::exchange(sampler, nullptr);
    sampler = new Sampler(StackRules::of(module_code, opaque_files));
    return share(Py_None);
  });
}

Ref sample_columns(const std::deque<Sample>& samples) {
  const size_t length = samples.size();
  Ref table = own(PyDict_New());
  Column<int64_t> time(table, "time", length), core_wait_ns(table, "core_wait_ns", length);
  Column<int32_t> thread(table, "thread", length), line(table, "line", length);
  Column<bool> is_running(table, "is_running", length), is_worker(table, "is_worker", length);
  for (const Sample& sample : samples) {
    time.push(sample.time);
    core_wait_ns.push(sample.core_wait_ns);
    thread.push(sample.thread);
    line.push(sample.line);
    is_running.push(sample.is_running);
    is_worker.push(sample.is_worker);
  }
  return table;
}

Ref reading_columns(const std::deque<Reading>& readings) {
  Ref table = own(PyDict_New());
  const auto add = [&](const char* name, int64_t Reading::* field) {
    Column<int64_t> column(table, name, readings.size());
    for (const Reading& reading : readings) {
      column.push(reading.*field);
    }
  };
  add("time", &Reading::time);
  add("cpu_ns", &Reading::cpu_ns);
  add("system_ns", &Reading::system_ns);
  add("page_faults", &Reading::page_faults);
  add("switches", &Reading::switches);
  add("resident_bytes", &Reading::resident_bytes);
  return table;
}

// The result goes into a dict of the caller's: a pending Ctrl-C would take a returned one with it.
PyObject* stop(PyObject*, PyObject* into) {
  return guarded([&] {
    if (const std::unique_ptr<Sampler> stopped{std::exchange(sampler, nullptr)}) {
      {
        const WithoutGil released;
        stopped->stop();
      }
      put(share(into), "samples", sample_columns(stopped->samples));
      put(share(into), "readings", reading_columns(stopped->readings));
      put(share(into), "lines", stopped->lines.to_python());
    }
    return share(Py_None);
  });
}

PyObject* pause(PyObject*, PyObject* is_paused) {
  if (sampler != nullptr) {
    sampler->pause(is_paused == Py_True);
  }
  Py_RETURN_NONE;
}

PyObject* watch_workers(PyObject*, PyObject* ids) {
  return guarded([&] {
    if (sampler != nullptr) {
      sampler->watch_workers(integers_of<pid_t>(ids));
    }
    return share(Py_None);
  });
}

PyMethodDef methods[] = {
    {"start", start, METH_VARARGS, "start(module_code, opaque_files)"},
    {"stop", stop, METH_O, "stop(into)"},
    {"pause", pause, METH_O, "pause(is_paused)"},
    {"watch_workers", watch_workers, METH_O, "watch_workers(a tuple of process ids)"},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "opscope_sampler", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

} // namespace
} // namespace opscope::python

PyMODINIT_FUNC PyInit_opscope_sampler() {
  pthread_atfork(nullptr, nullptr, [] { opscope::python::sampler = nullptr; });
  return PyModule_Create(&opscope::python::definition);
}

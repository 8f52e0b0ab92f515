// The extension module behind the `native` activity profiler.
#include "python_api.h"

#include "all_threads_allocator.h"
#include "call_timer.h"
#include "columns.h"

namespace opscope::python {
namespace {

core::Options options;
PyObject* hook_handle = nullptr;
StackRules stack_rules;

PyObject* start(PyObject*, PyObject* arguments) {
  return guarded([&] {
    int shapes = 0, flops = 0, memory = 0, all_threads = 0, sightings = 0, stacks = 0, ops = 1;
    int notices_other_threads = 0;
    long long max_events = 0;
    PyObject *capsule = Py_None, *module_code = Py_None, *opaque_files = nullptr;
    if (!PyArg_ParseTuple(
            arguments, "pppppLp|ppOOO!", &shapes, &flops, &memory, &all_threads, &sightings, &max_events,
            &stacks, &ops, &notices_other_threads, &capsule, &module_code, &PyTuple_Type, &opaque_files)) {
      throw Error{};
    }
    core::Options wanted{shapes != 0,    flops != 0, memory != 0, all_threads != 0,
                         sightings != 0, max_events, stacks != 0, ops != 0};
    if (capsule != Py_None) {
      wanted.device =
          static_cast<core::DeviceLink*>(PyCapsule_GetPointer(capsule, core::DeviceLink::kCapsuleName));
      if (wanted.device == nullptr) {
        throw Error{};
      }
    }
    wanted.notices_other_threads = notices_other_threads != 0;
    wanted.line_of = &line_of;
    if (module_code != Py_None && !core::Recorder::get().is_started()) {
      stack_rules = StackRules::of(module_code, opaque_files);
      wanted.new_line_finder = []() -> std::unique_ptr<core::LineFinder> {
        return std::make_unique<OpLines>(stack_rules);
      };
    }
    if (wanted.stacks) {
      wanted.on_backward = [] { Tracer::get().include_this_thread(hook_handle); };
    }
    core::Recorder::get().start(wanted);
    options = wanted;
    if (options.memory && options.all_threads) {
      AllThreadsAllocator::install();
    }
    return share(Py_None);
  });
}

PyObject* trace_python(PyObject*, PyObject* arguments) {
  return guarded([&] {
    PyObject *module = nullptr, *optimizer = nullptr, *identify = nullptr, *evaluator = nullptr,
             *opaque = nullptr, *libraries = nullptr;
    if (!PyArg_ParseTuple(
            arguments, "OOOOO!O!", &module, &optimizer, &identify, &evaluator, &PyTuple_Type, &opaque,
            &PyTuple_Type, &libraries)) {
      throw Error{};
    }
    Tracer::get().start(
        {share(module), share(optimizer), share(identify), share(evaluator), share(opaque), share(libraries)},
        hook_handle, options.all_threads);
    return share(Py_None);
  });
}

// A Python-level profile function, for threading.setprofile and for code that saves and restores
// sys.getprofile(). It swaps itself for the C hook.
PyObject* profile_hook(PyObject*, PyObject*) {
  return guarded([] {
    Tracer::get().install(hook_handle);
    return share(Py_None);
  });
}

// The result goes into a dict of the caller's: a pending Ctrl-C would take a returned one with it.
PyObject* stop(PyObject*, PyObject* into) {
  return guarded([&] {
    const auto calls = Tracer::get().stop();
    AllThreadsAllocator::uninstall();
    if (core::Recorder::get().is_started()) {
      core::Recording recording = [] {
        const WithoutGil released;
        return core::Recorder::get().stop();
      }();
      if (PyDict_Update(into, to_python(recording, options, calls.get()).get()) < 0) {
        throw Error{};
      }
    }
    return share(Py_None);
  });
}

PyObject* is_recording(PyObject*, PyObject*) {
  return PyBool_FromLong(core::Recorder::get().is_started() && core::Recorder::get().is_hooked());
}

PyObject* size(PyObject*, PyObject*) {
  return PyLong_FromLongLong(core::Recorder::get().budget().taken());
}

PyObject* abandon(PyObject*, PyObject*) {
  return guarded([] {
    Tracer::get().stop();
    AllThreadsAllocator::uninstall();
    core::Recorder::get().abandon();
    return share(Py_None);
  });
}

PyObject* pause(PyObject*, PyObject* paused) {
  core::Recorder::get().pause(paused == Py_True);
  Py_RETURN_NONE;
}

PyObject* update_device(PyObject*, PyObject*) {
  return guarded([] {
    core::Recorder::get().update_device();
    return share(Py_None);
  });
}

PyObject* link_monitor(PyObject*, PyObject* capsule) {
  auto* link =
      static_cast<core::MonitorLink*>(PyCapsule_GetPointer(capsule, core::MonitorLink::kCapsuleName));
  if (link == nullptr) {
    return nullptr;
  }
  link->activities = [] { return core::Recorder::get().activities(); };
  core::Recorder::get().monitor = link;
  Py_RETURN_NONE;
}

PyObject* timed_calls(PyObject*, PyObject* arguments) {
  return guarded([&] {
    PyObject *callables = nullptr, *argument = nullptr;
    int calls = 0, rounds = 0, evict_bytes = 0;
    if (!PyArg_ParseTuple(
            arguments, "O!Oiii", &PyTuple_Type, &callables, &argument, &calls, &rounds, &evict_bytes)) {
      throw Error{};
    }
    return time_calls(callables, argument, calls, rounds, static_cast<size_t>(evict_bytes));
  });
}

PyMethodDef methods[] = {
    {"make_probe", make_probe, METH_O, "make_probe(buffer) -> probe"},
    {"time_calls", timed_calls, METH_VARARGS, "time_calls(callables, argument, calls, rounds, evict_bytes)"},
    {"start", start, METH_VARARGS,
     "start(shapes, flops, memory, all_threads, sightings, max_events, stacks, ops, other_threads, link, "
     "module_code for lines, opaque_files)"},
    {"trace_python", trace_python, METH_VARARGS, "trace_python(*the fields of OwnerHooks)"},
    {"profile_hook", profile_hook, METH_VARARGS, "profile_hook(frame, event, arg)"},
    {"stop", stop, METH_O, "stop(into)"},
    {"is_recording", is_recording, METH_NOARGS, "is_recording() -> bool"},
    {"size", size, METH_NOARGS, "size() -> about how many events there are so far"},
    {"abandon", abandon, METH_NOARGS, "abandon()"},
    {"pause", pause, METH_O, "pause(paused)"},
    {"update_device", update_device, METH_NOARGS, "update_device()"},
    {"link_monitor", link_monitor, METH_O, "link_monitor(capsule)"},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "opscope_native", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

} // namespace
} // namespace opscope::python

PyMODINIT_FUNC PyInit_opscope_native() {
  using namespace opscope::python;
  return guarded([] {
    Ref module = own(PyModule_Create(&definition));
    hook_handle = own(PyObject_GetAttrString(module.get(), "profile_hook")).release();
    return module;
  });
}

// Forwards to torch's legacy profiler while there is one, and to opscope's after that.
#pragma once
#pragma GCC system_header

#if __has_include_next(<torch/csrc/autograd/profiler_legacy.h>)
#include_next <torch/csrc/autograd/profiler_legacy.h>
#else
#include <opscope/standalone/legacy.h>
#include <torch/csrc/profiler/api.h>

namespace torch::autograd::profiler {
using opscope::standalone::addEventList;
using opscope::standalone::disableProfilerLegacy;
using opscope::standalone::enableProfilerLegacy;
using opscope::standalone::EventKind;
using opscope::standalone::LegacyEvent;
using opscope::standalone::ProfilerDisableOptions;
using opscope::standalone::RangeEventList;
using opscope::standalone::RecordProfile;
using opscope::standalone::thread_event_lists;
using opscope::standalone::TLSLegacyProfilerGuard;
using opscope::standalone::writeProfilerEventsToStream;
} // namespace torch::autograd::profiler
#endif

#include <opscope_compat/old_symbols.h>

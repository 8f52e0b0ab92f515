// Forwards to torch's header of this name, and adds the symbols that it has lost.
#pragma once
#pragma GCC system_header

#if __has_include_next(<torch/csrc/autograd/profiler.h>)
#include_next <torch/csrc/autograd/profiler.h>
#else
#include <torch/csrc/autograd/profiler_kineto.h>
#endif
#include <torch/csrc/autograd/profiler_legacy.h>

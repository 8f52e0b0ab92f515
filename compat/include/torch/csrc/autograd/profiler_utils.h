// torch shipped this header in 1.8 only.
#pragma once

#include <torch/csrc/autograd/profiler.h>

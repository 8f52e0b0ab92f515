// A program in the style of torch 1.8.
#include <torch/csrc/autograd/profiler_legacy.h>
#include <torch/csrc/autograd/profiler_utils.h>

#include <iostream>

namespace prof = torch::autograd::profiler;
using prof::TLSProfilerGuard;

int main(int, char** arguments) {
  const auto started = prof::getTime(); // getTime() is in nanoseconds
  const at::Tensor x = at::ones({2, 3});
  {
    TLSProfilerGuard guard(
        prof::ProfilerConfig(prof::ProfilerState::CPU, true, true),
        [](const prof::thread_event_lists& lists) {
          for (const auto& event : lists[0]) {
            if (event.kindStr() == "push") {
              std::cout << event.name() << " " << event.shapes()[0][1] << "\n";
            } else if (event.cpuMemoryUsage() != 0) {
              std::cout << "bytes " << event.cpuMemoryUsage() << "\n";
            }
          }
        });
    x.neg();
  }
  {
    prof::RecordProfile trace{std::string(arguments[1])};
    x.exp();
  }
  using namespace torch::autograd::profiler;
  std::cout << "getTime " << (getTime() > started) << "\n";
}

// torch's side of the simulated GPU. Tensors stay on the CPU, and ops that would launch work there do so
// here.
#include "device.h"

#include <ATen/ThreadLocalState.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/csrc/profiler/stubs/base.h>
#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>

#include <array>
#include <atomic>
#include <mutex>
#include <thread>
#include <unordered_map>

namespace {

struct Kernel {
  const char* name;
  int64_t nanoseconds;
};

// Most real names are long and mangled, and demangling them is part of a profiler's cost.
constexpr const char* kAdd =
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_";
constexpr const char* kMultiply =
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_13AUnaryFunctorIfffNS0_15binary_"
    "internal10MulFunctor"
    "IfEEEESt5arrayIPcLm2EEEEviT0_T1_";

const std::unordered_map<std::string_view, std::vector<Kernel>> kKernelsOfOp{
    {"aten::mm", {{"ampere_sgemm_128x64_nn", 900}}},
    {"aten::addmm", {{"ampere_sgemm_128x64_tn", 1100}}},
    {"aten::bmm", {{"ampere_sgemm_batched", 1300}}},
    {"aten::_convolution", {{"nchw_to_nhwc", 400}, {"implicit_gemm_fprop", 2500}}},
    {"aten::convolution_backward", {{"implicit_gemm_dgrad", 2700}, {"implicit_gemm_wgrad", 3100}}},
    {"aten::native_batch_norm", {{"batch_norm_forward", 800}}},
    {"aten::native_layer_norm", {{"layer_norm_forward", 600}}},
    {"aten::native_layer_norm_backward", {{"layer_norm_backward", 950}}},
    {"aten::_scaled_dot_product_flash_attention_for_cpu", {{"flash_forward", 1700}}},
    {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", {{"flash_backward", 3300}}},
    {"aten::add", {{kAdd, 300}}},
    {"aten::add_", {{kAdd, 300}}},
    {"aten::mul_", {{kMultiply, 350}}},
    {"aten::clamp_min", {{"clamp_kernel", 400}}},
    {"aten::threshold_backward", {{"threshold_kernel", 500}}},
    {"aten::sum", {{"reduce_kernel", 700}}},
};

std::atomic<bool> ops_launch{false};

// A global callback's end runs before a thread's own, or a later global one's, so this is still inside the
// op.
void after_op(const at::RecordFunction& op, at::ObserverContext*) {
  if (!ops_launch) {
    return;
  }
  const std::string_view name = op.name();
  if (const auto found = kKernelsOfOp.find(name); found != kKernelsOfOp.end()) {
    for (const Kernel& kernel : found->second) {
      gpu_launch(kernel.name, kernel.nanoseconds);
    }
  } else if (name == "aten::_to_copy") {
    gpu_copy(16384, /*to_device=*/true);
  } else if (name == "aten::zero_") {
    gpu_memset(2048);
  } else if (name == "aten::_local_scalar_dense") {
    gpu_copy(4096, /*to_device=*/false);
    gpu_synchronize_stream();
  }
}

class CudaEvents : public torch::profiler::impl::ProfilerStubs {
  using Event = torch::profiler::impl::ProfilerVoidEventStub;

  void record(c10::DeviceIndex* device, Event* event, int64_t* cpu_ns) const override {
    *event = std::make_shared<int64_t>(gpu_busy_nanoseconds());
    if (device != nullptr) {
      *device = static_cast<c10::DeviceIndex>(gpu_current_device());
    }
    if (cpu_ns != nullptr) {
      *cpu_ns = 0;
    }
  }

  // torch rounds down to microseconds, so a nanosecond of work counts as one.
  float elapsed(const Event* start, const Event* end) const override {
    return static_cast<float>(*static_cast<int64_t*>(end->get()) - *static_cast<int64_t*>(start->get()));
  }

  bool enabled() const override {
    return true;
  }

  void onEachDevice(std::function<void(int)> visit) const override {
    visit(0);
  }

  void mark(const char*) const override {}
  void rangePush(const char*) const override {}
  void rangePop() const override {}
  void synchronize() const override {}
};

// The CPU's memory, reported as that of the thread's current device.
class DeviceAllocator : public c10::Allocator {
  struct Block {
    int64_t bytes;
    int device;
  };

  static inline std::mutex mutex_;
  static inline std::unordered_map<void*, Block> blocks_;
  static inline std::array<int64_t, 2> totals_;

  static void report(void* data, int64_t change, int device) {
    const auto total = static_cast<size_t>(totals_[device] += change);
    c10::reportMemoryUsageToProfiler(data, change, total, total, c10::Device(c10::kCUDA, device));
  }

  static void release(void* data) {
    std::lock_guard guard(mutex_);
    if (const auto block = blocks_.extract(data)) { // oneDNN frees older blocks with the current allocator
      report(data, -block.mapped().bytes, block.mapped().device);
    }
    c10::free_cpu(data);
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    if (data != nullptr) {
      std::lock_guard guard(mutex_);
      const Block block = blocks_[data] = {static_cast<int64_t>(bytes), gpu_current_device()};
      report(data, block.bytes, block.device);
    }
    return {data, data, &release, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return &release;
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

} // namespace

extern "C" {

void backend_install() {
  at::addGlobalCallback(at::RecordFunctionCallback(nullptr, after_op).scopes({at::RecordScope::FUNCTION}));
  torch::profiler::impl::registerCUDAMethods(new CudaEvents);
}

void backend_launch_from_ops(bool wanted) {
  ops_launch = wanted;
}

void backend_allocate_on_device(bool wanted) {
  static DeviceAllocator on_device;
  c10::SetCPUAllocator(wanted ? &on_device : c10::GetDefaultCPUAllocator());
}

// As NCCL's process group does it: a range with the sizes, around an asynchronous label, around the kernel.
void backend_all_reduce(int64_t elements, int64_t nanoseconds) {
  const std::vector<int64_t> no_splits;
  const auto sequence = std::make_tuple(int64_t{1}, false);
  const auto group = std::make_tuple(std::string("0"), std::string("default_pg"));
  RECORD_PARAM_COMMS(
      sequence, group, 0, "allreduce", elements, elements, at::kFloat, no_splits, no_splits, 0, 1, 2);
  at::RecordFunction work(at::RecordScope::USER_SCOPE);
  if (work.isActive()) {
    work._setAsync();
    work.before("nccl:all_reduce");
  }
  gpu_launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", nanoseconds);
}

// As the autograd engine runs a device's backward pass: on a thread of its own, with the caller's state.
void backend_run_on_worker(void (*work)()) {
  std::thread([work, state = at::ThreadLocalState()] {
    const at::ThreadLocalStateGuard guard(state);
    work();
  }).join();
}
}

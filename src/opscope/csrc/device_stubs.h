// Kineto gives an op's id back only as a link to a CPU activity that has it, so every id needs a stub.
#pragma once

#define FMT_HEADER_ONLY
#include <libkineto.h>
#include <sys/mman.h>

namespace opscope::device {

// The stubs of one trace, which must die first. They share one mapping: a page fault for every few of them,
// and freeing them one by one, would be much of the time of a stop.
class Stubs {
  struct Stub final : libkineto::GenericTraceActivity {
    using GenericTraceActivity::GenericTraceActivity;
    static void operator delete(void*) {}
  };

 public:
  Stubs(int32_t first_id, int32_t count) : first_id_(first_id), count_(count) {
    memory_ =
        mmap(nullptr, bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory_ == MAP_FAILED) {
      throw std::bad_alloc();
    }
  }

  Stubs(const Stubs&) = delete;

  ~Stubs() {
    munmap(memory_, bytes());
  }

  std::unique_ptr<libkineto::CpuTraceBuffer> make() {
    auto buffer = std::make_unique<libkineto::CpuTraceBuffer>();
    buffer->gpuOpCount = -1;
    const int32_t process = libkineto::processId();
    for (int32_t at = 0; at < count_; ++at) {
      Stub* stub =
          ::new (static_cast<Stub*>(memory_) + at) Stub(buffer->span, libkineto::ActivityType::CPU_OP, {});
      stub->id = first_id_ + at;
      stub->device = process;
      buffer->activities.emplace_back(stub);
    }
    return buffer;
  }

 private:
  size_t bytes() const {
    return (static_cast<size_t>(count_) + 1) * sizeof(Stub);
  }

  int32_t first_id_;
  int32_t count_;
  void* memory_;
};

} // namespace opscope::device

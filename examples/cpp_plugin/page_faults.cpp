// A plug-in that samples the process's page faults every millisecond. It needs no torch.
//
//   c++ -std=c++17 -shared -fPIC -pthread -I"$(python -c 'import opscope; print(opscope.get_include())')"
//   page_faults.cpp -o page_faults.so
//
//   opscope.register_activity_profiler(opscope.load_plugin("page_faults.so"))
//   with opscope.profile(activities=["cpu", "page_faults"]) as prof: ...
#include <opscope/profiler.h>
#include <sys/resource.h>

#include <atomic>
#include <thread>
#include <vector>

class PageFaults {
 public:
  static std::unique_ptr<PageFaults> configure(const opscope_config& config) {
    return opscope::asks_for(config, "page_faults") ? std::make_unique<PageFaults>() : nullptr;
  }

  ~PageFaults() {
    stop();
  }

  void start() {
    sample();
    sampler_ = std::thread([this] {
      do { // at least once, even if the profile has stopped before this thread gets a core
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        sample();
      } while (!stopping_);
    });
  }

  void stop() {
    stopping_ = true;
    if (sampler_.joinable()) {
      sampler_.join();
    }
  }

  void collect(opscope_emit emit) const {
    for (size_t at = 1; at < samples_.size(); ++at) {
      if (const long faults = samples_[at].faults - samples_[at - 1].faults) {
        const std::string args = "{\"faults\": " + std::to_string(faults) + "}";
        const opscope_event event{
            "page faults", nullptr, samples_[at - 1].time_ns, samples_[at].time_ns, 0, 0, args.c_str()};
        emit(&event);
      }
    }
  }

 private:
  struct Sample {
    int64_t time_ns;
    long faults;
  };

  void sample() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    samples_.push_back({opscope::now_ns(), usage.ru_minflt + usage.ru_majflt});
  }

  std::vector<Sample> samples_;
  std::atomic<bool> stopping_{false};
  std::thread sampler_;
};

OPSCOPE_DEFINE_PLUGIN(PageFaults, "page_faults", "page_faults")

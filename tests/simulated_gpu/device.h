// What a program can ask of the simulated devices. Each call leaves the records that CUPTI would.
#pragma once

#include <cstdint>

extern "C" {

// Later calls of this thread go to that device and stream.
void gpu_select(int device, int stream);
int gpu_current_device();

void gpu_launch(const char* kernel, int64_t nanoseconds);
void gpu_launch_by_driver(const char* kernel, int64_t nanoseconds); // as Triton does
void gpu_replay_graph(const char* kernel, int64_t nanoseconds, int kernels);
void gpu_copy(int64_t bytes, bool to_device);
void gpu_memset(int64_t bytes);
void gpu_synchronize_stream();
void gpu_synchronize_device(int device);

// The summed length of all work so far. CUDA events read this clock.
int64_t gpu_busy_nanoseconds();
}

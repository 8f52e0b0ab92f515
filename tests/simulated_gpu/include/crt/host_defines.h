// NVIDIA's headers include this one, which comes only with the CUDA compiler. Host code needs little of it.
#pragma once

#define __host__
#define __device__
#define __device_builtin__
#define __builtin_align__(bytes) __attribute__((aligned(bytes)))
#define __align__(bytes) __attribute__((aligned(bytes)))

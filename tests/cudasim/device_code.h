// Included ahead of every .cu file, so that g++ compiles it unchanged against CUDA's real headers.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's

// Blocks run one at a time, so one copy of a shared variable serves them all. Being thread-local
// puts it in a range of addresses that the simulator can recognise.
#define __shared__ static thread_local
#define __grid_constant__
#define __launch_bounds__(...)
#define __builtin_assume cudasim::check_assumption

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "tests/cudasim/threads.h"

#include <math.h>
#include <string.h>

#undef __forceinline__
#define __forceinline__ inline

static constexpr const uint3 &threadIdx = cudasim::running.thread;
static constexpr const uint3 &blockIdx = cudasim::running.block;
static constexpr const dim3 &blockDim = cudasim::running.block_size;
static constexpr const dim3 &gridDim = cudasim::running.grid_size;

#define CUDASIM_UNCHECKED __attribute__((no_sanitize("thread"))) inline

namespace cudasim {

// A GPU takes it on trust.
inline void check_assumption(bool holds) {
  if (!holds)
    __builtin_trap();
}

template <class To, class From>
To reinterpret(From value) {
  To bits{};
  memcpy(&bits, &value, sizeof bits < sizeof value ? sizeof bits : sizeof value);
  return bits;
}

template <class T, class Update>
CUDASIM_UNCHECKED T update_atomically(T *address, Update update) {
#ifdef __SANITIZE_THREAD__ // otherwise the plain accesses around it go unrecorded
  note_atomic(address, sizeof(T));
#endif
  const T old = *address;
  *address = update(old);
  return old;
}

template <class T>
T shuffle(unsigned mask, T value, int source_lane) {
  return reinterpret<T>(warp_exchange(mask, reinterpret<uint64_t>(value), source_lane));
}

inline float float_max(float a, float b) {
  return a > b || (a == b && !signbit(a)) || isnan(b) ? a : b;
}

inline int own_lane() {
  const uint3 thread = running.thread;
  return int((thread.x + running.block_size.x * (thread.y + running.block_size.y * thread.z)) % 32);
}

// The arguments are converted and copied at the launch, as CUDA does.
template <class... Parameters>
struct Launcher {
  static cudaError_t queue(const cudaLaunchConfig_t &config, void (*kernel)(Parameters...),
                           Parameters... parameters) {
    const auto call = [=] { kernel(parameters...); };
    using Call = decltype(call);
    const KernelBody body = [](const void *copy) { (*static_cast<Call *>(copy))(); };
    return launch(config, body, &call, sizeof call);
  }
};

template <class... Parameters, class... Arguments>
cudaError_t launch_kernel(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                          Arguments... arguments) {
  return Launcher<Parameters...>::queue(*config, kernel, arguments...);
}

} // namespace cudasim

#define cudaLaunchKernelEx cudasim::launch_kernel

// Only the first argument of an atomic decides its type.
#define CUDASIM_ATOMIC(name, result)                                                               \
  template <class T>                                                                               \
  T name(T *address, decltype(T()) value) {                                                        \
    return cudasim::update_atomically(address, [=]([[maybe_unused]] T old) { return T(result); }); \
  }
CUDASIM_ATOMIC(atomicAdd, old + value)
CUDASIM_ATOMIC(atomicMin, value < old ? value : old)
CUDASIM_ATOMIC(atomicMax, value > old ? value : old)

template <class T>
T atomicExch(T *address, decltype(T()) value) {
  cudasim::note_exchange(address);
  return cudasim::update_atomically(address, [=](T) { return value; });
}

template <class T>
T atomicCAS(T *address, T expected, T value) {
  return cudasim::update_atomically(address, [=](T old) { return old == expected ? value : old; });
}

inline void __syncthreads(int line = __builtin_LINE()) {
  cudasim::block_barrier(false, line);
}

inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
  return cudasim::block_barrier(vote != 0, line);
}

inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
  return cudasim::block_barrier(vote != 0, line) != 0;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  return cudasim::shuffle(mask, value, cudasim::own_lane() ^ lane_mask);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source_lane) {
  return cudasim::shuffle(mask, value, source_lane & 31);
}

inline unsigned __match_any_sync(unsigned mask, int value) {
  return unsigned(cudasim::warp_exchange(mask, unsigned(value), cudasim::MATCHING_LANES));
}

inline int __popc(unsigned bits) {
  return __builtin_popcount(bits);
}

inline int __ffs(int bits) {
  return __builtin_ffs(bits);
}

inline int __all_sync(unsigned mask, int vote) {
  return int(cudasim::warp_exchange(mask, vote != 0, cudasim::ALL_LANES));
}

// Memory is sequentially consistent here, so a missing fence goes unseen.
inline void __threadfence() {}
inline void __threadfence_system() {}

// One access, as on a GPU. Inlined, a vector's load would be split into those of its words.
template <class T>
__attribute__((noinline)) CUDASIM_UNCHECKED T __ldg(const T *address) {
#ifdef __SANITIZE_THREAD__
  cudasim::note_load(address, sizeof(T), __builtin_return_address(0));
#endif
  return *address;
}

// These two go to L2, so they may meet atomics.
template <class T>
__attribute__((noinline)) CUDASIM_UNCHECKED T __ldcg(const T *address) {
#ifdef __SANITIZE_THREAD__
  cudasim::note_relaxed_load(address, sizeof(T), __builtin_return_address(0));
#endif
  return *address;
}

template <class T>
void __stcg(T *address, decltype(T()) value) {
  cudasim::update_atomically(address, [=](T) { return value; });
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const uint64_t bytes = uint64_t(high) << 32 | low;
  unsigned result = 0;
  for (int byte = 0; byte < 4; byte++)
    result |= unsigned(bytes >> 8 * (selectors >> 4 * byte & 7) & 0xff) << 8 * byte;
  return result;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return unsigned((uint64_t(high) << 32 | low) >> shift % 32);
}

inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += (a >> shift & 0xff) * (b >> shift & 0xff);
  return sum;
}

inline unsigned __dp2a_lo(unsigned halves, unsigned bytes, unsigned sum) {
  return sum + (halves & 0xffff) * (bytes & 0xff) + (halves >> 16) * (bytes >> 8 & 0xff);
}

inline unsigned __dp2a_hi(unsigned halves, unsigned bytes, unsigned sum) {
  return __dp2a_lo(halves, bytes >> 16, sum);
}

inline float __uint_as_float(unsigned bits) {
  return cudasim::reinterpret<float>(bits);
}

inline unsigned __float_as_uint(float value) {
  return cudasim::reinterpret<unsigned>(value);
}

// C leaves the order of the zeros open, and the GPU does not.
#define fmaxf cudasim::float_max

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

// NOLINTEND(bugprone-reserved-identifier)

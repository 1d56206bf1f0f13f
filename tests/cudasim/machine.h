// The simulated machine: its configuration, its one lock, and how it reports a broken rule.
#pragma once

#include "tests/cudasim/cudasim.h"

#include <cuda_runtime_api.h>

#include <functional>
#include <mutex>

namespace cudasim {

constexpr int MAX_DEVICES = CUDASIM_MAX_DEVICES;

// Read once, from CUDASIM_DEVICES, CUDASIM_DRIVER, CUDASIM_COMPUTE, CUDASIM_MEMORY,
// CUDASIM_PEERS, CUDASIM_PROCESSORS and CUDASIM_PINNABLE.
struct Configuration {
  int devices;
  int driver_version; // 0 for no driver
  int compute_capability;
  size_t memory_bytes;
  int peer_group; // each run of this many devices can have peer access
  int processors;
  size_t pinnable_bytes; // in one allocation
};

const Configuration &configuration();

extern cudasim_counts counts;

// Every CUDA function holds it, also while kernels run.
[[nodiscard]] std::unique_lock<std::mutex> lock_machine();

// With the lock held: lets other threads have it until the wait is over. One that lasts more
// than CUDASIM_PATIENCE seconds is taken for a deadlock.
void wait_until(const std::function<bool()> &is_over, const char *deadlock);

void attach_stand_ins();

// Says what a GPU would have done silently or unpredictably, and aborts.
[[noreturn]] void fatal(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Keeps an error for cudaGetLastError, and passes it through.
cudaError_t remember(cudaError_t error);

// Fails for good once the current context has been broken.
cudaError_t check_context();

// Fails unless the machine has a driver and that device.
cudaError_t check_device(int device);

// As in CUDA, naming another device in a call creates its context.
void use_device(int device);

// The calling thread's device. As in CUDA, needing it creates its context.
int use_current_device();

} // namespace cudasim

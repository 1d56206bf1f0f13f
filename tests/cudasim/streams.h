// Streams are lazy: work runs only when it is waited for, so a missing wait gives a wrong result.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace cudasim {

using Work = std::function<void()>;

// Adds work to a stream of the current device, or to the graph that the stream is capturing.
cudaError_t enqueue(cudaStream_t handle, Work work);

// The same for NCCL, on the given device. `post` offers the messages, and `finish` holds the stream
// up until `can_finish`. While it does, the other streams' exchanges run too. Those of a device's
// communicators must be in some order, unless NCCL_LAUNCH_ORDER_IMPLICIT puts them in the host's.
void enqueue_exchange(int device, const void *communicator, cudaStream_t handle, Work post,
                      std::function<bool()> can_finish, Work finish);

void forget_exchanges(int device, const void *communicator);

int device_of_stream(int device_if_default, cudaStream_t handle);
bool is_capturing(cudaStream_t handle);

void wait_for_device(int device);

// For a call that may wait or may not: it can hang like a wait, but orders nothing.
void stall_for_device(int device);

// A bit for it, and for each that shares a communicator with it.
uint32_t devices_joined_by_nccl(int device);

// For calls that a capture forbids, unless it or the thread is in the relaxed mode. As in CUDA,
// making one spoils the capture.
cudaError_t refuse_during_capture();

// Conflicts with the device's captures in every mode.
cudaError_t synchronize_device(int device);

} // namespace cudasim

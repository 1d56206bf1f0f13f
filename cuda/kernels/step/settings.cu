// What a step keeps in device memory, so that a graph can replay it. Each kernel is one block.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/lookup/faults.cuh"
#include "cuda/kernels/step/step_launchers.h"

namespace embq {
namespace {

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    set_rate_kernel(const __grid_constant__ embq_step_job job, float learning_rate) {
  if (threadIdx.x == 0)
    job.settings->learning_rate = learning_rate;
  for (int rank = int(threadIdx.x); rank < job.ranks; rank += EMBQ_BLOCK_THREADS)
    *job.sent_rates[rank] = learning_rate;
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    end_step_kernel(const __grid_constant__ embq_step_job job,
                    const __grid_constant__ embq_fault_record faults) {
  if (job.settings->is_cut_off) {
    if (threadIdx.x == 0)
      record_cut_off(faults);
    return;
  }
  if (threadIdx.x == 0)
    job.settings->steps++;
  for (int rank = int(threadIdx.x); rank < job.ranks; rank += EMBQ_BLOCK_THREADS)
    if (embq_received_rate(&job, rank) != job.settings->learning_rate)
      publish(faults, embq_rate_fault(rank));
}

// The host sets its flag before it aborts NCCL. One thread reads it, since it lies across PCIe.
__device__ __forceinline__ bool sees_abort(const embq_arrival_job &job) {
  return threadIdx.x == 0 && *static_cast<const volatile uint32_t *>(job.is_broken) != 0;
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS) seal_kernel(embq_arrival_job job) {
  const bool is_spoilt = __syncthreads_or(sees_abort(job) || job.settings->is_cut_off) != 0;
  for (int index = job.received + int(threadIdx.x); index < job.count; index += EMBQ_BLOCK_THREADS)
    *job.marks[index] = embq_mark_of(*job.exchanges) + is_spoilt;
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS) confirm_kernel(embq_arrival_job job) {
  bool has_failed = sees_abort(job);
  const uint64_t exchange = *job.exchanges;
  for (int index = int(threadIdx.x); index < job.received; index += EMBQ_BLOCK_THREADS)
    has_failed |= *job.marks[index] != embq_mark_of(exchange);
  const bool any_has_failed = __syncthreads_or(has_failed) != 0;
  if (threadIdx.x == 0) {
    job.settings->is_cut_off |= any_has_failed;
    *job.exchanges = exchange + 1;
  }
}

} // namespace
} // namespace embq

cudaError_t embq_launch_seal(const embq_arrival_job *job, cudaStream_t stream) {
  return embq::launch(embq::seal_kernel, dim3(1), stream, *job);
}

cudaError_t embq_launch_confirm(const embq_arrival_job *job, cudaStream_t stream) {
  return embq::launch(embq::confirm_kernel, dim3(1), stream, *job);
}

cudaError_t embq_launch_set_rate(const embq_step_job *job, float learning_rate,
                                 cudaStream_t stream) {
  return embq::launch(embq::set_rate_kernel, dim3(1), stream, *job, learning_rate);
}

cudaError_t embq_launch_end_step(const embq_step_job *job, embq_fault_record faults,
                                 cudaStream_t stream) {
  return embq::launch(embq::end_step_kernel, dim3(1), stream, *job, faults);
}

cudaError_t embq_load_settings_kernels(void) {
  return embq::load(embq::set_rate_kernel, embq::end_step_kernel, embq::seal_kernel,
                    embq::confirm_kernel);
}

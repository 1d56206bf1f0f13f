// Handing a lookup's faults to the host. One thread does it, with atomics, because lookups on other
// streams may be adding to them: what this misses is left for the next time.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/lookup/lookup_launchers.h"

namespace embq {
namespace {

__global__ void take_faults_kernel(embq_fault_record record) {
  if (threadIdx.x != 0)
    return;
  embq_fault_report report = {};
  volatile uint32_t *published = &record.mailbox->published;
  if (atomicAdd(&record.counters->claimed, 0U) != 0) {
    // The claimant may be in another stream and still writing, but it is running, so this ends.
    while (!*published)
      ;
    __threadfence_system();
    report.example = record.mailbox->example;
    *published = 0;
    __threadfence_system();
    atomicExch(&record.counters->claimed, 0U);
    __threadfence();
  }
  if (atomicAdd(&record.counters->is_cut_off, 0U) != 0)
    report.example.kind = EMBQ_FAULT_CUT_OFF;
  const auto take = [](embq_atomic64 &count) {
    return int64_t(atomicExch(&count, embq_atomic64(0)));
  };
  report.bad_ids = take(record.counters->bad_ids);
  report.bad_bags = take(record.counters->bad_bags);
  report.dropped_bags = take(record.counters->dropped_bags);
  report.wire_overflows = take(record.counters->wire_overflows);
  report.unknown_keys = take(record.counters->unknown_keys);
  report.kept_rows = take(record.counters->kept_rows);
  record.mailbox->taken = report;
}

} // namespace
} // namespace embq

cudaError_t embq_launch_take_faults(embq_fault_record faults, cudaStream_t stream) {
  return embq::launch(embq::take_faults_kernel, dim3(1), stream, faults);
}

cudaError_t embq_load_fault_kernel(void) {
  return embq::load(embq::take_faults_kernel);
}

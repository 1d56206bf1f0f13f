// Recording a lookup's faults. All are counted, and the first error to arrive is described.
#pragma once

#include "cuda/kernels/lookup/lookup_launchers.h"

namespace embq {

__device__ __forceinline__ void publish(const embq_fault_record &record, const embq_fault &fault) {
  __threadfence(); // whoever frees the claim must already see this fault's count
  if (atomicCAS(&record.counters->claimed, 0U, 1U) != 0)
    return;
  record.mailbox->example = fault;
  __threadfence_system();
  *static_cast<volatile uint32_t *>(&record.mailbox->published) = 1;
}

__device__ __forceinline__ void record_bad_ids(const embq_fault_record &record, int count,
                                               const embq_fault &example) {
  atomicAdd(&record.counters->bad_ids, embq_atomic64(count));
  if (!record.tolerate_bad_ids)
    publish(record, example);
}

__device__ __forceinline__ void record_fault(const embq_fault_record &record,
                                             embq_atomic64 *counter, int count,
                                             const embq_fault &example) {
  atomicAdd(counter, embq_atomic64(count));
  publish(record, example);
}

__device__ __forceinline__ void record_bad_bag(const embq_fault_record &record,
                                               const embq_fault &fault) {
  record_fault(record, &record.counters->bad_bags, 1, fault);
}

// A check reports it in place of any other example, since no result can be trusted.
__device__ __forceinline__ void record_cut_off(const embq_fault_record &record) {
  atomicExch(&record.counters->is_cut_off, 1U);
  publish(record, {EMBQ_FAULT_CUT_OFF, 0, -1, 0, 0, 0, 0, 0});
}

__device__ __forceinline__ embq_id_kind classify(const embq_cuda_feature &feature, int64_t id) {
  return embq_classify_id(id, feature.table.rows, feature.has_padding_id, feature.padding_id);
}

} // namespace embq

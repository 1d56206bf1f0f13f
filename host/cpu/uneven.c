/* What an uneven batch adds to a lookup on the CPU. */
#include "host/base/error.h"
#include "host/base/sizes.h"
#include "host/cpu/faults.h"
#include "host/cpu/operations.h"
#include "host/threads/thread_pool.h"

embq_status embq_cpu_place(void *state, const embq_lookup_job *job, const embq_place_list *list,
                           void *stream) {
  (void)state, (void)stream;
  memcpy(job->places + list->first, list->items, (size_t)list->count * sizeof *list->items);
  return EMBQ_OK;
}

typedef struct expand_call {
  embq_cpu_lookup *lookup;
  const embq_expand_job *job;
  embq_fault_report report;
} expand_call;

static void expand_samples(void *context, int64_t begin, int64_t end) {
  expand_call *call = context;
  const embq_expand_job job = *call->job;
  const size_t element_bytes = (size_t)job.element_bytes;
  embq_fault_report report = {0};
  for (int32_t sample = (int32_t)begin; sample < end; sample++) {
    uint8_t *row = job.output + sample * job.output_stride_bytes;
    for (int32_t feature = 0; feature < job.feature_count; feature++) {
      const embq_feature_place *place = &job.places[feature];
      const int64_t bag = embq_inverse_index_at(&job, feature, sample);
      uint8_t *target = row + place->expanded_column * element_bytes;
      if (bag >= 0 && bag < place->most_bags) {
        memcpy(target, job.results + (place->first_column + bag * place->row_step) * element_bytes,
               place->row_step * element_bytes);
      } else {
        memset(target, 0, place->row_step * element_bytes);
        embq_note_bad_bag(&report, embq_inverse_fault(feature, sample, bag, place->most_bags));
      }
    }
  }
  embq_hand_in(call->lookup, &call->report, &report);
}

embq_status embq_cpu_expand(void *state, const embq_expand_job *job, embq_fault_report *seen,
                            void *stream) {
  (void)stream;
  expand_call call = {state, job, {0}};
  const int64_t columns = job->places[job->feature_count].expanded_column;
  EMBQ_TRY(
      embq_parallel_for(job->samples, EMBQ_CPU_GRAIN_ELEMENTS / columns, expand_samples, &call));
  embq_keep_report(state, seen, &call.report);
  return EMBQ_OK;
}

/* The CPU's lookups: dealing bags to threads, and describing the faults that kernels meet. */
#include "host/base/error.h"
#include "host/base/float_mode.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/base/thread_pool.h"
#include "host/cpu/faults.h"
#include "host/cpu/lookahead.h"
#include "host/cpu/operations.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct lookup_call {
  embq_cpu_lookup *lookup;
  const embq_lookup_job *job;
  embq_fault_report *report;
  const int32_t *owners; /* with no pooling and bad bags: the bag of each id, or -1 */
} lookup_call;

static void audit_run(const lookup_call *call, const embq_bag_run *run, embq_fault_report *report) {
  const embq_lookup_job *job = call->job;
  for (int32_t index = run->first_bag; index < run->first_bag + run->count; index++) {
    if (embq_note_if_bad_bag(job, report, index))
      continue;
    const embq_bag bag = embq_bag_at(job, index);
    for (int32_t position = (int32_t)bag.begin; position < bag.end; position++) {
      const int64_t id = embq_index_at(job->ids, job->wide_ids, position);
      if (embq_cpu_classify(run->feature, id) == EMBQ_ID_BAD)
        embq_note_bad_id(call->lookup, report,
                         embq_id_fault(index / job->samples, index % job->samples, position, id));
    }
  }
}

static void pool_bags(void *context, int64_t begin, int64_t end) {
  const lookup_call *call = context;
  const int32_t samples = call->job->samples;
  embq_fault_report report = {0};
  const embq_float_mode mode = embq_float_mode_enter();
  const embq_feature_spec *feature = &call->lookup->spec->features[begin / samples];
  for (int32_t sample = (int32_t)(begin % samples); begin < end; feature++, sample = 0) {
    embq_lookup_job job = *call->job;
    job.weights = job.weights ? job.weights + feature->weights_offset : NULL;
    job.output_dtype = feature->output_dtype ? feature->output_dtype : job.output_dtype;
    const embq_bag_run run = {&job, feature, feature->index * call->job->feature_stride + sample,
                              sample, (int32_t)embq_min(end - begin, samples - sample)};
    if (call->lookup->kernels->pool(&run))
      audit_run(call, &run, &report);
    begin += run.count;
  }
  embq_float_mode_leave(mode);
  embq_hand_in(call->lookup, call->report, &report);
}

/* Writes the rows of ids [begin, end), which all belong to feature `owner`, or to none. */
static void gather_run(const lookup_call *call, int32_t owner, int64_t begin, int64_t end,
                       embq_fault_report *report) {
  const embq_lookup_job *job = call->job;
  const embq_feature_spec *feature = &call->lookup->spec->features[embq_max(owner, 0)];
  const embq_storage *table = &feature->table;
  const size_t output_bytes = (size_t)table->shape.dim * embq_float_bytes(job->output_dtype);
  const int64_t ahead = embq_rows_ahead(table);
  for (int64_t position = begin; position < end; position++) {
    uint8_t *output = job->output + position * job->output_stride_bytes;
    if (owner < 0) {
      memset(output, 0, output_bytes);
      continue;
    }
    if (position + ahead < end)
      embq_prefetch_row(table, embq_index_at(job->ids, job->wide_ids, position + ahead));
    const int64_t id = embq_index_at(job->ids, job->wide_ids, position);
    const embq_id_kind kind = embq_cpu_classify(feature, id);
    if (kind == EMBQ_ID_ROW)
      call->lookup->kernels->decode_row(&table->shape, embq_cpu_row(table, id), job->output_dtype,
                                        output);
    else
      memset(output, 0, output_bytes);
    if (kind == EMBQ_ID_BAD)
      embq_note_bad_id(call->lookup, report, embq_id_fault(owner, -1, (int32_t)position, id));
  }
}

/* The feature that owns the id at `position`, or -1, and where that stops being so. */
static int32_t find_owner(const lookup_call *call, int64_t position, int64_t *run_end) {
  const embq_lookup_job *job = call->job;
  if (call->owners) {
    *run_end = position + 1;
    return call->owners[position] < 0 ? -1 : call->owners[position] / job->samples;
  }
  const int32_t owner =
      embq_feature_of_position(job, (int32_t)call->lookup->spec->feature_count, position);
  const int64_t border = embq_offset_at(job, (int64_t)(owner + 1) * job->samples);
  *run_end = border > position && job->samples > 0 ? border : job->id_count;
  return owner;
}

static void gather_rows(void *context, int64_t begin, int64_t end) {
  const lookup_call *call = context;
  embq_fault_report report = {0};
  const embq_float_mode mode = embq_float_mode_enter();
  for (int64_t run_end; begin < end; begin = run_end) {
    const int32_t owner = find_owner(call, begin, &run_end);
    gather_run(call, owner, begin, embq_min(run_end, end), &report);
  }
  embq_float_mode_leave(mode);
  embq_hand_in(call->lookup, call->report, &report);
}

static embq_status run_unpooled(lookup_call *call) {
  const embq_lookup_job *job = call->job;
  for (int32_t index = 0; index < job->bag_count; index++)
    (void)embq_note_if_bad_bag(job, call->report, index);
  int32_t *owners = NULL;
  if (call->report->bad_bags > 0)
    EMBQ_TRY(embq_list_owning_bags(job, &owners));
  call->owners = owners;
  embq_parallel_for(job->id_count, EMBQ_CPU_GRAIN_ELEMENTS / call->lookup->spec->output_columns,
                    gather_rows, call);
  free(owners);
  return EMBQ_OK;
}

static void run_pooled(lookup_call *call) {
  const embq_lookup_job *job = call->job;
  const embq_lookup_spec *spec = call->lookup->spec;
  const int64_t bags = spec->feature_count * job->samples;
  if (bags == 0)
    return;
  const int64_t bag_elements =
      (1 + job->id_count / job->bag_count) * (spec->output_columns / spec->feature_count);
  embq_parallel_for(bags, EMBQ_CPU_GRAIN_ELEMENTS / bag_elements, pool_bags, call);
}

embq_status embq_cpu_lookup_run(void *state, const embq_lookup_job *job, embq_fault_report *seen,
                                void *stream) {
  (void)stream;
  embq_cpu_lookup *lookup = state;
  embq_fault_report report = {0};
  lookup_call call = {lookup, job, &report, NULL};
  if (lookup->spec->pooled)
    run_pooled(&call);
  else
    EMBQ_TRY(run_unpooled(&call));
  embq_keep_report(lookup, seen, &report);
  return EMBQ_OK;
}

embq_status embq_cpu_lookup_collect(void *state, embq_fault_report *report, void *stream) {
  (void)stream;
  embq_cpu_lookup *lookup = state;
  pthread_mutex_lock(&lookup->lock);
  *report = lookup->uncollected;
  lookup->uncollected = (embq_fault_report){0};
  pthread_mutex_unlock(&lookup->lock);
  return EMBQ_OK;
}

embq_status embq_cpu_lookup_create(const embq_lookup_spec *spec, void **state) {
  const embq_cpu_kernels *kernels;
  EMBQ_TRY(embq_cpu_select_kernels(&kernels));
  embq_cpu_lookup *lookup;
  EMBQ_TRY_ALLOC(lookup, embq_alloc_array(1, sizeof *lookup));
  lookup->spec = spec;
  lookup->kernels = kernels;
  pthread_mutex_init(&lookup->lock, NULL);
  *state = lookup;
  return EMBQ_OK;
}

void embq_cpu_lookup_free(void *state) {
  embq_cpu_lookup *lookup = state;
  pthread_mutex_destroy(&lookup->lock);
  free(lookup);
}

/* The CPU's lookups: dealing bags to threads, and describing the faults that kernels meet. */
#include "host/base/error.h"
#include "host/base/float_mode.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/cpu/faults.h"
#include "host/cpu/lookahead.h"
#include "host/cpu/operations.h"
#include "host/cpu/row_shards.h"
#include "host/threads/thread_pool.h"

#include <stdlib.h>

typedef struct lookup_call {
  embq_cpu_lookup *lookup;
  const embq_lookup_job *job;
  embq_fault_report *report;
  const int32_t *owners; /* with no pooling and bad bags: the bag of each id, or -1 */
  atomic_bool lacked_memory;
} lookup_call;

static void audit_run(const lookup_call *call, const embq_bag_run *run, embq_fault_report *report) {
  const embq_lookup_job *job = call->job;
  const int32_t feature = run->feature->index;
  for (int32_t done = 0; done < run->count; done++) {
    const int32_t sample = run->first_sample + done;
    const embq_bag bag = embq_bag_at(job, run->first_bag + done);
    if (!embq_bag_is_valid(job, bag)) {
      embq_note_bad_bag(report, embq_bag_fault(job, feature, sample, bag));
      continue;
    }
    for (int32_t position = (int32_t)bag.begin; position < bag.end; position++) {
      const int64_t id = embq_index_at(job->ids, job->wide_ids, position);
      if (embq_cpu_classify(run->feature, id) == EMBQ_ID_BAD)
        embq_note_bad_id(call->lookup, report, embq_id_fault(feature, sample, position, id));
    }
  }
}

static const embq_feature_place *place_of(const embq_lookup_job *job,
                                          const embq_feature_spec *feature) {
  return job->places ? &job->places[feature->index] : &feature->place;
}

static int64_t bags_of(const embq_lookup_job *job, const embq_feature_spec *feature) {
  return embq_min(job->samples, place_of(job, feature)->most_bags);
}

/* Returns false only if it met no fault. */
static bool pool_listed(lookup_call *call, const embq_bag_run *run) {
  if (!run->feature->shards)
    return call->lookup->kernels->pool(run);
  bool met_fault = false;
  if (!embq_pool_row_shards(call->lookup->kernels, run, &met_fault))
    call->lacked_memory = true;
  return met_fault;
}

/* The kernels read offsets from memory, so implied ones are written out a few at a time. */
static bool pool_with_implied_offsets(lookup_call *call, const embq_bag_run *run) {
  enum { MOST_BAGS = 1024 };
  int64_t offsets[MOST_BAGS + 1];
  embq_lookup_job listed = *run->job;
  listed.offsets = offsets;
  listed.listed_ends = MOST_BAGS;
  listed.wide_offsets = true;
  bool met_fault = false;
  for (int64_t done = 0; done < run->count; done += MOST_BAGS) {
    const int32_t count = (int32_t)embq_min(MOST_BAGS, run->count - done);
    for (int32_t index = 0; index <= count; index++)
      offsets[index] = embq_offset_at(run->job, run->first_bag + done + index);
    met_fault |= pool_listed(
        call, &(embq_bag_run){&listed, run->feature, 0, run->first_sample + (int32_t)done, count});
  }
  return met_fault;
}

static void pool_run(lookup_call *call, const embq_feature_spec *feature, int32_t first_sample,
                     int32_t count, embq_fault_report *report) {
  const embq_feature_place *place = place_of(call->job, feature);
  embq_lookup_job job = *call->job;
  job.weights = job.weights ? job.weights + feature->weights_offset : NULL;
  job.output_dtype = feature->output_dtype ? feature->output_dtype : job.output_dtype;
  const int64_t element_bytes = embq_float_bytes(job.output_dtype);
  job.output += place->first_column * element_bytes;
  job.output_stride_bytes += place->row_step * element_bytes;
  const embq_bag_run run = {&job, feature, place->first_bag * job.feature_stride + first_sample,
                            first_sample, count};
  const bool is_listed = (int64_t)run.first_bag + count <= job.listed_ends;
  if (is_listed ? pool_listed(call, &run) : pool_with_implied_offsets(call, &run))
    audit_run(call, &run, report);
}

/* Bags are counted feature by feature. There are few ranges, so each can walk the features. */
static void pool_bags(void *context, int64_t begin, int64_t end) {
  lookup_call *call = context;
  embq_fault_report report = {0};
  const embq_float_mode mode = embq_float_mode_enter();
  const embq_feature_spec *feature = call->lookup->spec->features;
  for (int64_t start = 0, bags; start < end; start += bags, feature++) {
    bags = bags_of(call->job, feature);
    const int64_t first = embq_max(begin - start, 0);
    const int64_t count = embq_min(end - start, bags) - first;
    if (count > 0)
      pool_run(call, feature, (int32_t)first, (int32_t)count, &report);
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
    if (position + ahead < end && !feature->shards)
      embq_prefetch_row(table, embq_index_at(job->ids, job->wide_ids, position + ahead));
    const int64_t id = embq_index_at(job->ids, job->wide_ids, position);
    const embq_id_kind kind = embq_cpu_classify(feature, id);
    if (kind == EMBQ_ID_ROW)
      call->lookup->kernels->decode_row(&table->shape, embq_find_row(feature, id),
                                        job->output_dtype, output);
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
    return call->owners[position] < 0 ? -1 : embq_feature_of_bag(job, call->owners[position]);
  }
  const int32_t owner = embq_feature_of_position(job, position);
  const int64_t border = embq_offset_at(job, embq_first_bag_of(job, owner + 1));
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
    if (!embq_bag_is_valid(job, embq_bag_at(job, index)))
      embq_note_bad_bag(call->report, embq_bag_fault_at(job, index));
  int32_t *owners = NULL;
  if (call->report->bad_bags > 0)
    EMBQ_TRY(embq_list_owning_bags(job, &owners));
  call->owners = owners;
  const embq_status status =
      embq_parallel_for(job->id_count, EMBQ_CPU_GRAIN_ELEMENTS / call->lookup->spec->output_columns,
                        gather_rows, call);
  free(owners);
  return status;
}

static embq_status run_pooled(lookup_call *call) {
  const embq_lookup_job *job = call->job;
  const embq_lookup_spec *spec = call->lookup->spec;
  int64_t bags = 0;
  for (int64_t index = 0; index < spec->feature_count; index++)
    bags += bags_of(job, &spec->features[index]);
  if (bags == 0)
    return EMBQ_OK;
  const int64_t bag_elements =
      (1 + job->id_count / job->bag_count) * (spec->output_columns / spec->feature_count);
  EMBQ_TRY(embq_parallel_for(bags, EMBQ_CPU_GRAIN_ELEMENTS / bag_elements, pool_bags, call));
  return call->lacked_memory ? EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu") : EMBQ_OK;
}

embq_status embq_cpu_lookup_run(void *state, const embq_lookup_job *job, embq_fault_report *seen,
                                void *stream) {
  (void)stream;
  embq_cpu_lookup *lookup = state;
  embq_fault_report report = {0};
  lookup_call call = {lookup, job, .report = &report};
  EMBQ_TRY(lookup->spec->pooled ? run_pooled(&call) : run_unpooled(&call));
  embq_keep_report(lookup, seen, &report);
  return EMBQ_OK;
}

embq_status embq_cpu_lookup_collect(void *state, embq_fault_report *report, void *stream) {
  (void)stream;
  embq_cpu_lookup *lookup = state;
  embq_lock_briefly(&lookup->lock, EMBQ_TO_WRITE);
  *report = lookup->uncollected;
  lookup->uncollected = (embq_fault_report){0};
  embq_lock_release(&lookup->lock);
  return EMBQ_OK;
}

embq_status embq_cpu_lookup_create(const embq_lookup_spec *spec, void **state) {
  const embq_cpu_kernels *kernels;
  EMBQ_TRY(embq_cpu_select_kernels(&kernels));
  embq_cpu_lookup *lookup;
  EMBQ_TRY_ALLOC(lookup, embq_alloc_array(1, sizeof *lookup));
  lookup->spec = spec;
  lookup->kernels = kernels;
  *state = lookup;
  return EMBQ_OK;
}

void embq_cpu_lookup_free(void *state) {
  free(state);
}

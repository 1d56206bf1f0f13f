/* The CPU's lookups: dealing bags to threads, and describing the faults that kernels meet. */
#include "host/base/error.h"
#include "host/base/float_mode.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/cpu/bag_queue.h"
#include "host/cpu/faults.h"
#include "host/cpu/operations.h"
#include "host/threads/thread_pool.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct lookup_call {
  embq_cpu_lookup *lookup;
  const embq_lookup_job *job;
  embq_fault_report *report;
  const int32_t *owners; /* with no pooling and bad bags: the bag of each id, or -1 */
  bool is_far;
  bool streams;
} lookup_call;

static void audit_run(const lookup_call *call, const embq_bag_run *run, int32_t first_sample,
                      embq_fault_report *report) {
  const embq_lookup_job *job = call->job;
  const int32_t feature = run->feature->index;
  for (int32_t done = 0; done < run->count; done++) {
    const int32_t sample = first_sample + done;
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

static int32_t first_bag_of(const embq_lookup_job *job, const embq_feature_spec *feature) {
  return place_of(job, feature)->first_bag * job->feature_stride;
}

/* A unit for each bag and each id. One feature may have half of a model's ids. */
static int64_t work_of(const embq_lookup_job *job, const embq_feature_spec *feature) {
  const int64_t bags = bags_of(job, feature);
  if (bags == 0)
    return 0;
  const int64_t first = first_bag_of(job, feature);
  const embq_bag all = {embq_offset_at(job, first), embq_offset_at(job, first + bags)};
  return bags + (embq_bag_is_valid(job, all) ? all.end - all.begin : 0);
}

static embq_dtype output_dtype_of(const embq_lookup_job *job, const embq_feature_spec *feature) {
  return feature->output_dtype ? feature->output_dtype : job->output_dtype;
}

static embq_bag_run run_of(const lookup_call *call, const embq_feature_spec *feature,
                           int32_t first_sample, int32_t count) {
  const embq_lookup_job *job = call->job;
  const embq_feature_place *place = place_of(job, feature);
  const embq_dtype dtype = output_dtype_of(job, feature);
  const int64_t element_bytes = embq_float_bytes(dtype);
  const int64_t stride_bytes = job->output_stride_bytes + place->row_step * element_bytes;
  uint8_t *first_row =
      job->output + place->first_column * element_bytes + first_sample * stride_bytes;
  return (embq_bag_run){feature, first_bag_of(job, feature) + first_sample, count,
                        (embq_pooled_output){first_row, stride_bytes, dtype, call->streams}};
}

/* Work is counted feature by feature, so a range is tiles of some features' samples. There are few
 * ranges, so each can walk the features. */
static void pool_bags(void *context, int64_t begin, int64_t end) {
  const lookup_call *call = context;
  const embq_lookup_spec *spec = call->lookup->spec;
  embq_fault_report report = {0};
  const embq_float_mode mode = embq_float_mode_enter();
  embq_bag_queue queue;
  embq_start_queue(&queue, call->lookup->kernels, call->job, call->is_far);
  for (int64_t index = 0, start = 0, work; index < spec->feature_count && start < end;
       index++, start += work) {
    const embq_feature_spec *feature = &spec->features[index];
    work = work_of(call->job, feature);
    if (work == 0 || start + work <= begin)
      continue;
    const int64_t bags = bags_of(call->job, feature);
    const int32_t first = (int32_t)(begin <= start ? 0 : (begin - start) * bags / work);
    const int32_t limit = (int32_t)(end >= start + work ? bags : (end - start) * bags / work);
    const embq_bag_run run = run_of(call, feature, first, limit - first);
    if (embq_queue_bags(&queue, &run))
      audit_run(call, &run, first, &report);
  }
  embq_finish_queue(&queue);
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
  enum { STREAMED_BYTES = 16 << 20 };
  const embq_lookup_job *job = call->job;
  const embq_lookup_spec *spec = call->lookup->spec;
  int64_t work = 0;
  int64_t table_bytes = 0;
  int64_t output_bytes = 0;
  for (int64_t index = 0; index < spec->feature_count; index++) {
    const embq_feature_spec *feature = &spec->features[index];
    const embq_row_shape *shape = &feature->table.shape;
    work += work_of(job, feature);
    table_bytes += embq_min(feature->table.rows, EMBQ_NEAR_BYTES) * shape->row_bytes;
    output_bytes +=
        bags_of(job, feature) * shape->dim * embq_float_bytes(output_dtype_of(job, feature));
  }
  if (work == 0)
    return EMBQ_OK;
  call->is_far = table_bytes > EMBQ_NEAR_BYTES;
  call->streams = output_bytes >= STREAMED_BYTES;
  const int64_t mean_dim = spec->output_columns / spec->feature_count;
  return embq_parallel_for(work, EMBQ_CPU_GRAIN_ELEMENTS / mean_dim, pool_bags, call);
}

/* A fault reads one page, and waits for it. Asked like this, the system reads them all at once. */
static void ask_for_pages(const embq_lookup_job *job, const embq_feature_spec *feature,
                          embq_bag ids) {
  enum { REMEMBERED_PAGES = 512 };
  const uintptr_t page_bytes = (uintptr_t)getpagesize();
  uintptr_t asked[REMEMBERED_PAGES] = {0};
  for (int64_t position = ids.begin; position < ids.end; position++) {
    const int64_t id = embq_index_at(job->ids, job->wide_ids, position);
    if (embq_cpu_classify(feature, id) != EMBQ_ID_ROW)
      continue;
    const uint8_t *row = embq_find_row(feature, id);
    const uintptr_t lead = (uintptr_t)row % page_bytes;
    const size_t bytes = lead + (size_t)feature->table.shape.row_bytes;
    const uintptr_t first = (uintptr_t)row / page_bytes;
    if (asked[first % REMEMBERED_PAGES] != first || bytes > page_bytes)
      (void)madvise((void *)(row - lead), bytes, MADV_WILLNEED);
    asked[first % REMEMBERED_PAGES] = first;
  }
}

static void prefetch_pages(const embq_lookup_spec *spec, const embq_lookup_job *job) {
  for (const embq_feature_spec *feature = spec->features;
       feature < spec->features + spec->feature_count; feature++) {
    const int64_t bags = bags_of(job, feature);
    if (bags == 0 || (feature->table.memory_kind != EMBQ_MEMORY_MAPPED && !feature->shards))
      continue;
    const int64_t first = first_bag_of(job, feature);
    const embq_bag ids = {embq_offset_at(job, first), embq_offset_at(job, first + bags)};
    if (embq_bag_is_valid(job, ids))
      ask_for_pages(job, feature, ids);
  }
}

embq_status embq_cpu_lookup_run(void *state, const embq_lookup_job *job, embq_fault_report *seen,
                                void *stream) {
  (void)stream;
  embq_cpu_lookup *lookup = state;
  embq_fault_report report = {0};
  lookup_call call = {lookup, job, .report = &report};
  if (lookup->spec->prefetches_pages)
    prefetch_pages(lookup->spec, job);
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

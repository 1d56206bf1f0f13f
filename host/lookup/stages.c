#include "host/lookup/stages.h"

#include "host/lookup/planes.h"
#include "host/table/change.h"

#include <inttypes.h>

void embq_prefix_feature(const embq_lookup *lookup, int32_t feature) {
  const char *name = lookup->features[feature].table->name;
  if (*name)
    embq_prefix_error("feature %d, table '%s'", feature, name);
  else
    embq_prefix_error("feature %d", feature);
}

void embq_add_stage(embq_lookup *lookup, const embq_stage_kind *kind, void *state) {
  embq_stage *end = lookup->stages;
  while (end->kind)
    end++;
  *end = (embq_stage){kind, state};
}

embq_status embq_create_backend_state(embq_lookup *lookup, const embq_lookup_spec *spec,
                                      const embq_scope *scope) {
  const embq_lookup_ops *ops = scope->backend->lookup;
  EMBQ_TRY(ops->create(spec, &lookup->state));
  lookup->rules.workspace_bytes = ops->workspace_size(lookup->state, false);
  lookup->rules.uneven_workspace_bytes = ops->workspace_size(lookup->state, true);
  return EMBQ_OK;
}

/* A change to the tables follows the work that it knows of, so that is noted under their locks. */
embq_status embq_run_locked(const embq_lookup *lookup, embq_scope *scope,
                            const embq_checked_batch *batch, embq_fault_report *seen) {
  embq_status status = embq_lock_set_begin_lookup(&lookup->locks);
  if (status != EMBQ_OK)
    return lookup->communicator ? embq_break_if_failed(lookup->communicator, status) : status;
  if (scope->is_capturing)
    scope->backend->queue->note_capture();
  else if (scope->backend->is_asynchronous)
    status = embq_follow_stores(&lookup->locks, scope);
  if (status == EMBQ_OK)
    status = embq_run_stages(lookup->stages, &(embq_run){lookup, scope, batch, seen}, &batch->job);
  else if (lookup->communicator)
    status = embq_break_if_failed(lookup->communicator, status);
  status = embq_note_work(scope, status);
  embq_lock_set_end_lookup(&lookup->locks);
  return status;
}

static bool has_values(const embq_table *table) {
  if (table->kind == EMBQ_TABLE_DENSE)
    return table->has_values;
  for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++)
    if (part->place.rows > 0 && !part->dense->has_values)
      return false;
  return true;
}

static embq_status check_values(const embq_stage *stage, const embq_run *run,
                                const embq_lookup_job *job) {
  const embq_feature *features = run->lookup->features;
  for (int64_t index = 0; index < run->lookup->spec.feature_count; index++)
    if (!has_values(features[index].table))
      return EMBQ_FAIL_ARGUMENT("feature %" PRId64 ", table '%s': it has no values yet; load or "
                                "copy some into it",
                                index, features[index].table->name);
  return embq_run_stages(stage + 1, run, job);
}

const embq_stage_kind embq_values_stage = {.run = check_values};

/* `planes` has each feature's, or is NULL if there is only one. */
static embq_status place_features(const embq_run *run, const embq_lookup_job *job,
                                  const uint16_t *planes) {
  const embq_lookup_spec *spec = &run->lookup->spec;
  const embq_checked_batch *batch = run->batch;
  const bool is_flat = batch->sizes.data; /* each feature's results follow the last one's */
  embq_place_list list = {0};
  embq_feature_place next = {0};
  for (int64_t index = 0; index <= spec->feature_count; index++) {
    const bool is_end = index == spec->feature_count;
    const int32_t columns = is_end || !spec->pooled ? 0 : spec->features[index].table.shape.dim;
    if (batch->first_bags.data && !is_end)
      next.first_bag = (int32_t)embq_entry_at(&batch->first_bags, index) +
                       (planes ? planes[index] * (job->bag_count + 1) : 0);
    next.most_bags = is_end ? 0 : (int32_t)embq_bags_in(batch, index);
    next.row_step = is_flat ? columns : 0;
    list.items[list.count++] = next;
    next.first_bag += next.most_bags;
    next.first_column += is_flat ? next.most_bags * columns : columns;
    next.expanded_column += columns;
    if (is_end || list.count == EMBQ_LISTED_PLACES) {
      EMBQ_TRY(
          run->scope->backend->lookup->place(run->lookup->state, job, &list, run->scope->stream));
      list.first += list.count;
      list.count = 0;
    }
  }
  return EMBQ_OK;
}

/* Its list is too large for the stack frame of every lookup. */
static __attribute__((noinline)) embq_status place_in_planes(const embq_run *run,
                                                             const embq_lookup_job *job) {
  uint16_t planes[EMBQ_MAX_FEATURES];
  (void)embq_deal_planes(&run->batch->first_bags, &run->batch->sizes, job->samples, planes);
  return place_features(run, job, planes);
}

static embq_status run_placed(const embq_stage *stage, const embq_run *run,
                              const embq_lookup_job *job) {
  if (job->places)
    EMBQ_TRY(run->batch->resolution.planes > 1 ? place_in_planes(run, job)
                                               : place_features(run, job, NULL));
  return embq_run_stages(stage + 1, run, job);
}

const embq_stage_kind embq_placing_stage = {.run = run_placed};

static embq_status run_uneven(const embq_stage *stage, const embq_run *run,
                              const embq_lookup_job *job) {
  EMBQ_TRY(run_placed(stage, run, job));
  const embq_expand_job *expansion = &run->batch->expansion;
  return expansion->samples > 0 ? run->scope->backend->lookup->expand(run->lookup->state, expansion,
                                                                      run->seen, run->scope->stream)
                                : EMBQ_OK;
}

const embq_stage_kind embq_uneven_stage = {.run = run_uneven};

static embq_status pool(const embq_stage *stage, const embq_run *run, const embq_lookup_job *job) {
  (void)stage;
  return run->scope->backend->lookup->run(run->lookup->state, job, run->seen, run->scope->stream);
}

const embq_stage_kind embq_pool_stage = {.run = pool};

static embq_status pool_owned(const embq_stage *stage, const embq_run *run,
                              const embq_lookup_job *job) {
  embq_fault_report none = {0};
  if (!run->lookup->spec.pooled)
    EMBQ_TRY(run->scope->backend->exchange->trim(stage->state, job, run->scope->stream));
  return run->scope->backend->lookup->run(stage->state, job, &none, run->scope->stream);
}

static bool free_owned(const embq_stage *stage, const embq_scope *scope) {
  scope->backend->lookup->free(stage->state);
  return true;
}

const embq_stage_kind embq_owned_pool_stage = {.run = pool_owned, .free = free_owned};

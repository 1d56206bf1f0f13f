#include "host/lookup/resolve_stage.h"

#include "host/base/fingerprint.h"
#include "host/base/memory.h"
#include "host/comm/communicator.h"
#include "host/plan/plan.h"
#include "host/table/table_mapping.h"

#include <inttypes.h>
#include <stdlib.h>

static bool has_own_hot_rows(const embq_table *table, const embq_plan *plan) {
  if (table->part_count != 1 || !table->parts->dense->hot)
    return false;
  const int64_t index = plan ? embq_name_index_find(&plan->names, table->name) : -1;
  return index < 0 || plan->tables[index].placement == EMBQ_PLACE_REPLICATE;
}

embq_status embq_prepare_resolving(embq_lookup *lookup, const embq_plan *plan) {
  embq_lookup_spec *spec = &lookup->spec;
  for (int64_t index = 0; index < spec->feature_count; index++)
    lookup->rules.resolves |=
        lookup->features[index].table->map || has_own_hot_rows(lookup->features[index].table, plan);
  if (!lookup->rules.resolves)
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(lookup->resolved, embq_alloc_array(spec->feature_count, sizeof *lookup->resolved));
  for (int64_t index = 0; index < spec->feature_count; index++) {
    embq_table *table = lookup->features[index].table;
    embq_feature_spec *feature = &spec->features[index];
    lookup->resolved[index] = (embq_resolved_feature){
        NULL, table->storage.rows, feature->padding_id, .has_padding_id = feature->has_padding_id};
    feature->has_padding_id = true;
    feature->padding_id = EMBQ_NO_ROW;
    if (!table->map)
      continue;
    EMBQ_TRY_AS(
        embq_table_place_mapping(table, lookup->rules.device, &lookup->resolved[index].image),
        "feature %" PRId64 ": table '%s'", index, table->name);
    EMBQ_TRY(embq_lock_set_add(&lookup->locks, embq_mapping_guard(table), EMBQ_TO_READ));
  }
  return EMBQ_OK;
}

embq_status embq_mix_mappings(const embq_lookup *lookup, uint64_t *fingerprint) {
  for (int64_t index = 0; index < lookup->spec.feature_count; index++) {
    uint64_t own;
    EMBQ_TRY(embq_table_fingerprint_mapping(lookup->features[index].table, &own));
    if (own)
      embq_mix(fingerprint, (int64_t)(own + (uint64_t)index));
  }
  return EMBQ_OK;
}

static embq_status resolve(const embq_stage *stage, const embq_run *run,
                           const embq_lookup_job *batch) {
  if (batch->feature_count == 0) /* a refused batch, for which other ranks wait */
    return embq_run_stages(stage + 1, run, batch);
  embq_resolve_job job = run->batch->resolution;
  job.features = stage->state;
  const embq_status status = run->scope->backend->lookup->resolve(run->lookup->state, &job, batch,
                                                                  run->seen, run->scope->stream);
  embq_communicator *communicator = run->lookup->communicator;
  EMBQ_TRY(communicator ? embq_break_if_failed(communicator, status) : status);
  embq_lookup_job resolved = *batch;
  resolved.ids = job.rows;
  resolved.wide_ids = true;
  resolved.weights = job.weights ? job.weights : batch->weights;
  if (job.offsets) {
    resolved.offsets = job.offsets;
    resolved.wide_offsets = false;
    resolved.id_count = job.planes * batch->id_count;
    resolved.listed_ends = resolved.bag_count = job.planes * batch->bag_count + job.planes - 1;
  }
  return embq_run_stages(stage + 1, run, &resolved);
}

static bool free_features(const embq_stage *stage, const embq_scope *scope) {
  scope->backend->device->free(stage->state);
  return true;
}

static const embq_stage_kind resolve_stage = {.run = resolve, .free = free_features};

void embq_add_resolve_stage(embq_lookup *lookup) {
  if (lookup->rules.resolves)
    embq_add_stage(lookup, &resolve_stage, NULL);
}

void embq_borrow_resolve_stage(embq_lookup *borrower, const embq_lookup *lookup) {
  for (const embq_stage *stage = lookup->stages; stage->kind; stage++)
    if (stage->kind == &resolve_stage)
      embq_add_stage(borrower, stage->kind, stage->state);
}

embq_status embq_finish_resolve_stage(embq_lookup *lookup, const embq_lookup_spec *direct,
                                      const embq_scope *scope) {
  if (!lookup->rules.resolves)
    return EMBQ_OK;
  for (const embq_feature_spec *feature = direct->features;
       feature && feature < direct->features + direct->feature_count; feature++)
    if (feature->table.hot)
      lookup->resolved[feature->index].hot = *feature->table.hot;
  embq_stage *stage = lookup->stages;
  while (stage->kind != &resolve_stage)
    stage++;
  const int64_t bytes = lookup->spec.feature_count * (int64_t)sizeof *lookup->resolved;
  EMBQ_TRY(scope->backend->device->alloc(bytes, &stage->state));
  EMBQ_TRY(embq_upload(scope, lookup->resolved, bytes, stage->state));
  return scope->backend->lookup->prepare_to_resolve();
}

/* Prepared lookups: checking features, running batches and reporting faults. */
#include "host/lookup/lookup.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/comm/communicator.h"
#include "host/lookup/sharded_lookup.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Keeps a GPU's grid, and the count of output columns, within 32 bits. */
enum { MAX_FEATURES = 32767 };

static embq_status check_table(const embq_table *table) {
  if (table->kind != EMBQ_TABLE_DENSE)
    return EMBQ_FAIL_ARGUMENT(
        "it is %s, and a lookup with no communicator takes a dense table; embq_table_to makes one",
        table->kind == EMBQ_TABLE_VIEW ? "a view" : "sharded");
  if (embq_is_meta(table->device))
    return EMBQ_FAIL_ARGUMENT("it is on meta, which holds no values to look up");
  return embq_check_has_size(table);
}

/* A sharded lookup holds its tables to the plan instead. */
static embq_status check_feature(const embq_lookup *lookup, const embq_feature *feature,
                                 bool is_sharded) {
  if (!feature->table)
    return EMBQ_FAIL_ARGUMENT("its table is NULL");
  if (!is_sharded)
    EMBQ_TRY(embq_in_operation(check_table(feature->table), "table", feature->table->name));
  if ((unsigned)feature->pooling > EMBQ_POOLING_NONE)
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_pooling", (int)feature->pooling);
  if (!(feature->ids_per_bag >= 0 && feature->ids_per_bag <= EMBQ_MAX_BATCH_LENGTH))
    return EMBQ_FAIL_ARGUMENT("ids_per_bag is %g", feature->ids_per_bag);
  if (feature->padding_id != 0 && !feature->has_padding_id)
    return EMBQ_FAIL_ARGUMENT("padding_id is set, but has_padding_id is not");
  if (lookup->spec.feature_count == 0)
    return EMBQ_OK;
  if (!is_sharded && !embq_same_device(feature->table->device, lookup->rules.device))
    return EMBQ_FAIL_ARGUMENT("its table is on %s, but that of feature 0 is on %s",
                              embq_device_to_name(feature->table->device).text,
                              embq_device_to_name(lookup->rules.device).text);
  if ((feature->pooling != EMBQ_POOLING_NONE) != lookup->spec.pooled)
    return EMBQ_FAIL_ARGUMENT("features with and without pooling cannot share a lookup");
  if (!lookup->spec.pooled && feature->table->storage.shape.dim != lookup->spec.output_columns)
    return EMBQ_FAIL_ARGUMENT("its dim is %d, but with no pooling all must have dim %" PRId64,
                              feature->table->storage.shape.dim, lookup->spec.output_columns);
  return EMBQ_OK;
}

static embq_status add_feature(embq_lookup *lookup, const void *theirs, size_t stride,
                               bool is_sharded) {
  embq_feature feature;
  EMBQ_TRY(embq_struct_read(&feature, sizeof feature, theirs, "embq_feature"));
  if (feature.struct_size != stride)
    return EMBQ_FAIL_ARGUMENT("its struct_size is %zu, but that of feature 0 is %zu",
                              feature.struct_size, stride);
  EMBQ_TRY(check_feature(lookup, &feature, is_sharded));
  embq_lookup_spec *plan = &lookup->spec;
  const int64_t index = plan->feature_count++;
  plan->pooled = feature.pooling != EMBQ_POOLING_NONE;
  plan->features[index] =
      (embq_feature_spec){.table = feature.table->storage,
                          .pooling = feature.pooling,
                          .has_padding_id = feature.has_padding_id,
                          .padding_id = feature.padding_id,
                          .ids_per_bag = feature.ids_per_bag,
                          .first_column = plan->pooled ? plan->output_columns : 0,
                          .index = (int32_t)index};
  plan->output_columns = plan->features[index].first_column + feature.table->storage.shape.dim;
  lookup->features[index] = feature;
  (void)embq_table_retain(feature.table);
  if (lookup->rules.weightless_feature < 0 &&
      (feature.pooling == EMBQ_POOLING_MAX || !plan->pooled))
    lookup->rules.weightless_feature = index;
  if (is_sharded)
    return EMBQ_OK;
  lookup->rules.device = feature.table->device;
  return embq_lock_set_add(&lookup->locks, feature.table, EMBQ_TO_READ);
}

static embq_status add_features(embq_lookup *lookup, const embq_feature *features, int64_t count,
                                const embq_lookup_options *options) {
  EMBQ_TRY_FLAGS(options->flags, EMBQ_LOOKUP_TOLERATE_BAD_IDS | EMBQ_LOOKUP_WEIGHTED);
  if (count < 1 || count > MAX_FEATURES)
    return EMBQ_FAIL_ARGUMENT("a lookup has 1 to %d features, not %" PRId64, MAX_FEATURES, count);
  EMBQ_REQUIRE(features);
  lookup->spec.tolerate_bad_ids = options->flags & EMBQ_LOOKUP_TOLERATE_BAD_IDS;
  lookup->rules = (embq_batch_rules){.spec = &lookup->spec, .weightless_feature = -1};
  if (options->communicator)
    lookup->rules.device = options->communicator->transport.device;
  EMBQ_TRY_ALLOC(lookup->spec.features, embq_alloc_array(count, sizeof(embq_feature_spec)));
  EMBQ_TRY_ALLOC(lookup->features, embq_alloc_array(count, sizeof *lookup->features));
  /* The caller's embq_feature may be older or newer than ours. */
  const size_t stride = features->struct_size;
  for (int64_t index = 0; index < count; index++)
    EMBQ_TRY_AS(add_feature(lookup, (const char *)features + (size_t)index * stride, stride,
                            options->communicator),
                "feature %" PRId64, index);
  return EMBQ_OK;
}

static embq_status prepare(embq_lookup **made, const embq_feature *features, int64_t count,
                           const embq_lookup_options *options) {
  embq_lookup_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  embq_lookup *lookup = *made = embq_alloc_array(1, sizeof *lookup);
  const embq_status status =
      lookup ? add_features(lookup, features, count, &ours) : EMBQ_ERROR_MEMORY;
  if (ours.communicator)
    return embq_sharded_create(lookup, &ours, status);
  if (ours.plan)
    return EMBQ_FAIL_ARGUMENT("options.plan is set, but options.communicator is not");
  EMBQ_TRY(status);
  embq_lock_set_sort(&lookup->locks);
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, lookup->rules.device, EMBQ_OWN_STREAM));
  lookup->rules.workspace_bytes = scope.backend->lookup->workspace_size(&lookup->spec);
  return embq_leave(&scope, scope.backend->lookup->create(&lookup->spec, &lookup->state));
}

embq_status embq_lookup_create(embq_lookup **lookup, const embq_feature *features, int64_t count,
                               const embq_lookup_options *options) {
  EMBQ_REQUIRE(lookup);
  *lookup = NULL;
  const embq_status status = prepare(lookup, features, count, options);
  if (status != EMBQ_OK) {
    embq_lookup_free(*lookup);
    *lookup = NULL;
  }
  return embq_in_operation(status, "create lookup", NULL);
}

void embq_lookup_free(embq_lookup *lookup) {
  if (!lookup)
    return;
  embq_scope scope;
  if ((lookup->state || lookup->sharded) &&
      embq_enter(&scope, lookup->rules.device, EMBQ_OWN_STREAM) == EMBQ_OK) {
    const bool is_stuck = lookup->sharded && !embq_sharded_free(lookup, &scope);
    if (lookup->state && !is_stuck)
      scope.backend->lookup->free(lookup->state);
    (void)embq_leave(&scope, EMBQ_OK);
    if (is_stuck)
      return;
  }
  for (int64_t index = 0; index < lookup->spec.feature_count; index++)
    embq_table_free(lookup->features[index].table);
  embq_lock_set_free(&lookup->locks);
  free(lookup->features);
  free(lookup->spec.features);
  free(lookup);
}

embq_status embq_lookup_workspace_size(const embq_lookup *lookup, int64_t samples, int64_t ids,
                                       size_t *bytes) {
  EMBQ_REQUIRE(lookup);
  EMBQ_REQUIRE(bytes);
  EMBQ_TRY_AS(embq_check_batch_size(&lookup->spec, samples, ids), "workspace size");
  *bytes = (size_t)lookup->rules.workspace_bytes;
  return EMBQ_OK;
}

static embq_status report_fault(const embq_lookup *lookup, const embq_fault_report *report) {
  const embq_fault *fault = &report->example;
  if (fault->kind == EMBQ_FAULT_NONE)
    return EMBQ_OK;
  char totals[96] = "";
  if (report->bad_ids + report->bad_bags > 1)
    (void)snprintf(totals, sizeof totals, " (in all: %" PRId64 " bad ids, %" PRId64 " bad bags)",
                   report->bad_ids, report->bad_bags);
  const embq_table *table = lookup->features[fault->feature].table;
  if (fault->kind == EMBQ_FAULT_ID)
    embq_set_error("id %" PRId64 " at indices[%d] is outside the table's %" PRId64 " rows%s",
                   fault->id, fault->position, table->storage.rows, totals);
  else if (fault->kind == EMBQ_FAULT_CAPACITY)
    embq_set_error("bag %d does not fit the capacity of %" PRId64
                   " ids a batch, and gave zeros; raise "
                   "id_capacity or the plan's ids_per_bag",
                   fault->sample, fault->id_count);
  else if (fault->kind == EMBQ_FAULT_WIRE)
    embq_set_error("a result overflowed the wire's format, or is not finite; use a wider wire");
  else
    embq_set_error("bag %d has offsets %" PRId64 " and %" PRId64
                   ", which must not decrease or leave the %" PRId64 " ids%s",
                   fault->sample, fault->begin, fault->end, fault->id_count, totals);
  if (*table->name)
    embq_prefix_error("feature %d, table '%s'", fault->feature, table->name);
  else
    embq_prefix_error("feature %d", fault->feature);
  return fault->kind == EMBQ_FAULT_WIRE ? EMBQ_ERROR_VALUE : EMBQ_ERROR_INDEX;
}

static embq_status run_locked(const embq_scope *scope, const embq_lookup *lookup,
                              const embq_lookup_job *job, embq_fault_report *seen) {
  if (lookup->sharded)
    return embq_sharded_run(lookup, scope, job, seen);
  for (int64_t index = 0; index < lookup->spec.feature_count; index++)
    if (!lookup->features[index].table->has_values)
      return EMBQ_FAIL_ARGUMENT("feature %" PRId64 ", table '%s': it has no values yet; load or "
                                "copy some into it",
                                index, lookup->features[index].table->name);
  return scope->backend->lookup->run(lookup->state, job, seen, scope->stream);
}

static embq_status run(const embq_lookup *lookup, const embq_lookup_job *job, void *stream) {
  embq_scope scope;
  EMBQ_TRY_AS(embq_enter_to_queue(&scope, lookup->rules.device, stream), "lookup");
  embq_fault_report seen = {0};
  embq_lock_set_begin_lookup(&lookup->locks);
  const embq_status status = run_locked(&scope, lookup, job, &seen);
  embq_lock_set_end_lookup(&lookup->locks);
  EMBQ_TRY_AS(embq_leave(&scope, status), "lookup");
  return embq_in_operation(report_fault(lookup, &seen),
                           scope.backend->is_asynchronous ? "an earlier lookup" : "lookup", NULL);
}

embq_status embq_lookup_run(embq_lookup *lookup, const embq_batch *batch, void *stream) {
  EMBQ_REQUIRE(lookup);
  embq_lookup_job job;
  embq_status status = embq_check_batch(&lookup->rules, batch, &job);
  if (status == EMBQ_OK && lookup->sharded)
    status = embq_sharded_check_batch(lookup, &job);
  if (status == EMBQ_OK)
    return run(lookup, &job, stream);
  const embq_saved_error refusal = embq_save_error();
  /* The other ranks would wait for this one, so it takes part with no bags. */
  if (lookup->sharded && run(lookup, &(embq_lookup_job){0}, stream) == EMBQ_ERROR_PEER)
    return EMBQ_ERROR_PEER;
  embq_restore_error(&refusal);
  return embq_in_operation(status, "lookup", NULL);
}

static embq_status collect(const embq_scope *scope, const embq_lookup *lookup,
                           embq_fault_report *report) {
  if (lookup->sharded)
    EMBQ_TRY(embq_sharded_wait(lookup, scope));
  return scope->backend->lookup->collect(lookup->state, report, scope->stream);
}

embq_status embq_lookup_check(embq_lookup *lookup, embq_faults *faults, void *stream) {
  EMBQ_REQUIRE(lookup);
  embq_faults ours = {.feature = -1, .sample = -1};
  if (faults) /* a wrong struct must fail before the faults are cleared */
    EMBQ_TRY_AS(embq_struct_write(faults, &ours, sizeof ours, "faults"), "check lookup");
  embq_scope scope;
  EMBQ_TRY_AS(embq_enter(&scope, lookup->rules.device, stream), "check lookup");
  embq_fault_report report = {0};
  EMBQ_TRY_AS(embq_leave(&scope, collect(&scope, lookup, &report)), "check lookup");
  ours.bad_ids = report.bad_ids;
  ours.bad_bags = report.bad_bags;
  ours.dropped_bags = report.dropped_bags;
  ours.wire_overflows = report.wire_overflows;
  if (report.example.kind != EMBQ_FAULT_NONE) {
    ours.feature = report.example.feature;
    ours.sample = report.example.sample;
    ours.id = report.example.id;
  }
  if (faults)
    EMBQ_TRY(embq_struct_write(faults, &ours, sizeof ours, "faults"));
  if (!scope.backend->is_asynchronous)
    return EMBQ_OK;
  return embq_in_operation(report_fault(lookup, &report), "lookup", NULL);
}

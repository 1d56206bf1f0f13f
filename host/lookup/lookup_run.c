#include "host/lookup/lookup_run.h"

#include "host/base/sized_struct.h"
#include "host/base/wording.h"
#include "host/comm/communicator.h"

#include <inttypes.h>
#include <stdio.h>

embq_status embq_lookup_workspace_size(const embq_lookup *lookup, int64_t samples, int64_t ids,
                                       size_t *bytes) {
  EMBQ_REQUIRE(lookup);
  EMBQ_REQUIRE(bytes);
  EMBQ_TRY_AS(embq_check_batch_size(&lookup->spec, samples, ids), "workspace size");
  *bytes = (size_t)embq_even_workspace(&lookup->rules, samples, ids);
  return EMBQ_OK;
}

embq_status embq_lookup_batch_workspace_size(const embq_lookup *lookup, const embq_batch *batch,
                                             size_t *bytes) {
  EMBQ_REQUIRE(lookup);
  EMBQ_REQUIRE(bytes);
  int64_t needed;
  EMBQ_TRY_AS(embq_measure_workspace(&lookup->rules, batch, &needed), "workspace size");
  *bytes = (size_t)needed;
  return EMBQ_OK;
}

static const char *activity_of(const embq_lookup *lookup) {
  return lookup->is_step ? "step" : "lookup";
}

static embq_status report_fault(const embq_lookup *lookup, const embq_fault_report *report) {
  const embq_fault *fault = &report->example;
  if (fault->kind == EMBQ_FAULT_NONE)
    return EMBQ_OK;
  if (fault->kind == EMBQ_FAULT_CUT_OFF)
    return embq_break_if_failed(
        lookup->communicator,
        EMBQ_FAIL(EMBQ_ERROR_PEER, "%s",
                  lookup->is_step ? EMBQ_OUT_OF_STEP
                                  : "another rank has given up: its results were not those of this "
                                    "batch, so the output is wrong"));
  if (fault->kind == EMBQ_FAULT_RATE)
    return EMBQ_FAIL(EMBQ_ERROR_VALUE,
                     "rank %" PRId64 " has another learning rate than this one, so the tables now "
                     "depend on their shards; set the same on every rank",
                     fault->id);
  char totals[96] = "";
  if (report->bad_ids + report->bad_bags > 1)
    (void)snprintf(totals, sizeof totals, " (in all: %" PRId64 " bad ids, %" PRId64 " bad bags)",
                   report->bad_ids, report->bad_bags);
  const embq_table *table = lookup->features[fault->feature].table;
  const bool has_array = table->map && table->map->kind == EMBQ_MAPPING_ARRAY;
  if (fault->kind == EMBQ_FAULT_UNKNOWN)
    embq_set_error("%s %s at indices[%d] %s%s", has_array ? "id" : "key",
                   embq_key_to_text(fault->id).text, fault->position,
                   has_array ? "was pruned" : "is not in the table", totals);
  else if (fault->kind == EMBQ_FAULT_ID && has_array)
    embq_set_error("id %" PRId64 " at indices[%d] is outside the table's array of %" PRId64
                   " ids%s",
                   fault->id, fault->position, fault->id_count, totals);
  else if (fault->kind == EMBQ_FAULT_ID)
    embq_set_error("id %" PRId64 " at indices[%d] is outside the table's %" PRId64 " rows%s",
                   fault->id, fault->position, table->storage.rows, totals);
  else if (fault->kind == EMBQ_FAULT_CAPACITY)
    embq_set_error("bag %d does not fit the capacity of %" PRId64
                   " ids a batch, and %s; raise %sthe plan's ids_per_bag",
                   fault->sample, fault->id_count, lookup->is_step ? "was left out" : "gave zeros",
                   embq_worded("id_capacity or ", "", "id_capacity or "));
  else if (fault->kind == EMBQ_FAULT_INVERSE)
    embq_set_error("inverse_indices[%d][%d] is %" PRId64 ", which is outside the feature's %" PRId64
                   " bags%s",
                   fault->feature, fault->sample, fault->id, fault->id_count, totals);
  else if (fault->kind == EMBQ_FAULT_GRADIENT)
    embq_set_error("the gradient of row %" PRId64 " is not finite, or gives it values that %s "
                   "cannot hold, so that row stays as it was",
                   fault->id, embq_format_name(table->storage.shape.format));
  else if (fault->kind == EMBQ_FAULT_WIRE)
    embq_set_error("a result overflowed the wire's format, or is not finite; use a wider wire");
  else
    embq_set_error("bag %d has offsets %" PRId64 " and %" PRId64
                   ", which must not decrease or leave the %" PRId64 " ids%s",
                   fault->sample, fault->begin, fault->end, fault->id_count, totals);
  embq_prefix_feature(lookup, fault->feature);
  return fault->kind == EMBQ_FAULT_WIRE || fault->kind == EMBQ_FAULT_GRADIENT ? EMBQ_ERROR_VALUE
                                                                              : EMBQ_ERROR_INDEX;
}

static embq_status run(const embq_lookup *lookup, const embq_checked_batch *batch, void *stream) {
  const char *activity = activity_of(lookup);
  embq_scope scope;
  EMBQ_TRY_AS(embq_enter_to_queue(&scope, lookup->rules.device, stream), "%s", activity);
  embq_fault_report seen = {0};
  if (scope.backend->is_asynchronous)
    scope.backend->lookup->peek(lookup->state, &seen.example);
  const embq_status status = embq_run_locked(lookup, &scope, batch, &seen);
  EMBQ_TRY_AS(embq_leave(&scope, status), "%s", activity);
  EMBQ_TRY_AS(report_fault(lookup, &seen), "%s%s",
              scope.backend->is_asynchronous ? "an earlier " : "", activity);
  return EMBQ_OK;
}

embq_status embq_refuse_batch(const embq_lookup *lookup, embq_status status, void *stream) {
  bool is_collective = false;
  for (const embq_stage *stage = lookup->stages; stage->kind; stage++)
    is_collective |= stage->kind->is_collective;
  const embq_saved_error refusal = embq_save_error();
  const embq_status served =
      is_collective ? run(lookup, &(embq_checked_batch){0}, stream) : EMBQ_OK;
  if (served == EMBQ_ERROR_PEER || served == EMBQ_ERROR_CANCELLED)
    return served;
  embq_restore_error(&refusal);
  return embq_in_operation(status, activity_of(lookup), NULL);
}

embq_status embq_lookup_run(embq_lookup *lookup, const embq_batch *batch, void *stream) {
  EMBQ_REQUIRE(lookup);
  embq_checked_batch checked;
  embq_status status = embq_check_batch(&lookup->rules, batch, &checked);
  for (const embq_stage *stage = lookup->stages; stage->kind && status == EMBQ_OK; stage++)
    if (stage->kind->check)
      status = stage->kind->check(stage, &checked);
  return status == EMBQ_OK ? run(lookup, &checked, stream)
                           : embq_refuse_batch(lookup, status, stream);
}

static embq_status collect(const embq_scope *scope, const embq_lookup *lookup,
                           embq_fault_report *report) {
  for (const embq_stage *stage = lookup->stages; stage->kind; stage++)
    if (stage->kind->wait)
      EMBQ_TRY(stage->kind->wait(stage, scope));
  return scope->backend->lookup->collect(lookup->state, report, scope->stream);
}

embq_status embq_lookup_check(embq_lookup *lookup, embq_faults *faults, void *stream) {
  EMBQ_REQUIRE(lookup);
  embq_faults ours = {.feature = -1, .sample = -1};
  if (faults) /* a wrong struct must fail before the faults are cleared */
    EMBQ_TRY_AS(embq_struct_write(faults, &ours, sizeof ours, "faults"), "check %s",
                activity_of(lookup));
  embq_scope scope;
  EMBQ_TRY_AS(embq_enter(&scope, lookup->rules.device, stream), "check %s", activity_of(lookup));
  embq_fault_report report = {0};
  EMBQ_TRY_AS(embq_leave(&scope, collect(&scope, lookup, &report)), "check %s",
              activity_of(lookup));
  ours.bad_ids = report.bad_ids;
  ours.bad_bags = report.bad_bags;
  ours.dropped_bags = report.dropped_bags;
  ours.wire_overflows = report.wire_overflows;
  ours.unknown_keys = report.unknown_keys;
  ours.kept_rows = report.kept_rows;
  if (report.example.kind != EMBQ_FAULT_NONE) {
    ours.feature = report.example.feature;
    ours.sample = report.example.sample;
    ours.id = report.example.id;
  }
  if (faults)
    EMBQ_TRY(embq_struct_write(faults, &ours, sizeof ours, "faults"));
  if (!scope.backend->is_asynchronous)
    return EMBQ_OK;
  return embq_in_operation(report_fault(lookup, &report), activity_of(lookup), NULL);
}

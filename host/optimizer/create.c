/* Making and freeing an optimizer. */
#include "host/base/fingerprint.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/wording.h"
#include "host/optimizer/buffers.h"
#include "host/optimizer/column_ranges.h"
#include "host/optimizer/room.h"
#include "host/optimizer/step.h"
#include "host/optimizer/trained_tables.h"
#include "host/plan/messages.h"

#include <stdlib.h>

#define DEFAULT_EPS 1e-8F

static embq_status check_options(embq_optimizer_options *options) {
  EMBQ_TRY_FLAGS(options->flags, EMBQ_OPTIMIZER_TOLERATE_BAD_GRADIENTS);
  if ((unsigned)options->kind > EMBQ_OPTIMIZER_ROWWISE_ADAGRAD)
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_optimizer_kind", (int)options->kind);
  EMBQ_TRY(embq_check_learning_rate(options->learning_rate));
  if (!(options->eps >= 0 && embq_is_finite(options->eps)))
    return EMBQ_FAIL_ARGUMENT("eps is %g, and must be finite and above 0", options->eps);
  if ((unsigned)options->gradient_wire > EMBQ_WIRE_INT8)
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_wire", (int)options->gradient_wire);
  if (options->gradient_wire == EMBQ_WIRE_INT8)
    return EMBQ_FAIL_ARGUMENT("gradients cannot go over an int8 wire; use fp32, fp16 or bf16");
  options->eps = options->eps > 0 ? options->eps : DEFAULT_EPS;
  options->gradient_wire = options->gradient_wire ? options->gradient_wire : EMBQ_WIRE_FP32;
  return EMBQ_OK;
}

static embq_status check_plan(const embq_plan *plan) {
  if (!plan || plan->options.group_ranks == plan->options.ranks)
    return EMBQ_OK;
  return EMBQ_FAIL_ARGUMENT("the plan has groups of %d of its %d ranks, whose copies would drift "
                            "apart; make it with %s",
                            plan->options.group_ranks, plan->options.ranks,
                            embq_worded("EMBQ_PLAN_TRAINING", "--training", "training=True"));
}

static embq_status read_options(embq_optimizer *optimizer, const embq_optimizer_options *options) {
  const embq_lookup *lookup = optimizer->lookup;
  embq_optimizer_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  EMBQ_TRY(check_options(&ours));
  EMBQ_TRY(check_plan(lookup->plan));
  optimizer->options = ours;
  optimizer->options.batches = optimizer->options.id_capacities = NULL;
  optimizer->options.remainder_rows = NULL;
  optimizer->sharding = embq_exchange_spec_of(lookup);
  optimizer->common = (embq_step_job){
      .ranks = optimizer->sharding ? optimizer->sharding->ranks : 0,
      .feature_count = (int32_t)lookup->spec.feature_count,
      .wire = embq_dtype_of_floats(embq_result_format(ours.gradient_wire, false)),
      .pooled = lookup->spec.pooled,
      .tolerates_bad_gradients = ours.flags & EMBQ_OPTIMIZER_TOLERATE_BAD_GRADIENTS};
  EMBQ_TRY(embq_read_room(optimizer, &ours));
  return embq_list_trained_tables(optimizer, ours.remainder_rows);
}

static embq_status prepare_stages(embq_optimizer *optimizer, const embq_scope *scope) {
  const embq_lookup *lookup = optimizer->lookup;
  embq_lookup *stepping = &optimizer->stepping;
  *stepping = (embq_lookup){.is_step = true,
                            .spec = lookup->spec,
                            .rules = lookup->rules,
                            .features = lookup->features,
                            .communicator = lookup->communicator};
  stepping->rules.output_name = "gradient";
  optimizer->no_features =
      (embq_lookup_spec){.pooled = true, .tolerate_bad_ids = lookup->spec.tolerate_bad_ids};
  EMBQ_TRY(embq_create_backend_state(stepping, &optimizer->no_features, scope));
  embq_add_step_stages(optimizer);
  for (int index = 0;
       optimizer->sharding && scope->backend->is_asynchronous && index < EMBQ_EXCHANGE_EVENTS;
       index++)
    EMBQ_TRY(scope->backend->queue->event_create(&optimizer->events[index]));
  return scope->backend->step->prepare();
}

static embq_status set_up(embq_optimizer **made, embq_lookup *lookup,
                          const embq_optimizer_options *options, const embq_scope *scope) {
  embq_optimizer *optimizer;
  EMBQ_TRY_ALLOC(optimizer, *made = embq_alloc_array(1, sizeof *optimizer));
  optimizer->lookup = embq_lookup_retain(lookup);
  EMBQ_TRY(read_options(optimizer, options));
  EMBQ_TRY(prepare_stages(optimizer, scope));
  const embq_step_settings settings = {.eps = optimizer->options.eps};
  EMBQ_TRY(embq_allocate_copy(&optimizer->lasting, scope, &settings, sizeof settings,
                              (void *)&optimizer->common.settings));
  EMBQ_TRY(embq_allocate_state(optimizer, scope));
  EMBQ_TRY(embq_step_buffers_create(&optimizer->buffers, optimizer, &optimizer->room, scope));
  if (optimizer->sharding)
    EMBQ_TRY(embq_lay_out_column_ranges(optimizer, scope));
  EMBQ_TRY(embq_prepare_exchange(optimizer, scope, &optimizer->buffers.parcels));
  EMBQ_TRY(embq_prepare_exchange(optimizer, scope, &optimizer->ranges));
  EMBQ_TRY(embq_upload_shards(optimizer, scope));
  EMBQ_TRY(scope->backend->step->set_rate(&optimizer->buffers.job, optimizer->options.learning_rate,
                                          scope->stream));
  return scope->backend->device->stream_wait(scope->stream);
}

static uint64_t fingerprint_of(const embq_optimizer *optimizer) {
  const embq_optimizer_options *options = &optimizer->options;
  uint64_t fingerprint = options->seed;
  embq_mix(&fingerprint, options->kind);
  embq_mix(&fingerprint, options->gradient_wire);
  embq_mix(&fingerprint, embq_f32_to_bits(options->learning_rate));
  embq_mix(&fingerprint, embq_f32_to_bits(options->eps));
  for (int64_t index = 0; index < optimizer->lookup->spec.feature_count; index++) {
    embq_mix(&fingerprint, optimizer->room.bags[index]);
    embq_mix(&fingerprint, optimizer->room.ids[index]);
    embq_mix(&fingerprint, optimizer->table_of_feature[index]);
    embq_mix(&fingerprint, embq_table_of_feature(optimizer, index)->remainder_rows);
  }
  return fingerprint;
}

/* NCCL connects two ranks at their first message, which allocates and waits for the peer. */
static embq_status set_up_together(embq_optimizer **made, embq_lookup *lookup,
                                   const embq_optimizer_options *options, const embq_scope *scope) {
  embq_communicator *communicator = lookup->communicator;
  EMBQ_TRY(embq_await_lookups(communicator, scope)); /* setting up waits with no deadline */
  const embq_status status = set_up(made, lookup, options, scope);
  EMBQ_TRY(embq_agree_on(communicator, status, status == EMBQ_OK ? fingerprint_of(*made) : 0,
                         "optimizers: their kind, learning rate, eps, seed, wire, batch, capacity "
                         "or remainder rows"));
  EMBQ_TRY(status);
  EMBQ_TRY(embq_communicator_agree(communicator, embq_check_none_is_left_behind(*made)));
  EMBQ_TRY(embq_exchange_for_step(*made, scope, &(*made)->buffers.parcels));
  EMBQ_TRY(embq_exchange_for_step(*made, scope, &(*made)->ranges));
  return embq_await_stream(communicator, scope);
}

embq_status embq_optimizer_create(embq_optimizer **optimizer, embq_lookup *lookup,
                                  const embq_optimizer_options *options) {
  EMBQ_REQUIRE(optimizer);
  *optimizer = NULL;
  EMBQ_REQUIRE(lookup);
  embq_communicator *communicator = lookup->communicator;
  embq_scope scope;
  embq_status status = embq_enter(&scope, lookup->rules.device,
                                  communicator ? communicator->stream : EMBQ_OWN_STREAM);
  if (status == EMBQ_OK)
    status = embq_leave(&scope, communicator ? set_up_together(optimizer, lookup, options, &scope)
                                             : set_up(optimizer, lookup, options, &scope));
  if (status != EMBQ_OK) {
    const embq_saved_error error = embq_save_error();
    embq_optimizer_free(*optimizer);
    *optimizer = NULL;
    embq_restore_error(&error);
  }
  return embq_in_operation(status, "create optimizer", NULL);
}

/* With NULL for the scope it leaves alone what a rank that is stuck may still touch. */
static void free_memory(embq_optimizer *optimizer, const embq_scope *scope) {
  embq_step_buffers_free(&optimizer->buffers, scope);
  embq_allocations_free(&optimizer->lasting, scope);
  embq_allocations_free(&optimizer->state, scope);
  for (int64_t index = 0; index < optimizer->outgrown_count; index++)
    embq_allocations_free(&optimizer->outgrown[index], scope);
}

/* Returns false if the GPU is stuck, and then nothing more can be freed. */
static bool free_on_device(embq_optimizer *optimizer, const embq_scope *scope) {
  embq_communicator *communicator = optimizer->lookup->communicator;
  const bool is_idle = !communicator || embq_memory_is_idle(communicator, scope);
  if (!is_idle && scope->backend->is_asynchronous)
    return false;
  free_memory(optimizer, is_idle ? scope : NULL);
  for (int index = 0; index < EMBQ_EXCHANGE_EVENTS && optimizer->events[index]; index++)
    scope->backend->queue->event_free(optimizer->events[index]);
  if (optimizer->stepping.state)
    scope->backend->lookup->free(optimizer->stepping.state);
  return true;
}

void embq_optimizer_free(embq_optimizer *optimizer) {
  if (!optimizer)
    return;
  embq_scope scope;
  if (embq_enter(&scope, optimizer->lookup->rules.device, EMBQ_OWN_STREAM) == EMBQ_OK) {
    const bool is_stuck = !free_on_device(optimizer, &scope);
    (void)embq_leave(&scope, EMBQ_OK);
    if (is_stuck)
      return;
  } else {
    free_memory(optimizer, NULL);
  }
  embq_free_trained_tables(optimizer);
  embq_room_free(&optimizer->room);
  embq_lookup_free(optimizer->lookup);
  free(optimizer->ranges.messages.items);
  free(optimizer->outgrown);
  free(optimizer);
}

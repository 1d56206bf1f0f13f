/* A run is: pack, exchange the requests, look up what this rank owns, perhaps encode, exchange the
 * results, assemble. Replicated tables are looked up from the caller's batch during the first
 * exchange, unless that would take a further launch. */
#include "host/lookup/exchange_stage.h"
#include "host/base/wording.h"

#include <inttypes.h>
#include <stdlib.h>

enum { FORKED, JOINED };

embq_status embq_check_weighted(const embq_exchange_spec *spec, const embq_checked_batch *batch) {
  if (batch->job.weights && !spec->weighted)
    return EMBQ_FAIL_ARGUMENT("the batch has weights, but the lookup was made without %s",
                              embq_worded("EMBQ_LOOKUP_WEIGHTED", "weights", "weighted=True"));
  return EMBQ_OK;
}

static embq_status check(const embq_stage *stage, const embq_checked_batch *batch) {
  const embq_exchange_spec *spec = &((const embq_exchange *)stage->state)->spec;
  for (int32_t index = 0; index < batch->job.feature_count; index++) {
    const int64_t bags = embq_bags_in(batch, index);
    const int32_t most = spec->features[index].bags;
    if (bags > most && !batch->sizes.data && most == spec->samples)
      return EMBQ_FAIL_ARGUMENT(
          "the batch has %" PRId64 " samples, but the lookup was made for at most %d", bags, most);
    if (bags > most)
      return EMBQ_FAIL_ARGUMENT("feature %d has %" PRId64
                                " bags, but was made for a batch of at most %d",
                                index, bags, most);
  }
  return embq_check_weighted(spec, batch);
}

/* On a GPU they run in a second stream. It is given its work before NCCL's thread starts on the
 * first, so that two threads never add to one graph. */
static embq_status send_requests_beside_replicas(const embq_exchange *exchange, const embq_run *run,
                                                 const embq_lookup_job *batch) {
  const embq_scope *scope = run->scope;
  const embq_backend *backend = scope->backend;
  const embq_message_list *requests = &exchange->buffers.requests;
  const bool has_work = exchange->replicas.feature_count > 0;
  if (has_work && backend->is_asynchronous) {
    EMBQ_TRY(embq_hand_over(scope, exchange->events[FORKED], scope->stream, exchange->side_stream));
    EMBQ_TRY(backend->lookup->run(run->lookup->state, batch, run->seen, exchange->side_stream));
    EMBQ_TRY(backend->queue->event_record(exchange->events[JOINED], exchange->side_stream));
  }
  EMBQ_TRY(embq_begin_exchange(exchange->communicator, scope, requests->items, requests->count));
  if (has_work && !backend->is_asynchronous)
    EMBQ_TRY(backend->lookup->run(run->lookup->state, batch, run->seen, NULL));
  return embq_finish_exchange(exchange->communicator);
}

static embq_status serve_requests(const embq_stage *stage, const embq_run *run) {
  const embq_exchange_buffers *buffers = &((const embq_exchange *)stage->state)->buffers;
  embq_lookup_job owned = buffers->owned_job;
  if (buffers->received_marks.data && run->scope->backend->is_asynchronous)
    EMBQ_TRY(run->scope->backend->device->copy(&buffers->received_marks, &buffers->returned_marks,
                                               run->scope->stream));
  if (buffers->locating.span_count > 0) {
    EMBQ_TRY(run->scope->backend->hot->locate(&buffers->locating, &owned, run->scope->stream));
    owned.ids = buffers->locating.rows;
    owned.wide_ids = true;
    if (buffers->locating.bounds_offsets) {
      owned.offsets = buffers->locating.rows;
      owned.wide_offsets = true;
    }
  }
  return embq_run_stages(stage + 1, run, &owned);
}

static embq_status exchange_batch(const embq_stage *stage, const embq_run *run,
                                  const embq_lookup_job *batch) {
  const embq_exchange *exchange = stage->state;
  const embq_exchange_buffers *buffers = &exchange->buffers;
  const embq_scope *scope = run->scope;
  const embq_backend *backend = scope->backend;
  void *state = run->lookup->state;
  EMBQ_TRY(backend->exchange->pack(state, &buffers->job, batch, run->seen, scope->stream));
  EMBQ_TRY(send_requests_beside_replicas(exchange, run, batch));
  EMBQ_TRY(serve_requests(stage, run));
  if (buffers->job.slot_count > 0)
    EMBQ_TRY(backend->exchange->encode(state, &buffers->job, scope->stream));
  EMBQ_TRY(embq_begin_exchange(exchange->communicator, scope, buffers->results.items,
                               buffers->results.count));
  EMBQ_TRY(embq_finish_exchange(exchange->communicator));
  if ((buffers->job.pooled ? batch->samples : batch->id_count) > 0)
    EMBQ_TRY(backend->exchange->assemble(state, &buffers->job, batch, run->seen, scope->stream));
  return exchange->replicas.feature_count > 0 && backend->is_asynchronous
             ? backend->queue->event_follow(exchange->events[JOINED], scope->stream)
             : EMBQ_OK;
}

typedef struct exchange_call {
  const embq_stage *stage;
  embq_run run;
  const embq_lookup_job *batch;
} exchange_call;

static embq_status exchange_in(void *context, embq_communicator *communicator,
                               const embq_scope *scope) {
  (void)communicator;
  exchange_call *call = context;
  call->run.scope = scope;
  return exchange_batch(call->stage, &call->run, call->batch);
}

static embq_status run_exchange(const embq_stage *stage, const embq_run *run,
                                const embq_lookup_job *batch) {
  const embq_exchange *exchange = stage->state;
  const embq_lock_set *locks = &run->lookup->locks;
  const embq_backend *backend = run->scope->backend;
  EMBQ_TRY(embq_check_unbroken(exchange->communicator));
  for (const embq_locked_table *locked = locks->items; locked < locks->items + locks->count;
       locked++)
    if (!locked->dense->has_values && !embq_is_meta(locked->dense->device))
      return embq_break_if_failed(
          exchange->communicator,
          EMBQ_FAIL_ARGUMENT("table '%s' has lost its values", locked->dense->name));
  if (!exchange->buffers.memory)
    return embq_run_stages(stage + 1, run, batch);
  const embq_status status = embq_break_if_failed(
      exchange->communicator,
      embq_in_shared_stream(exchange->communicator, run->scope, exchange->events, exchange_in,
                            &(exchange_call){stage, *run, batch}));
  if (backend->is_asynchronous)
    (void)backend->queue->event_mark(exchange->communicator->last_exchange, run->scope->stream);
  return status;
}

static embq_status wait_until_timeout(const embq_stage *stage, const embq_scope *scope) {
  return embq_await_stream(((const embq_exchange *)stage->state)->communicator, scope);
}

static bool free_exchange(const embq_stage *stage, const embq_scope *scope) {
  embq_exchange *exchange = stage->state;
  const embq_backend *backend = scope->backend;
  if (embq_memory_is_idle(exchange->communicator, scope))
    backend->device->free(exchange->buffers.memory);
  else if (backend->is_asynchronous)
    return false;
  if (exchange->side_stream)
    backend->device->stream_free(exchange->side_stream);
  for (int index = 0; index < EMBQ_EXCHANGE_EVENTS && exchange->events[index]; index++)
    backend->queue->event_free(exchange->events[index]);
  embq_exchange_buffers_free(&exchange->buffers);
  embq_communicator_free(exchange->communicator);
  free(exchange->replicas.features);
  free(exchange->features);
  free(exchange);
  return true;
}

const embq_stage_kind embq_exchange_stage = {.is_collective = true,
                                             .check = check,
                                             .run = run_exchange,
                                             .wait = wait_until_timeout,
                                             .free = free_exchange};

const embq_exchange_spec *embq_exchange_spec_of(const embq_lookup *lookup) {
  for (const embq_stage *stage = lookup->stages; stage->kind; stage++)
    if (stage->kind == &embq_exchange_stage)
      return &((const embq_exchange *)stage->state)->spec;
  return NULL;
}

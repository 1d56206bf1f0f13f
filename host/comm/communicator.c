#include "host/comm/communicator.h"

#include "embq/plan.h"
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/sizes.h"
#include "host/threads/deadline.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DRAIN_MS = 2000, LEAST_SLOT_BYTES = 1024 };

static embq_status choose_timeout(int64_t given, int64_t *timeout_ms) {
  if (given < 0)
    return EMBQ_FAIL_ARGUMENT("timeout_ms is %" PRId64, given);
  *timeout_ms = given ? given : EMBQ_DEFAULT_TIMEOUT_MS;
  return EMBQ_OK;
}

embq_status embq_check_rank(int32_t rank, int32_t ranks) {
  if (ranks > EMBQ_MAX_RANKS || rank < 0 || rank >= ranks)
    return EMBQ_FAIL_ARGUMENT("there is no rank %d of %d", rank, ranks);
  return EMBQ_OK;
}

embq_status embq_read_timeout(const embq_communicator_options *options, int64_t *timeout_ms) {
  embq_communicator_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  EMBQ_TRY_FLAGS(ours.flags, EMBQ_COMMUNICATOR_BLOCKING);
  return choose_timeout(ours.timeout_ms, timeout_ms);
}

embq_status embq_check_unbroken(const embq_communicator *communicator) {
  if (communicator->is_broken)
    return EMBQ_FAIL(EMBQ_ERROR_PEER, "the communicator is broken, so make a new one; earlier: %s",
                     communicator->failure.text);
  return EMBQ_OK;
}

embq_status embq_break_if_failed(embq_communicator *communicator, embq_status status) {
  if (status == EMBQ_OK || communicator->is_broken)
    return status;
  const embq_transport *transport = &communicator->transport;
  communicator->is_broken = true;
  if (communicator->broken_flag)
    *communicator->broken_flag = 1;
  communicator->failure = embq_save_error();
  if (communicator->neighbours)
    embq_give_up_among(communicator->neighbours, communicator->failure.text);
  communicator->may_touch_memory = !transport->abort || !transport->abort(transport->context);
  embq_restore_error(&communicator->failure);
  return status;
}

static embq_status check_transport(embq_communicator *communicator, const char *failure) {
  if (!failure)
    return EMBQ_OK;
  /* A transport of the program's own may have failed because of the interrupt. */
  EMBQ_TRY(embq_break_if_failed(communicator, embq_check_interrupt_now()));
  return embq_break_if_failed(communicator, EMBQ_FAIL(EMBQ_ERROR_PEER, "rank %d: %s",
                                                      communicator->transport.rank, failure));
}

static embq_status time_out(embq_communicator *communicator) {
  return embq_break_if_failed(
      communicator,
      EMBQ_FAIL(
          EMBQ_ERROR_PEER,
          "rank %d of %d timed out after %g s: another rank has died, has stalled, or did not "
          "make the same call",
          communicator->transport.rank, communicator->transport.ranks,
          (double)communicator->timeout_ms / 1e3));
}

/* Pauses between two polls, and breaks the communicator if the wait must end. */
static embq_status wait_more(embq_communicator *communicator, embq_deadline *deadline) {
  const embq_transport *transport = &communicator->transport;
  if (communicator->neighbours)
    EMBQ_TRY(check_transport(communicator, embq_why_one_gave_up(communicator->neighbours)));
  EMBQ_TRY(embq_break_if_failed(
      communicator, embq_mind_wait(deadline, "another rank, on rank %d of %d, for up to %g s",
                                   transport->rank, transport->ranks, deadline->seconds)));
  return embq_pause(deadline) ? EMBQ_OK : time_out(communicator);
}

embq_status embq_begin_exchange(embq_communicator *communicator, const embq_scope *scope,
                                const embq_message *messages, int64_t count) {
  const embq_transport *transport = &communicator->transport;
  EMBQ_TRY(embq_check_unbroken(communicator));
  if (count == 0)
    return EMBQ_OK;
  return check_transport(communicator,
                         transport->start(transport->context, messages, count, scope->stream));
}

embq_status embq_finish_exchange(embq_communicator *communicator) {
  const embq_transport *transport = &communicator->transport;
  embq_deadline deadline = embq_deadline_after(communicator->timeout_ms);
  for (;;) {
    bool done = false;
    EMBQ_TRY(check_transport(communicator, transport->poll(transport->context, &done)));
    if (done)
      return EMBQ_OK;
    EMBQ_TRY(wait_more(communicator, &deadline));
  }
}

embq_status embq_get_broken_flag(embq_communicator *communicator, const embq_scope *scope,
                                 const uint32_t **flag) {
  if (!communicator->broken_flag) {
    void *memory;
    EMBQ_TRY(scope->backend->queue->alloc_pinned(sizeof **flag, &memory));
    communicator->broken_flag = memset(memory, 0, sizeof **flag);
  }
  *flag = (const uint32_t *)communicator->broken_flag;
  return EMBQ_OK;
}

embq_status embq_hand_over(const embq_scope *scope, void *event, void *from, void *to) {
  EMBQ_TRY(scope->backend->queue->event_record(event, from));
  return scope->backend->queue->event_follow(event, to);
}

embq_status embq_in_shared_stream(embq_communicator *communicator, const embq_scope *scope,
                                  void *const events[EMBQ_EXCHANGE_EVENTS], embq_exchanging *work,
                                  void *context) {
  if (!scope->backend->is_asynchronous || !scope->backend->queue->is_per_thread(scope->stream))
    return work(context, communicator, scope);
  embq_scope inner = *scope;
  inner.stream = communicator->stream;
  EMBQ_TRY(embq_hand_over(scope, events[0], scope->stream, inner.stream));
  const embq_status status = work(context, communicator, &inner);
  const embq_status joined = embq_hand_over(scope, events[1], inner.stream, scope->stream);
  return status != EMBQ_OK ? status : joined;
}

/* The transport is polled after the event too: NCCL's kernels end early when a peer fails. */
static embq_status await_event(embq_communicator *communicator, const embq_scope *scope,
                               void *event) {
  const embq_transport *transport = &communicator->transport;
  EMBQ_TRY(embq_check_unbroken(communicator));
  if (!scope->backend->is_asynchronous)
    return EMBQ_OK;
  embq_deadline deadline = embq_deadline_after(communicator->timeout_ms);
  for (;;) {
    bool reached;
    bool queued;
    EMBQ_TRY(
        embq_break_if_failed(communicator, scope->backend->queue->event_query(event, &reached)));
    EMBQ_TRY(check_transport(communicator, transport->poll(transport->context, &queued)));
    if (reached)
      return EMBQ_OK;
    EMBQ_TRY(wait_more(communicator, &deadline));
  }
}

embq_status embq_wait_for_neighbours(embq_communicator *communicator) {
  const embq_transport *transport = &communicator->transport;
  if (!communicator->neighbours)
    return EMBQ_OK;
  const int64_t ticket = embq_arrive(communicator->neighbours);
  embq_deadline deadline = embq_deadline_after(communicator->timeout_ms);
  while (!embq_all_have_arrived(communicator->neighbours, ticket)) {
    bool queued;
    EMBQ_TRY(check_transport(communicator, transport->poll(transport->context, &queued)));
    EMBQ_TRY(wait_more(communicator, &deadline));
  }
  return EMBQ_OK;
}

embq_status embq_await_stream(embq_communicator *communicator, const embq_scope *scope) {
  if (communicator->event)
    EMBQ_TRY(scope->backend->queue->event_record(communicator->event, scope->stream));
  return await_event(communicator, scope, communicator->event);
}

embq_status embq_await_lookups(embq_communicator *communicator, const embq_scope *scope) {
  return await_event(communicator, scope, communicator->last_exchange);
}

/* After an abort, the kernels take a moment to notice. */
static bool drains(embq_communicator *communicator, const embq_scope *scope, void *event) {
  bool reached = !event || await_event(communicator, scope, event) == EMBQ_OK;
  const embq_deadline deadline = embq_deadline_after(communicator->may_touch_memory ? 0 : DRAIN_MS);
  while (!reached && scope->backend->queue->event_query(event, &reached) == EMBQ_OK && !reached &&
         embq_pause(&deadline))
    continue;
  return reached;
}

bool embq_memory_is_idle(embq_communicator *communicator, const embq_scope *scope) {
  if (!scope->backend->is_asynchronous)
    return !communicator->may_touch_memory;
  const embq_saved_error error = embq_save_error();
  const bool is_idle = drains(communicator, scope, communicator->last_exchange) &&
                       drains(communicator, scope, communicator->event);
  embq_restore_error(&error);
  return is_idle;
}

static embq_status set_up(embq_communicator *communicator, const embq_scope *scope) {
  const embq_backend *backend = scope->backend;
  const int32_t ranks = communicator->transport.ranks;
  communicator->slot_bytes = embq_max(LEAST_SLOT_BYTES, EMBQ_MIB / ranks / 256 * 256);
  EMBQ_TRY_ALLOC(communicator->messages, embq_alloc_array(ranks, sizeof(embq_message)));
  EMBQ_TRY_ALLOC(communicator->votes,
                 embq_alloc_array(communicator->transport.rank ? 1 : ranks, sizeof(embq_vote)));
  EMBQ_TRY(embq_finish_exchange(communicator));
  void *slots;
  EMBQ_TRY(backend->device->alloc(ranks * communicator->slot_bytes, &slots));
  communicator->slots = slots;
  EMBQ_TRY(backend->device->stream_create(&communicator->stream));
  if (!backend->is_asynchronous)
    return EMBQ_OK;
  EMBQ_TRY(backend->queue->event_create(&communicator->event));
  return backend->queue->event_create(&communicator->last_exchange);
}

static embq_status check_table(const embq_transport *transport) {
  if (!transport->start || !transport->poll)
    return EMBQ_FAIL_ARGUMENT("the transport lacks start or poll");
  EMBQ_TRY_AS(embq_check_rank(transport->rank, transport->ranks), "the transport");
  if (embq_is_meta(transport->device))
    return EMBQ_FAIL_ARGUMENT("the transport is on meta");
  return EMBQ_OK;
}

static embq_status open_communicator(embq_communicator *communicator,
                                     const embq_communicator_options *options) {
  EMBQ_TRY(check_table(&communicator->transport));
  EMBQ_TRY(embq_read_timeout(options, &communicator->timeout_ms));
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, communicator->transport.device, EMBQ_OWN_STREAM));
  return embq_leave(&scope, embq_break_if_failed(communicator, set_up(communicator, &scope)));
}

embq_status embq_communicator_create(embq_communicator **communicator,
                                     const embq_transport *transport,
                                     const embq_communicator_options *options) {
  EMBQ_REQUIRE(communicator);
  *communicator = NULL;
  EMBQ_REQUIRE(transport);
  embq_transport ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, transport, "transport"));
  embq_communicator *made = embq_alloc_array(1, sizeof *made);
  if (!made && ours.free)
    ours.free(ours.context);
  if (!made)
    return EMBQ_ERROR_MEMORY;
  made->references = 1;
  made->transport = ours;
  const embq_status status = open_communicator(made, options);
  const embq_saved_error error = embq_save_error();
  if (status == EMBQ_OK)
    *communicator = made;
  else
    embq_communicator_free(made);
  embq_restore_error(&error);
  return embq_in_operation(status, "create communicator", NULL);
}

embq_communicator *embq_communicator_retain(embq_communicator *communicator) {
  communicator->references++;
  return communicator;
}

static void free_on_device(embq_communicator *communicator, const embq_scope *scope) {
  if (communicator->slots && embq_memory_is_idle(communicator, scope)) {
    scope->backend->device->free(communicator->slots);
    if (communicator->broken_flag)
      scope->backend->queue->free_pinned((void *)communicator->broken_flag);
  }
  if (communicator->event)
    scope->backend->queue->event_free(communicator->event);
  if (communicator->last_exchange)
    scope->backend->queue->event_free(communicator->last_exchange);
  if (communicator->stream)
    scope->backend->device->stream_free(communicator->stream);
}

void embq_communicator_free(embq_communicator *communicator) {
  if (!communicator || --communicator->references > 0)
    return;
  embq_scope scope;
  const bool entered =
      embq_enter(&scope, communicator->transport.device, EMBQ_OWN_STREAM) == EMBQ_OK;
  if (entered)
    free_on_device(communicator, &scope);
  if (communicator->transport.free)
    communicator->transport.free(communicator->transport.context);
  if (entered)
    (void)embq_leave(&scope, EMBQ_OK);
  embq_leave_neighbours(communicator->neighbours);
  free(communicator->messages);
  free(communicator->votes);
  free(communicator);
}

void embq_communicator_abort(embq_communicator *communicator) {
  embq_scope scope;
  if (communicator &&
      embq_enter(&scope, communicator->transport.device, EMBQ_OWN_STREAM) == EMBQ_OK)
    (void)embq_leave(
        &scope, embq_break_if_failed(communicator, EMBQ_FAIL(EMBQ_ERROR_PEER, "rank %d gave up",
                                                             communicator->transport.rank)));
}

embq_status embq_communicator_wait(embq_communicator *communicator, void *stream) {
  EMBQ_REQUIRE(communicator);
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, communicator->transport.device, stream));
  return embq_leave(&scope, embq_await_stream(communicator, &scope));
}

embq_status embq_communicator_get_info(const embq_communicator *communicator,
                                       embq_communicator_info *info) {
  EMBQ_REQUIRE(communicator);
  const embq_transport *transport = &communicator->transport;
  const embq_communicator_info ours = {0,
                                       transport->rank,
                                       transport->ranks,
                                       transport->device,
                                       communicator->timeout_ms,
                                       communicator->is_broken};
  return embq_struct_write(info, &ours, sizeof ours, "info");
}

embq_status embq_communicator_set_timeout(embq_communicator *communicator, int64_t timeout_ms) {
  EMBQ_REQUIRE(communicator);
  return choose_timeout(timeout_ms, &communicator->timeout_ms);
}

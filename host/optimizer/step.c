#include "host/optimizer/step.h"

#include "host/base/memory.h"
#include "host/lookup/lookup_run.h"
#include "host/lookup/resolve_stage.h"
#include "host/optimizer/room.h"
#include "host/table/change.h"

#include <stdlib.h>

static embq_status break_if_failed(const embq_optimizer *optimizer, embq_status status) {
  embq_communicator *communicator = optimizer->lookup->communicator;
  return communicator ? embq_break_if_failed(communicator, status) : status;
}

static embq_status check_values(const embq_optimizer *optimizer) {
  const embq_lock_set *locks = &optimizer->locks;
  if (optimizer->lacks_state)
    return EMBQ_FAIL_ARGUMENT("a load of the optimizer's state failed halfway; load it again");
  for (const embq_locked_table *locked = locks->items; locked < locks->items + locks->count;
       locked++)
    if (locked->purpose == EMBQ_TO_WRITE && !locked->dense->has_values)
      return EMBQ_FAIL_ARGUMENT(
          "'%s' has no values; load or copy some into it, or fill it at random",
          embq_table_label(locked->dense));
  return EMBQ_OK;
}

static embq_status run_with_locks(const embq_stage *stage, const embq_run *run,
                                  const embq_lookup_job *batch) {
  embq_optimizer *optimizer = stage->state;
  embq_scope scope = *run->scope;
  EMBQ_TRY(check_values(optimizer));
  optimizer->was_captured |= scope.is_capturing;
  if (scope.backend->is_asynchronous && !scope.is_capturing)
    EMBQ_TRY(embq_follow_stores(&optimizer->locks, &scope));
  return embq_note_work(&scope, embq_run_stages(stage + 1, run, batch));
}

/* These locks keep out saves and changes. Lookups are stopped only while the CPU stores rows. */
static embq_status lock_tables(const embq_stage *stage, const embq_run *run,
                               const embq_lookup_job *batch) {
  embq_optimizer *optimizer = stage->state;
  embq_communicator *communicator = optimizer->lookup->communicator;
  if (communicator)
    EMBQ_TRY(embq_check_unbroken(communicator));
  EMBQ_TRY(break_if_failed(optimizer, embq_lock_set_acquire(&optimizer->locks)));
  const embq_status status = break_if_failed(optimizer, run_with_locks(stage, run, batch));
  embq_lock_set_release(&optimizer->locks);
  if (communicator && run->scope->backend->is_asynchronous)
    (void)run->scope->backend->queue->event_mark(communicator->last_exchange, run->scope->stream);
  return status;
}

static embq_status spread_gradient(const embq_optimizer *optimizer, const embq_run *run,
                                   embq_lookup_job batch) {
  const embq_step_buffers *buffers = &optimizer->buffers;
  const embq_step_ops *ops = run->scope->backend->step;
  if (batch.feature_count == 0) /* a refused batch, for which other ranks wait */
    return EMBQ_OK;
  if (run->batch->expansion.places) {
    embq_expand_job expansion = run->batch->expansion;
    expansion.results = batch.output = (uint8_t *)buffers->folded;
    EMBQ_TRY(ops->fold(run->lookup->state, &buffers->job, &expansion, &batch, run->seen,
                       run->scope->stream));
    batch.output_dtype = EMBQ_DTYPE_F32;
  }
  return ops->spread(&buffers->job, &batch, run->scope->stream);
}

static embq_status send_and_receive(void *messages, embq_communicator *communicator,
                                    const embq_scope *scope) {
  const embq_message_list *list = messages;
  EMBQ_TRY(embq_begin_exchange(communicator, scope, list->items, list->count));
  return embq_finish_exchange(communicator);
}

/* One message may be sent to several ranks in a row. */
static void list_marks(const embq_message_list *list, bool are_sent, uint8_t **marks,
                       int32_t *count) {
  for (const embq_message *message = list->items; message < list->items + list->count; message++) {
    uint8_t *mark = (uint8_t *)message->data + message->bytes - sizeof(uint64_t);
    if (message->is_send == are_sent && (*count == 0 || marks[*count - 1] != mark))
      marks[(*count)++] = mark;
  }
}

embq_status embq_prepare_exchange(embq_optimizer *optimizer, const embq_scope *scope,
                                  embq_step_exchange *exchange) {
  const embq_message_list *list = &exchange->messages;
  embq_arrival_job *arrivals = &exchange->arrivals;
  if (list->count == 0)
    return EMBQ_OK;
  arrivals->settings = optimizer->common.settings;
  if (scope->backend->is_asynchronous)
    EMBQ_TRY(embq_get_broken_flag(optimizer->lookup->communicator, scope, &arrivals->is_broken));
  EMBQ_TRY(embq_allocate_filled(&optimizer->lasting, scope, sizeof *arrivals->exchanges, 0,
                                (void *)&arrivals->exchanges));
  uint8_t **marks;
  EMBQ_TRY_ALLOC(marks, embq_alloc_array(list->count, sizeof *marks));
  list_marks(list, false, marks, &arrivals->count);
  arrivals->received = arrivals->count;
  list_marks(list, true, marks, &arrivals->count);
  const embq_status status =
      embq_allocate_copy(&optimizer->lasting, scope, (const void *)marks,
                         arrivals->count * (int64_t)sizeof *marks, (void *)&arrivals->marks);
  free((void *)marks);
  return status;
}

embq_status embq_exchange_for_step(const embq_optimizer *optimizer, const embq_scope *scope,
                                   const embq_step_exchange *exchange) {
  const embq_step_ops *ops = scope->backend->step;
  if (exchange->messages.count == 0)
    return EMBQ_OK;
  EMBQ_TRY(ops->seal(&exchange->arrivals, scope->stream));
  EMBQ_TRY(embq_in_shared_stream(optimizer->lookup->communicator, scope, optimizer->events,
                                 send_and_receive, (void *)&exchange->messages));
  return ops->confirm(&exchange->arrivals, scope->stream);
}

static embq_status store_rows(embq_optimizer *optimizer, const embq_run *run) {
  const embq_backend *backend = run->scope->backend;
  embq_lock_set *locks = &optimizer->locks;
  if (backend->is_asynchronous)
    embq_lock_set_count_change(locks);
  else
    EMBQ_TRY(embq_lock_set_stop_lookups(locks));
  const embq_status status = backend->step->update(run->lookup->state, &optimizer->buffers.job,
                                                   run->seen, run->scope->stream);
  if (!backend->is_asynchronous)
    embq_lock_set_resume_lookups(locks);
  return status;
}

static embq_status step_alone(const embq_stage *stage, const embq_run *run,
                              const embq_lookup_job *batch) {
  embq_optimizer *optimizer = stage->state;
  EMBQ_TRY(spread_gradient(optimizer, run, *batch));
  EMBQ_TRY(run->scope->backend->step->group(run->lookup->state, &optimizer->buffers.job, batch,
                                            run->seen, run->scope->stream));
  return store_rows(optimizer, run);
}

static embq_status step_together(const embq_stage *stage, const embq_run *run,
                                 const embq_lookup_job *batch) {
  embq_optimizer *optimizer = stage->state;
  const embq_step_buffers *buffers = &optimizer->buffers;
  const embq_step_job *job = &buffers->job;
  const embq_scope *scope = run->scope;
  void *state = run->lookup->state;
  EMBQ_TRY(
      scope->backend->exchange->pack(state, &buffers->requests, batch, run->seen, scope->stream));
  EMBQ_TRY(spread_gradient(optimizer, run, *batch));
  EMBQ_TRY(embq_exchange_for_step(optimizer, scope, &buffers->parcels));
  EMBQ_TRY(scope->backend->step->group(state, job, &buffers->inbox, run->seen, scope->stream));
  if (job->class_count > 0 && job->classes[job->class_count - 1].is_cut) {
    EMBQ_TRY(scope->backend->step->measure(state, job, scope->stream));
    EMBQ_TRY(embq_exchange_for_step(optimizer, scope, &optimizer->ranges));
  }
  return store_rows(optimizer, run);
}

static embq_status check_room(const embq_stage *stage, const embq_checked_batch *batch) {
  return embq_check_room(stage->state, batch);
}

static embq_status wait_until_timeout(const embq_stage *stage, const embq_scope *scope) {
  return embq_await_stream(((const embq_optimizer *)stage->state)->lookup->communicator, scope);
}

void embq_add_step_stages(embq_optimizer *optimizer) {
  static const embq_stage_kind locking = {.run = lock_tables};
  static const embq_stage_kind alone = {.check = check_room, .run = step_alone};
  static const embq_stage_kind together = {
      .is_collective = true, .check = check_room, .run = step_together, .wait = wait_until_timeout};
  embq_lookup *stepping = &optimizer->stepping;
  embq_add_stage(stepping, &locking, optimizer);
  embq_add_stage(stepping, &embq_placing_stage, NULL);
  embq_borrow_resolve_stage(stepping, optimizer->lookup);
  embq_add_stage(stepping, optimizer->sharding ? &together : &alone, optimizer);
}

embq_status embq_optimizer_step(embq_optimizer *optimizer, const embq_batch *batch,
                                const embq_view *gradient, void *stream) {
  EMBQ_REQUIRE(optimizer);
  embq_batch ours;
  const embq_status status = embq_batch_of_step(batch, gradient, &ours);
  return status == EMBQ_OK ? embq_lookup_run(&optimizer->stepping, &ours, stream)
                           : embq_refuse_batch(&optimizer->stepping, status, stream);
}

embq_status embq_optimizer_check(embq_optimizer *optimizer, embq_faults *faults, void *stream) {
  EMBQ_REQUIRE(optimizer);
  return embq_lookup_check(&optimizer->stepping, faults, stream);
}

embq_status embq_check_learning_rate(float learning_rate) {
  return learning_rate >= 0 && embq_is_finite(learning_rate)
             ? EMBQ_OK
             : EMBQ_FAIL_ARGUMENT("the learning rate is %g, and must be finite and not negative",
                                  learning_rate);
}

embq_status embq_optimizer_set_learning_rate(embq_optimizer *optimizer, float learning_rate,
                                             void *stream) {
  EMBQ_REQUIRE(optimizer);
  EMBQ_TRY(embq_check_learning_rate(learning_rate));
  embq_scope scope;
  EMBQ_TRY(embq_enter_to_queue(&scope, optimizer->lookup->rules.device, stream));
  return embq_leave(
      &scope, scope.backend->step->set_rate(&optimizer->buffers.job, learning_rate, scope.stream));
}

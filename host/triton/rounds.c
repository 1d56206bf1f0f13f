#include "host/triton/rounds.h"

typedef struct serving_round {
  triton_instance *instance;
  const triton_settings *settings;
  int64_t members;
  uint64_t times_ns[4]; /* as Triton's statistics have them: before and after the inputs, the lookup
                           and the outputs */
} serving_round;

enum { STARTED, MERGED, LOOKED_UP, FILLED };

static void note_time(serving_round *work, int step) {
  work->times_ns[step] = (uint64_t)triton_now_ns();
}

static void answer(const serving_round *work, triton_request *request, embq_status status) {
  const uint64_t *times = work->times_ns;
  TRITONSERVER_Error *error = triton_error_of(status);
  triton_log_if_failed(TRITONBACKEND_ModelInstanceReportStatistics(
      work->instance->handle, request->handle, !error, times[STARTED], times[MERGED],
      times[LOOKED_UP], times[FILLED]));
  if (!request->response)
    triton_log_if_failed(TRITONBACKEND_ResponseNew(&request->response, request->handle));
  if (request->response)
    triton_log_if_failed(
        TRITONBACKEND_ResponseSend(request->response, TRITON_RESPONSE_FINAL, error));
  if (error)
    TRITONSERVER_ErrorDelete(error);
  triton_log_if_failed(TRITONBACKEND_RequestRelease(request->handle, TRITON_RELEASE_ALL));
  request->handle = NULL;
}

static triton_fault fault_of(embq_status status) {
  if (status == EMBQ_ERROR_ARGUMENT)
    return plugin_last_error()->kind == TRITON_OVERSIZED ? TRITON_OVERSIZED : TRITON_MALFORMED;
  return status == EMBQ_ERROR_INDEX   ? TRITON_BAD_ID
         : status == EMBQ_ERROR_VALUE ? TRITON_OVERFLOW
                                      : TRITON_INTERNAL_FAULT;
}

/* With the thread's message. */
static void refuse(const serving_round *work, triton_request *request, embq_status status) {
  serving_round ended = *work;
  for (int step = MERGED; step <= FILLED; step++)
    note_time(&ended, step);
  triton_count(work->instance->tables->metrics, TRITON_FAULTS, fault_of(status), 1);
  answer(&ended, request, status);
}

/* Alone, a request's results go straight to Triton's buffer. On the CPU, copying more than this
 * would cost more than sharing a lookup saves. */
static bool is_faster_alone(const triton_settings *settings, const triton_request *request) {
  enum { MOST_COPIED_BYTES = 64 << 10 };
  const triton_group *group = settings->features.groups;
  return settings->ranks == 1 && settings->devices->kind == EMBQ_DEVICE_CPU && group->is_pooled &&
         request->samples * group->columns * (int64_t)sizeof(float) > MOST_COPIED_BYTES;
}

/* The one with the least work that has room, or NULL. */
static triton_merged *choose_rank(const serving_round *work, const triton_request *request) {
  triton_merged *best = NULL;
  for (int32_t rank = 0; rank < work->settings->ranks; rank++) {
    triton_merged *next = &work->instance->ranks[rank].merged;
    if ((!best || next->ids + next->extent < best->ids + best->extent) &&
        triton_merged_has_room(next, request))
      best = next;
  }
  return best;
}

/* Takes unanswered requests in order, until one finds no room. */
static void deal(serving_round *work, triton_request *first, const triton_request *end) {
  for (int32_t rank = 0; rank < work->settings->ranks; rank++)
    triton_merged_clear(&work->instance->ranks[rank].merged);
  int64_t *room = work->instance->request_words;
  for (triton_request *request = first; request < end; request++) {
    if (!request->handle)
      continue;
    const embq_status status = triton_read_request(request, work->settings, room);
    if (status != EMBQ_OK) {
      refuse(work, request, status);
      continue;
    }
    request->runs_alone |= is_faster_alone(work->settings, request);
    triton_merged *merged = choose_rank(work, request);
    if (!merged)
      return;
    triton_merged_add(merged, request);
    room += request->words;
    work->members++;
  }
}

static embq_status look_up(serving_round *work, int64_t *version) {
  triton_instance *instance = work->instance;
  for (int32_t rank = 0; rank < work->settings->ranks; rank++)
    triton_rank_prepare(&instance->ranks[rank]);
  if (work->settings->ranks == 1 && work->members == 1)
    triton_borrow_outputs(&instance->outputs, instance->ranks);
  note_time(work, MERGED);
  const embq_status status = triton_instance_run(instance, version);
  note_time(work, LOOKED_UP);
  return status;
}

static void blame(const serving_round *work, const triton_rank *rank) {
  const triton_merged *merged = &rank->merged;
  for (int64_t member = 0; member < merged->count; member++)
    merged->members[member]->runs_alone = true;
  if (merged->count != 1)
    return;
  triton_count(work->instance->tables->metrics, TRITON_UNKNOWN_KEYS, 0, rank->unknown_keys);
  *plugin_last_error() = rank->error;
  refuse(work, *merged->members, rank->status);
}

/* It gives the number that it filled. */
static int64_t fill_responses(const serving_round *work, const triton_rank *rank, int64_t version) {
  const triton_metrics *metrics = work->instance->tables->metrics;
  const triton_merged *merged = &rank->merged;
  triton_count(metrics, TRITON_UNKNOWN_KEYS, 0, rank->unknown_keys);
  for (int64_t feature = 0; feature < work->settings->features.count; feature++)
    triton_count(metrics, TRITON_TABLE_IDS, feature, merged->id_counts[feature]);
  int64_t filled = 0;
  for (int64_t member = 0; member < merged->count; member++) {
    const embq_status status =
        triton_fill_response(&work->instance->outputs, rank, member, version);
    filled += status == EMBQ_OK;
    if (status != EMBQ_OK)
      refuse(work, merged->members[member], status);
  }
  return filled;
}

/* As in Triton's own backends, sending is not part of the compute time. */
static void respond(serving_round *work, int64_t version) {
  const triton_rank *ranks = work->instance->ranks;
  const triton_rank *end = ranks + work->settings->ranks;
  int64_t filled = 0;
  for (const triton_rank *rank = ranks; rank < end; rank++)
    if (rank->status == EMBQ_OK)
      filled += fill_responses(work, rank, version);
    else
      blame(work, rank);
  note_time(work, FILLED);
  const uint64_t *times = work->times_ns;
  if (filled > 0)
    triton_log_if_failed(TRITONBACKEND_ModelInstanceReportBatchStatistics(
        work->instance->handle, (uint64_t)filled, times[STARTED], times[MERGED], times[LOOKED_UP],
        times[FILLED]));
  for (const triton_rank *rank = ranks; rank < end; rank++)
    for (int64_t member = 0; rank->status == EMBQ_OK && member < rank->merged.count; member++)
      if (rank->merged.members[member]->handle)
        answer(work, rank->merged.members[member], EMBQ_OK);
}

static void serve_round(triton_instance *instance, triton_request *first,
                        const triton_request *end) {
  serving_round work = {.instance = instance, .settings = instance->tables->settings};
  note_time(&work, STARTED);
  const embq_status health = triton_check_health(instance->tables->health);
  if (health != EMBQ_OK) {
    triton_fail_model(instance->tables->health);
    refuse(&work, first, health);
    return;
  }
  deal(&work, first, end);
  int64_t version;
  if (work.members == 0)
    return;
  if (look_up(&work, &version) == EMBQ_OK)
    respond(&work, version);
  else
    triton_fail_model(instance->tables->health);
}

void triton_serve_batch(triton_instance *instance, TRITONBACKEND_Request **requests,
                        int64_t count) {
  triton_request *end = instance->requests + count;
  for (int64_t index = 0; index < count; index++)
    instance->requests[index] = (triton_request){.handle = requests[index]};
  for (triton_request *request = instance->requests; request < end; request++)
    while (request->handle)
      serve_round(instance, request, end);
}

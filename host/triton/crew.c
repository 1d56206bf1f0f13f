#include "host/triton/crew.h"

static void hand_in(triton_crew *crew, embq_status status) {
  if (status != EMBQ_OK &&
      (crew->status == EMBQ_OK || (crew->status == EMBQ_ERROR_PEER && status != EMBQ_ERROR_PEER))) {
    crew->status = status;
    crew->error = *plugin_last_error();
  }
  if (--crew->busy == 0)
    pthread_cond_broadcast(&crew->monitor.changed);
}

static void *work(void *argument) {
  triton_crew *crew = argument;
  (void)pthread_setname_np(pthread_self(), "embq-rank");
  triton_lock(&crew->monitor);
  const int32_t rank = crew->named++;
  for (int64_t done = 0;; done++) {
    while (crew->jobs == done)
      (void)triton_wait(&crew->monitor, TRITON_NEVER);
    triton_job *job = crew->job;
    void *context = crew->context;
    triton_unlock(&crew->monitor);
    if (!job)
      return NULL;
    const embq_status status = job(context, rank);
    triton_lock(&crew->monitor);
    hand_in(crew, status);
  }
}

embq_status triton_crew_start(triton_crew *crew, int32_t ranks) {
  *crew = (triton_crew){TRITON_MONITOR, .ranks = ranks};
  TRY_CALLOC(crew->threads, ranks);
  for (; ranks > 1 && crew->started < ranks; crew->started++)
    if (pthread_create(&crew->threads[crew->started], NULL, work, crew) != 0)
      return FAIL(EMBQ_ERROR_MEMORY, "cannot start a thread for each rank");
  return EMBQ_OK;
}

embq_status triton_crew_run(triton_crew *crew, triton_job *job, void *context,
                            int64_t deadline_ns) {
  if (crew->ranks == 1)
    return job(context, 0);
  triton_lock(&crew->monitor);
  crew->job = job;
  crew->context = context;
  crew->status = EMBQ_OK;
  crew->busy = crew->ranks;
  crew->jobs++;
  pthread_cond_broadcast(&crew->monitor.changed);
  while (crew->busy > 0 && triton_wait(&crew->monitor, deadline_ns))
    continue;
  embq_status status = crew->status;
  if (status != EMBQ_OK)
    *plugin_last_error() = crew->error;
  if (crew->busy > 0 && status == EMBQ_OK)
    plugin_set_error("%d of the %d ranks did not finish in time", crew->busy, crew->ranks);
  if (crew->busy > 0)
    status = EMBQ_ERROR_PEER;
  triton_unlock(&crew->monitor);
  return status;
}

bool triton_crew_stop(triton_crew *crew) {
  if (crew->started > 0) {
    triton_lock(&crew->monitor);
    const bool is_stuck = crew->busy > 0;
    crew->job = NULL;
    crew->jobs++;
    triton_notify_and_unlock(&crew->monitor);
    if (is_stuck)
      return false;
  }
  while (crew->started > 0)
    pthread_join(crew->threads[--crew->started], NULL);
  free(crew->threads);
  crew->threads = NULL;
  return true;
}

embq_status triton_connect_threads(embq_communicator ***communicators, int32_t ranks,
                                   const embq_communicator_options *options) {
  TRY_CALLOC(*communicators, ranks);
  const embq_status status =
      plugin_adopt_error(embq_communicator_create_threads(*communicators, ranks, options));
  if (status != EMBQ_OK)
    free(*communicators);
  return status;
}

/* A thread for each rank, to which one caller gives jobs. A single rank's run on the caller's. */
#ifndef EMBQ_TRITON_CREW_H
#define EMBQ_TRITON_CREW_H

#include "embq/communicator.h"
#include "host/plugin/failure.h"
#include "host/triton/monitor.h"

typedef embq_status triton_job(void *context, int32_t rank);

/* A zeroed one is stopped. */
typedef struct triton_crew {
  triton_monitor monitor;
  pthread_t *threads;
  int32_t ranks;
  int32_t started;
  int32_t named; /* threads that have taken their rank */
  int32_t busy;
  int64_t jobs;
  triton_job *job; /* NULL ends the threads */
  void *context;
  embq_status status;
  plugin_error error;
} triton_crew;

/* The caller stops it, also after a failure. */
embq_status triton_crew_start(triton_crew *crew, int32_t ranks);

/* Runs a job on every rank, and gives the failure that best explains the others. At the deadline
 * it gives EMBQ_ERROR_PEER, and may be given no further job. */
embq_status triton_crew_run(triton_crew *crew, triton_job *job, void *context, int64_t deadline_ns);

/* It gives false if a thread is stuck in its job. Nothing that the job uses may then be freed. */
bool triton_crew_stop(triton_crew *crew);

/* Gives a communicator on the CPU for each rank, in an array that the caller frees. */
embq_status triton_connect_threads(embq_communicator ***communicators, int32_t ranks,
                                   const embq_communicator_options *options);

#endif

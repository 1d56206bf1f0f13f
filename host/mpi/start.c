/* The thread that starts MPI must also finalize it, so it sleeps until the process exits. */
#include "host/mpi/start.h"

#include "embq/mpi.h"

#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

typedef enum phase { NOT_BY_US, STARTING, STARTED, FAILED } phase;

static _Atomic phase current;
static atomic_bool must_not_finalize;
static pid_t starter;
static pthread_t keeper;
static sem_t exiting;

bool embq_mpi_is_running_in(pid_t process) {
  int finalized;
  return process == getpid() && MPI_Finalized(&finalized) == MPI_SUCCESS && !finalized;
}

void embq_mpi_never_finalize(void) {
  must_not_finalize = true;
}

static void finalize(void) {
  if (!must_not_finalize && embq_mpi_is_running_in(starter) && sem_post(&exiting) == 0)
    pthread_join(keeper, NULL);
}

static void *keep(void *unused) {
  int provided;
  keeper = pthread_self();
  const bool started =
      MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided) == MPI_SUCCESS &&
      atexit(finalize) == 0;
  current = started ? STARTED : FAILED;
  while (started && sem_wait(&exiting) != 0) /* a signal's handler ran */
    continue;
  if (started)
    (void)MPI_Finalize();
  return unused;
}

static bool is_started_by_program(void) {
  int started = 0;
  return current == NOT_BY_US && MPI_Initialized(&started) == MPI_SUCCESS && started;
}

const char *embq_mpi_start(bool *is_ready) {
  if (!is_ready)
    return "is_ready is NULL";
  *is_ready = false;
  if (current != STARTING && !embq_mpi_is_running_in(getpid()))
    return "MPI has been finalized, and cannot start again";
  const bool is_theirs = is_started_by_program();
  if (!is_theirs && atomic_compare_exchange_strong(&current, &(phase){NOT_BY_US}, STARTING)) {
    starter = getpid();
    pthread_t thread;
    if (sem_init(&exiting, 0, 0) != 0 || pthread_create(&thread, NULL, keep, NULL) != 0)
      current = FAILED;
  }
  *is_ready = is_theirs || current == STARTED;
  return current == FAILED ? "MPI could not start" : NULL;
}

const char *embq_mpi_require(bool may_start) {
  if (!may_start && current == NOT_BY_US && !is_started_by_program())
    return "MPI has not been started, so there can be no communicator yet";
  enum { PAUSE_MS = 5 };
  for (int64_t waited = 0; waited < EMBQ_DEFAULT_TIMEOUT_MS; waited += PAUSE_MS) {
    bool is_ready;
    const char *failure = embq_mpi_start(&is_ready);
    if (failure || is_ready)
      return failure;
    (void)nanosleep(&(struct timespec){0, PAUSE_MS * 1000000L}, NULL);
  }
  return "MPI's start-up timed out: another rank has not started MPI";
}

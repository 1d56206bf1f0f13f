#include "host/threads/thread_pool.h"

#include "embq/device.h"
#include "host/base/error.h"
#include "host/base/interrupt.h"
#include "host/base/sizes.h"
#include "host/threads/openmp_team.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* Several ranges a thread even out ragged bags and busy cores. */
enum { MAX_THREADS = 1024, RANGES_PER_THREAD = 16 };

/* Even the slowest work does this many grains in a fraction of a second. */
enum { GRAINS_BETWEEN_QUESTIONS = 4 };

typedef struct pool_job {
  embq_range_task *task;
  void *context;
  int64_t count;
  int64_t step;
  _Atomic int64_t next;
  _Atomic int borrowed_seats; /* OpenMP threads that may still join */
  pthread_t caller;
  bool is_long;       /* enough to be worth interrupting */
  embq_status status; /* the caller's alone */
} pool_job;

typedef struct thread_pool {
  pthread_mutex_t lock;
  pthread_cond_t job_posted;
  pthread_cond_t job_left;
  pool_job *job;
  int open_seats; /* workers that may still join the job */
  int seated;     /* workers inside it */
  int workers;
} thread_pool;

#define EMPTY_POOL                                                                                 \
  {                                                                                                \
    .lock = PTHREAD_MUTEX_INITIALIZER, .job_posted = PTHREAD_COND_INITIALIZER,                     \
    .job_left = PTHREAD_COND_INITIALIZER                                                           \
  }

static thread_pool pool = EMPTY_POOL;
static _Atomic int32_t thread_limit; /* 0 until set or first needed */

static void take_ranges(pool_job *job) {
  const bool asks = job->is_long && pthread_equal(job->caller, pthread_self());
  for (;;) {
    const int64_t begin = atomic_fetch_add(&job->next, job->step);
    if (begin >= job->count)
      return;
    if (asks && (job->status = embq_check_interrupt()) != EMBQ_OK) {
      job->next = job->count;
      return;
    }
    job->task(job->context, begin, embq_min(begin + job->step, job->count));
  }
}

/* The caller always has a seat, since only it can be interrupted. */
static void join_if_seated(void *context) {
  pool_job *job = context;
  if (pthread_equal(job->caller, pthread_self()) || atomic_fetch_sub(&job->borrowed_seats, 1) > 0)
    take_ranges(job);
}

static void *work(void *unused) {
  (void)unused;
  pthread_mutex_lock(&pool.lock);
  for (;;) {
    while (pool.open_seats == 0)
      pthread_cond_wait(&pool.job_posted, &pool.lock);
    pool.open_seats--;
    pool.seated++;
    pool_job *job = pool.job;
    pthread_mutex_unlock(&pool.lock);
    take_ranges(job);
    pthread_mutex_lock(&pool.lock);
    if (--pool.seated == 0)
      pthread_cond_signal(&pool.job_left);
  }
  return NULL;
}

/* A forked child has none of the workers, and the lock may have been held by one. */
static void forget_workers(void) {
  pool = (thread_pool)EMPTY_POOL;
}

static void watch_forks(void) {
  pthread_atfork(NULL, NULL, forget_workers);
}

bool embq_start_thread(pthread_t *thread, void *(*body)(void *), void *argument) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  /* A fault is its own thread's, and blocking it would bypass the program's handler. */
  sigdelset(&all, SIGSEGV);
  sigdelset(&all, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const bool started = pthread_create(thread, NULL, body, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (started)
    pthread_setname_np(*thread, "embq");
  return started;
}

static void start_workers(int wanted) {
  for (pthread_t thread; pool.workers < wanted && embq_start_thread(&thread, work, NULL);
       pool.workers++)
    pthread_detach(thread);
}

static bool post(pool_job *job, int helpers) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&pool.lock);
  const bool idle = pool.job == NULL;
  if (idle) {
    if (pool.workers < helpers)
      start_workers(helpers);
    pool.job = job;
    pool.open_seats = helpers;
    for (int seat = 0; seat < helpers; seat++)
      pthread_cond_signal(&pool.job_posted);
  }
  pthread_mutex_unlock(&pool.lock);
  return idle;
}

static void retire_job(void) {
  pthread_mutex_lock(&pool.lock);
  pool.open_seats = 0;
  while (pool.seated > 0)
    pthread_cond_wait(&pool.job_left, &pool.lock);
  pool.job = NULL;
  pthread_mutex_unlock(&pool.lock);
}

embq_status embq_parallel_for(int64_t count, int64_t grain, embq_range_task *task, void *context) {
  grain = embq_max(grain, 1);
  const int64_t threads = count / 2 < grain ? 1 : embq_min(embq_get_num_threads(), count / grain);
  const bool is_long = count / GRAINS_BETWEEN_QUESTIONS > grain && embq_can_be_interrupted();
  const int64_t longest = is_long ? grain * GRAINS_BETWEEN_QUESTIONS : count;
  pool_job job = {task, context, count, longest, .caller = pthread_self(), .is_long = is_long};
  if (threads > 1) {
    const int team = (int)embq_min(threads, embq_openmp_team_size());
    job.step = embq_min(longest, embq_max(grain, count / threads / RANGES_PER_THREAD));
    job.borrowed_seats = team - 1;
    if (post(&job, (int)threads - team)) {
      if (team > 1)
        embq_openmp_run(join_if_seated, &job);
      else
        take_ranges(&job);
      retire_job();
      return job.status;
    }
    job.step = longest;
  }
  if (is_long)
    take_ranges(&job);
  else if (count > 0)
    task(context, 0, count);
  return job.status;
}

int32_t embq_available_cpus(void) {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
    return CPU_COUNT(&cpus);
  return (int32_t)embq_max(1, embq_min(sysconf(_SC_NPROCESSORS_ONLN), MAX_THREADS));
}

embq_status embq_set_num_threads(int32_t threads) {
  if (threads < 0 || threads > MAX_THREADS)
    return EMBQ_FAIL_ARGUMENT("set threads: %d is outside 0 to %d", threads, MAX_THREADS);
  thread_limit = threads;
  return EMBQ_OK;
}

int32_t embq_get_num_threads(void) {
  int32_t limit = thread_limit;
  if (limit != 0)
    return limit;
  const int32_t cpus = embq_available_cpus();
  return atomic_compare_exchange_strong(&thread_limit, &limit, cpus) ? cpus : limit;
}

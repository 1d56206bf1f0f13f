/* The NCCL transport. An exchange is one group of sends and receives.
 *
 * By default our communicators are nonblocking, the only kind whose every wait can be ended.
 * ncclGroupEnd then hands the work to a thread, so it is not in the stream until the communicator
 * reports success. */
#include "cuda/fork.h"
#include "cuda/libraries/library.h"
#include "cuda/libraries/nccl_api.h"
#include "cuda/operations.h"
#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/threads/thread_pool.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ABORT_WAIT_SECONDS = 2, DESTROY_WAIT_SECONDS = 10 };

/* Earlier releases keep a nonblocking call in its caller's thread, so no other can abort it. */
enum { LEAST_VERSION = 22700 };

typedef struct functions {
  EMBQ_FOR_EACH_NCCL_FUNCTION(EMBQ_DECLARE_POINTER)
} nccl_functions;

/* PyTorch before 2.8 brings an older NCCL, beside which EMBQ_NCCL loads a second copy. A
 * communicator that the program made still belongs to the first. */
static nccl_functions ours, programs;

static const char *const sonames[] = {"libnccl.so.2", NULL};
static const embq_symbol symbols[] = {EMBQ_FOR_EACH_NCCL_FUNCTION(EMBQ_LIST_SYMBOL){0}};
static embq_library our_copy = {"NCCL", "EMBQ_NCCL", sonames, symbols, .functions = &ours};
static embq_library programs_copy = {"NCCL", NULL, sonames, symbols, .functions = &programs};

typedef struct nccl_link {
  const nccl_functions *nccl;
  void *comm; /* NULL once it has been aborted */
  int32_t gpu;
  bool is_adopted;
  char failure[600];
} nccl_link;

static const char *describe(nccl_link *link, int result, const char *action) {
  if (result == EMBQ_NCCL_SUCCESS || result == EMBQ_NCCL_IN_PROGRESS)
    return NULL;
  const char *detail = link->nccl->ncclGetLastError(NULL);
  (void)snprintf(link->failure, sizeof link->failure, "NCCL could not %s: %s%s%.400s", action,
                 link->nccl->ncclGetErrorString(result), detail && *detail ? ": " : "",
                 detail ? detail : "");
  return link->failure;
}

static const char *start(void *context, const embq_message *messages, int64_t count, void *stream) {
  nccl_link *link = context;
  void *comm = link->comm;
  if (describe(link, link->nccl->ncclGroupStart(), "open a group"))
    return link->failure;
  const char *failure = NULL;
  for (const embq_message *next = messages; next < messages + count && !failure; next++)
    failure = describe(link,
                       next->is_send ? link->nccl->ncclSend(next->data, next->bytes, EMBQ_NCCL_BYTE,
                                                            next->peer, comm, stream)
                                     : link->nccl->ncclRecv(next->data, next->bytes, EMBQ_NCCL_BYTE,
                                                            next->peer, comm, stream),
                       "post a message");
  const int ended =
      link->nccl->ncclGroupEnd(); /* also after a failure: the group is the thread's */
  return failure ? failure : describe(link, ended, "queue the messages");
}

static const char *poll_state(void *context, bool *done) {
  nccl_link *link = context;
  int state = EMBQ_NCCL_SUCCESS;
  const int result = link->nccl->ncclCommGetAsyncError(link->comm, &state);
  *done = state == EMBQ_NCCL_SUCCESS;
  return describe(link, result == EMBQ_NCCL_SUCCESS ? state : result, "reach the other ranks");
}

typedef struct disposal {
  int (*call)(void *comm);
  void *comm;
  int32_t gpu;
} disposal;

/* NCCL sets the thread's device back when it is done, and a new thread's would be GPU 0. */
static void make_call(const disposal *job) {
  if (embq_cuda_enter(job->gpu) != EMBQ_OK)
    return;
  (void)job->call(job->comm);
  embq_cuda_leave();
}

static void *make_call_and_free(void *job) {
  make_call(job);
  free(job);
  return NULL;
}

/* Aborting and destroying wait until the graphs that captured the communicator are destroyed, which
 * the program may mean to do next. So a thread does it, and is left to it if it is slow. An abort
 * stops the kernels first. */
static void dispose(nccl_link *link, int (*call)(void *comm), int wait_seconds) {
  if (link->is_adopted || !link->comm || embq_cuda_was_left_behind())
    return;
  const disposal job = {call, link->comm, link->gpu};
  link->comm = NULL;
  struct timespec until;
  (void)clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec += wait_seconds;
  pthread_t thread;
  disposal *copy = malloc(sizeof job);
  if (copy)
    *copy = job;
  if (!copy || !embq_start_thread(&thread, make_call_and_free, copy)) {
    free(copy);
    make_call(&job);
  } else if (pthread_timedjoin_np(thread, NULL, &until) != 0) {
    (void)pthread_detach(thread);
  }
}

static bool give_up(void *context) {
  nccl_link *link = context;
  dispose(link, link->nccl->ncclCommAbort, ABORT_WAIT_SECONDS);
  return !link->is_adopted;
}

/* One that is still starting, or has failed, can only be aborted. */
static void release(void *context) {
  nccl_link *link = context;
  bool is_ready = false;
  if (!link->is_adopted && link->comm && !embq_cuda_was_left_behind() &&
      !poll_state(link, &is_ready) && is_ready)
    dispose(link, link->nccl->ncclCommDestroy, DESTROY_WAIT_SECONDS);
  else
    (void)give_up(link);
  free(context);
}

static embq_status fill_table(embq_transport *transport, nccl_link *link, const char *failure) {
  if (failure) {
    embq_set_error("%s", failure);
    (void)give_up(link);
    free(link);
    return EMBQ_ERROR_DEVICE;
  }
  transport->context = link;
  transport->start = start;
  transport->poll = poll_state;
  transport->abort = give_up;
  transport->free = release;
  return EMBQ_OK;
}

static embq_status load_recent_copy(void) {
  EMBQ_TRY(embq_cuda_check_process());
  EMBQ_TRY(embq_load_library(&our_copy));
  int version = 0;
  if (ours.ncclGetVersion(&version) == EMBQ_NCCL_SUCCESS && version >= LEAST_VERSION)
    return EMBQ_OK;
  return EMBQ_FAIL(EMBQ_ERROR_DEVICE,
                   "this NCCL is %d.%d, and embq needs 2.27 to make a communicator; PyTorch brings "
                   "an older one before its 2.8. Install one beside it, as with `pip install "
                   "--no-deps --target DIR 'nvidia-nccl-cu%d>=2.27'`, and start the program with "
                   "EMBQ_NCCL=DIR/nvidia/nccl/lib/libnccl.so.2",
                   version / 10000, version / 100 % 100, CUDART_VERSION / 1000);
}

embq_status embq_cuda_nccl_make_id(embq_nccl_id *id) {
  EMBQ_TRY(load_recent_copy());
  nccl_link link = {.nccl = &ours};
  const char *failure = describe(&link, ours.ncclGetUniqueId(id), "make an id");
  return failure ? EMBQ_FAIL(EMBQ_ERROR_DEVICE, "%s", failure) : EMBQ_OK;
}

embq_status embq_cuda_nccl_open(embq_transport *transport, const embq_nccl_id *id, bool blocking) {
  EMBQ_TRY(load_recent_copy());
  nccl_link *link;
  EMBQ_TRY_ALLOC(link, embq_alloc_array(1, sizeof *link));
  *link = (nccl_link){&ours, .gpu = transport->device.index};
  embq_nccl_config config = {sizeof config, EMBQ_NCCL_CONFIG_MAGIC, EMBQ_NCCL_CONFIG_VERSION,
                             .blocking = blocking};
  const int result =
      ours.ncclCommInitRankConfig(&link->comm, transport->ranks, *id, transport->rank, &config);
  return fill_table(transport, link, describe(link, result, "start"));
}

embq_status embq_cuda_nccl_adopt(embq_transport *transport, void *comm) {
  EMBQ_TRY(embq_cuda_check_process());
  EMBQ_TRY(embq_load_library(&our_copy));
  if (our_copy.is_second_copy)
    EMBQ_TRY(embq_load_library(&programs_copy));
  nccl_link *link;
  EMBQ_TRY_ALLOC(link, embq_alloc_array(1, sizeof *link));
  *link = (nccl_link){our_copy.is_second_copy ? &programs : &ours, comm, .is_adopted = true};
  transport->device = embq_cuda(0);
  int result = link->nccl->ncclCommCount(comm, &transport->ranks);
  if (result == EMBQ_NCCL_SUCCESS)
    result = link->nccl->ncclCommUserRank(comm, &transport->rank);
  if (result == EMBQ_NCCL_SUCCESS)
    result = link->nccl->ncclCommCuDevice(comm, &transport->device.index);
  return fill_table(transport, link, describe(link, result, "describe the communicator"));
}

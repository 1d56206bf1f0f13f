#include "host/cli/ranks.h"

#include "embq/mpi.h"
#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/cli/console.h"
#include "host/threads/deadline.h"
#include "host/threads/thread_pool.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define MPI_LIBRARY "libembq_mpi.so." EMBQ_MAJOR_TEXT

embq_status cli_get_rank_devices(cli_call *call, embq_device **devices, int32_t *count) {
  EMBQ_TRY(cli_get_devices(call, devices, count));
  for (int32_t rank = 0; rank < *count; rank++) {
    const embq_device device = (*devices)[rank];
    if (device.kind != (*devices)->kind || device.kind == EMBQ_DEVICE_META)
      return CLI_FAIL_USAGE(call, "--devices must be all cpu, or all GPUs");
    for (int32_t other = 0; other < rank && device.kind == EMBQ_DEVICE_CUDA; other++)
      if ((*devices)[other].index == device.index)
        return CLI_FAIL_USAGE(
            call, "--devices has cuda:%d twice, and NCCL needs a GPU for each rank", device.index);
  }
  return EMBQ_OK;
}

static embq_status read_devices(cli_ranks *ranks, cli_call *call) {
  if (cli_get(call, "--device") || cli_get(call, "--id-file"))
    return CLI_FAIL_USAGE(call, "--devices does not go with --device or --id-file");
  EMBQ_TRY(cli_get_rank_devices(call, &ranks->devices, &ranks->count));
  for (int32_t rank = 0; rank < ranks->count; rank++)
    EMBQ_TRY(embq_device_check(ranks->devices[rank]));
  embq_launch launch = {.struct_size = sizeof launch};
  if (embq_get_launch(&launch) == EMBQ_OK && launch.ranks > 1 && launch.rank == 0)
    cli_say("warning: with --devices, each of the %d processes that %s started does the whole job",
            launch.ranks, launch.launcher);
  return EMBQ_OK;
}

static embq_status read_launch(cli_ranks *ranks, cli_call *call) {
  embq_launch *launch = &ranks->launch;
  launch->struct_size = sizeof *launch;
  EMBQ_TRY(embq_get_launch(launch));
  if (!*launch->launcher ||
      (launch->ranks == 1 && !cli_get(call, "--shard") && !cli_get(call, "--plan")))
    return EMBQ_OK;
  ranks->count = launch->ranks;
  const char *named = cli_get(call, "--device");
  embq_device usual;
  EMBQ_TRY(cli_get_device(call, &usual));
  if (usual.kind != EMBQ_DEVICE_CUDA || (named && strchr(named, ':')))
    launch->device = usual;
  if (launch->device.kind == EMBQ_DEVICE_META)
    return CLI_FAIL_USAGE(call, "ranks run on the cpu or on GPUs, not on meta");
  EMBQ_TRY_AS(embq_device_check(launch->device), "rank %d", launch->rank);
  return EMBQ_OK;
}

embq_status cli_ranks_find(cli_ranks *ranks, cli_call *call) {
  int64_t seconds = EMBQ_DEFAULT_TIMEOUT_MS / 1000;
  EMBQ_TRY(cli_get_integer(call, "--timeout", 1, INT32_MAX, &seconds));
  ranks->options = (embq_communicator_options){sizeof ranks->options, .timeout_ms = 1000 * seconds};
  ranks->binds = cli_get(call, "--bind");
  return cli_get(call, "--devices") ? read_devices(ranks, call) : read_launch(ranks, call);
}

void cli_ranks_free(cli_ranks *ranks) {
  free(ranks->devices);
}

static embq_status start_mpi(const cli_ranks *ranks, void *library) {
  const char *(*start)(bool *);
  void *symbol = dlsym(library, "embq_mpi_start");
  if (!symbol)
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE, MPI_LIBRARY " is of another release: %s", dlerror());
  memcpy(&start, &symbol, sizeof symbol);
  embq_deadline deadline = embq_deadline_after(ranks->options.timeout_ms);
  do {
    bool is_ready;
    const char *failure = start(&is_ready);
    if (failure || is_ready)
      return failure ? EMBQ_FAIL(EMBQ_ERROR_PEER, "%s", failure) : EMBQ_OK;
    EMBQ_TRY(embq_mind_wait(&deadline, "all %d ranks to start MPI, on rank %d", ranks->count,
                            ranks->launch.rank));
  } while (embq_pause(&deadline));
  return EMBQ_FAIL(EMBQ_ERROR_PEER,
                   "rank %d of %d timed out after %g s: another rank has not started MPI",
                   ranks->launch.rank, ranks->count, deadline.seconds);
}

static embq_status join_over_mpi(const cli_ranks *ranks, embq_communicator **communicator) {
  if (strcmp(ranks->launch.launcher, "torchrun") == 0)
    return EMBQ_FAIL_ARGUMENT(
        "processes on the cpu need MPI, so start them with mpirun, not torchrun; "
        "or use --devices cpu,cpu,... in one process");
  /* Open MPI's own plug-ins look for its symbols in the global scope. */
  void *library = dlopen(MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
  void *symbol = library ? dlsym(library, "embq_mpi_transport") : NULL;
  if (!symbol)
    return EMBQ_FAIL(EMBQ_ERROR_DEVICE,
                     "processes on the cpu need the MPI transport: %s; install "
                     "MPI's development files, such as libopenmpi-dev, and build embq again",
                     dlerror());
  EMBQ_TRY(start_mpi(ranks, library));
  const char *(*make_transport)(embq_transport *, const void *);
  memcpy(&make_transport, &symbol, sizeof symbol);
  embq_transport transport = {.struct_size = sizeof transport};
  const char *failure = make_transport(&transport, NULL);
  if (failure)
    return EMBQ_FAIL(EMBQ_ERROR_PEER, "%s", failure);
  EMBQ_TRY(embq_communicator_create(communicator, &transport, &ranks->options));
  if (transport.ranks != ranks->count)
    return EMBQ_FAIL(EMBQ_ERROR_PEER,
                     "%s started %d ranks, but MPI sees %d; embq may have been built "
                     "for another MPI",
                     ranks->launch.launcher, ranks->count, transport.ranks);
  return EMBQ_OK;
}

static embq_status join_over_nccl(const cli_ranks *ranks, const cli_call *call,
                                  embq_communicator **communicator) {
  const embq_launch *launch = &ranks->launch;
  const char *named = cli_get(call, "--id-file");
  char *path;
  EMBQ_TRY_ALLOC(path, named ? embq_copy_text(named)
                             : embq_join_text(cli_get(call, "--output"), ".nccl-id"));
  embq_nccl_id id;
  const embq_status status =
      embq_nccl_share_id(&id, path, launch->rank, launch->ranks, &ranks->options);
  free(path);
  EMBQ_TRY(status);
  return embq_communicator_create_nccl(communicator, &id, launch->rank, launch->ranks,
                                       launch->device, &ranks->options);
}

static embq_status run_launched(const cli_ranks *ranks, const cli_call *call, cli_rank_body *body,
                                void *context) {
  const embq_launch *launch = &ranks->launch;
  if (launch->rank == 0)
    cli_say("%s started %d rank%s; rank 0 is on %s", launch->launcher, launch->ranks,
            embq_plural(launch->ranks), embq_device_to_name(launch->device).text);
  if (ranks->binds)
    EMBQ_TRY(embq_bind_thread(launch->device));
  embq_communicator *communicator = NULL;
  embq_status status = launch->device.kind == EMBQ_DEVICE_CPU
                           ? join_over_mpi(ranks, &communicator)
                           : join_over_nccl(ranks, call, &communicator);
  if (status == EMBQ_OK)
    status = body(context, communicator);
  embq_communicator_free(communicator);
  return status;
}

typedef struct team {
  const cli_ranks *ranks;
  cli_rank_body *body;
  void *context;
  embq_nccl_id id;
  embq_communicator **communicators;
  pthread_mutex_t lock; /* held until every thread has started, and then for the failure */
  _Atomic int32_t joined;
  bool is_whole;
  embq_status status;
  embq_saved_error error;
} team;

static embq_status work_as(team *all, int32_t rank) {
  const embq_device device = all->ranks->devices[rank];
  embq_communicator **own = &all->communicators[rank];
  if (!*own)
    EMBQ_TRY(embq_communicator_create_nccl(own, &all->id, rank, all->ranks->count, device,
                                           &all->ranks->options));
  EMBQ_TRY(embq_communicator_agree(*own, all->ranks->binds ? embq_bind_thread(device) : EMBQ_OK));
  return all->body(all->context, *own);
}

static void *work(void *argument) {
  team *all = argument;
  const int32_t rank = all->joined++;
  pthread_mutex_lock(&all->lock);
  pthread_mutex_unlock(&all->lock);
  const embq_status status = all->is_whole ? work_as(all, rank) : EMBQ_OK;
  pthread_mutex_lock(&all->lock);
  if (status != EMBQ_OK && (all->status == EMBQ_OK || all->status == EMBQ_ERROR_PEER)) {
    all->status = status;
    all->error = embq_save_error();
  }
  pthread_mutex_unlock(&all->lock);
  return NULL;
}

static embq_status run_team(team *all, pthread_t *threads) {
  const cli_ranks *ranks = all->ranks;
  EMBQ_TRY(ranks->devices->kind == EMBQ_DEVICE_CPU
               ? embq_communicator_create_threads(all->communicators, ranks->count, &ranks->options)
               : embq_nccl_make_id(&all->id));
  pthread_mutex_lock(&all->lock);
  int32_t started = 0;
  while (started < ranks->count && embq_start_thread(&threads[started], work, all))
    started++;
  all->is_whole = started == ranks->count;
  pthread_mutex_unlock(&all->lock);
  while (started > 0)
    pthread_join(threads[--started], NULL);
  for (int32_t rank = 0; rank < ranks->count; rank++)
    embq_communicator_free(all->communicators[rank]);
  embq_restore_error(&all->error);
  return all->is_whole ? all->status
                       : EMBQ_FAIL(EMBQ_ERROR_MEMORY, "cannot start a thread for each rank");
}

embq_status cli_ranks_run(const cli_ranks *ranks, const cli_call *call, cli_rank_body *body,
                          void *context) {
  if (!ranks->devices)
    return run_launched(ranks, call, body, context);
  team all = {ranks, body, context,
              .communicators = embq_alloc_array(ranks->count, sizeof(embq_communicator *)),
              .lock = PTHREAD_MUTEX_INITIALIZER};
  pthread_t *threads = embq_alloc_array(ranks->count, sizeof *threads);
  const embq_status status =
      threads && all.communicators ? run_team(&all, threads) : EMBQ_ERROR_MEMORY;
  free(threads);
  free(all.communicators);
  return status;
}

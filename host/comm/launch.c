/* Learning this process's rank from whatever started it. */
#include "embq/communicator.h"
#include "embq/plan.h"
#include "host/base/error.h"
#include "host/base/sized_struct.h"
#include "host/base/sizes.h"
#include "host/base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct launcher {
  const char *name;
  const char *ranks;
  const char *rank;
  const char *local_rank;
} launcher;

/* The innermost first: srun may start torchrun or mpirun. SLURM_NTASKS would not do, since a batch
 * script's one process has it too. */
static const launcher launchers[] = {
    {"torchrun", "WORLD_SIZE", "RANK", "LOCAL_RANK"},
    {"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"mpirun", "PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"},
    {"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"}};

static embq_status read_number(const char *name, int32_t least, int32_t most, int32_t *number) {
  const char *text = getenv(name);
  int64_t value;
  if (!text || !embq_parse_int64(text, &value) || value < least || value > most)
    return EMBQ_FAIL_ARGUMENT("%s is '%s', and must be a number from %d to %d", name,
                              text ? text : "", least, most);
  *number = (int32_t)value;
  return EMBQ_OK;
}

static embq_status read_variables(embq_launch *launch) {
  for (const launcher *next = launchers; next < launchers + EMBQ_COUNT_OF(launchers); next++) {
    if (!getenv(next->ranks) || !getenv(next->rank) || !getenv(next->local_rank))
      continue;
    (void)snprintf(launch->launcher, sizeof launch->launcher, "%s", next->name);
    EMBQ_TRY(read_number(next->ranks, 1, EMBQ_MAX_RANKS, &launch->ranks));
    EMBQ_TRY(read_number(next->rank, 0, launch->ranks - 1, &launch->rank));
    return read_number(next->local_rank, 0, launch->ranks - 1, &launch->local_rank);
  }
  if (getenv("WORLD_SIZE") && getenv("RANK"))
    return EMBQ_FAIL_ARGUMENT("WORLD_SIZE and RANK are set, but LOCAL_RANK is not");
  return EMBQ_OK;
}

/* Slurm writes COUNT or TYPE:COUNT. It gives 0 if the job did not ask for GPUs by the task. */
static int64_t gpus_per_task(void) {
  const char *text = getenv("SLURM_GPUS_PER_TASK");
  const char *colon = text ? strrchr(text, ':') : NULL;
  int64_t count;
  return text && embq_parse_int64(colon ? colon + 1 : text, &count) && count > 0 ? count : 0;
}

/* srun may show a task only its own GPUs, or those that it shares with a few others. */
static int32_t choose_gpu(const embq_launch *launch, int32_t visible) {
  if (strcmp(launch->launcher, "srun") != 0)
    return visible == 1 ? 0 : launch->local_rank;
  const int64_t own = gpus_per_task();
  if (own == 0)
    return launch->local_rank % visible;
  return own >= visible ? 0 : (int32_t)(launch->local_rank * own % visible);
}

embq_status embq_get_launch(embq_launch *launch) {
  embq_launch ours = {.ranks = 1};
  EMBQ_TRY(read_variables(&ours));
  int32_t gpus;
  (void)embq_cuda_device_count(&gpus);
  ours.device = gpus == 0 ? embq_cpu() : embq_cuda(choose_gpu(&ours, gpus));
  return embq_struct_write(launch, &ours, sizeof ours, "launch");
}

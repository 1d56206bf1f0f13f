/* One rank's lookups, and the buffers that they run in. */
#ifndef EMBQ_TRITON_RANK_H
#define EMBQ_TRITON_RANK_H

#include "host/triton/merged.h"

/* A zeroed one is empty. */
typedef struct triton_rank {
  const triton_settings *settings;
  embq_device device;
  void *stream;
  embq_communicator *communicator; /* the caller sets it, and the rank frees it */
  embq_lookup **lookups;           /* [groups, sizes]: rank.c explains the sizes */
  triton_merged merged;
  void *inputs; /* on a GPU, the copy of the merged ones */
  void *workspace;
  size_t workspace_bytes;
  void **results; /* these two for each group */
  embq_batch *batches;

  /* What the last run met. */
  embq_status status;
  plugin_error error;
  int64_t unknown_keys;
} triton_rank;

/* The caller frees it, also after a failure. */
embq_status triton_rank_create(triton_rank *rank, const triton_settings *settings,
                               embq_device device);

/* With a communicator it is collective. */
embq_status triton_rank_create_lookups(triton_rank *rank, const embq_model *model);

void triton_rank_free(triton_rank *rank);

/* Merges its requests into `batches`, whose outputs are `results`. If that fails, it notes the
 * fault and will bring an empty batch. */
void triton_rank_prepare(triton_rank *rank);

/* The last size that holds its batch for a group. */
int triton_rank_smallest_size(const triton_rank *rank, int64_t group);

/* Runs each group's lookup of the given size, and waits. It notes its requests' faults, and itself
 * fails only if the rank has. */
embq_status triton_rank_run(triton_rank *rank, const int *sizes);

/* Notes the thread's error, unless it has a fault already. */
void triton_rank_note_fault(triton_rank *rank, embq_status status);

#endif

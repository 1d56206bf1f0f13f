/* What a checkpoint is written from: its manifest, and a producer of its rows. */
#ifndef EMBQ_CHECKPOINT_WRITE_WRITE_JOB_H
#define EMBQ_CHECKPOINT_WRITE_WRITE_JOB_H

#include "host/base/progress.h"
#include "host/checkpoint/read/checkpoint_read.h"

/* Fills `rows`, which are whole portable rows on the CPU, from `first_row` of the pending
 * manifest's entry `index`. Pieces are asked for in order, have up to 16 MiB, and never come from a
 * meta table. */
typedef embq_status embq_row_producer(void *context, int64_t index, int64_t first_row,
                                      const embq_view *rows);

/* The same for one shard's own rows, counted from its first. */
typedef embq_status embq_shard_producer(void *context, int64_t index, int64_t shard,
                                        int64_t first_row, const embq_view *rows);

typedef struct embq_write_job {
  const char *path;
  embq_manifest *pending; /* writing leaves it fit only to be counted and freed */
  embq_row_producer *produce;
  void *context;
  bool discard_stored_rows;
  const embq_checkpoint *source; /* what the rows come from, or NULL */
  /* In a collective save, instead of `produce`. A rank writes every `ranks`th file from its own. */
  embq_shard_producer *produce_shard;
  int32_t rank;
  int32_t ranks;
  embq_tracker *tracker; /* hears of a wait for another writer; may be NULL */
  int64_t *version;      /* gets the checkpoint's once it stands; may be NULL */
  bool adds_delta;       /* to `source`, whose files therefore stay */
} embq_write_job;

#endif

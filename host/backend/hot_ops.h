/* The operations on hot rows, which host/format/hot_image.h describes. */
#ifndef EMBQ_BACKEND_HOT_OPS_H
#define EMBQ_BACKEND_HOT_OPS_H

#include "host/backend/lookup_job.h"

/* The bags of one of an owner's features. */
typedef struct embq_located_span {
  embq_hot_image hot;
  int32_t first_bag;
  int32_t bags;
  int32_t first_position; /* of the room for its ids */
  int32_t end_position;
  int32_t rows; /* of its shard */
} embq_located_span;

/* Turning the ids of an owner's requests into row numbers that reach the slots. The pointers are to
 * the device's memory. An aborted NCCL may leave anything in the inbox, and pooling cannot bound
 * such numbers. So ids are held to their shard here, and offsets to their span. */
typedef struct embq_locate_job {
  const embq_located_span *spans;
  int64_t *rows;
  int32_t span_count;
  int32_t most_ids;    /* of any span */
  bool bounds_offsets; /* they were received, and go to their own places in `rows` */
} embq_locate_job;

/* For changes in pinned memory. */
typedef embq_status embq_slot_step(const embq_hot_image *hot, const embq_slot_change *changes,
                                   int64_t count, void *stream);

/* All but the first queue their work. Those of a refresh may run beside lookups. */
typedef struct embq_hot_ops {
  embq_status (*prepare)(void); /* does ahead of time whatever the others would wait for */

  /* These two write to pinned memory. The second empties those places of the ring. */
  embq_status (*read_counters)(const embq_hot_image *hot, embq_hot_counters *counters,
                               void *stream);
  embq_status (*take_samples)(const embq_hot_image *hot, uint32_t first, uint32_t count,
                              uint32_t *samples, void *stream);
  embq_slot_step *clear_tags;
  embq_slot_step *fill_slots;
  embq_slot_step *set_tags;

  /* Copies every hot row from the host again. No lookup runs. */
  embq_status (*reload_slots)(const embq_hot_image *hot, void *stream);

  embq_status (*locate)(const embq_locate_job *job, const embq_lookup_job *owned, void *stream);
} embq_hot_ops;

#endif

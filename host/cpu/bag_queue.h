/* Bags on their way to the pooling kernels. Their ids are checked and turned into one list of rows,
 * whatever their features, so that the kernels prefetch across the borders of bags and tables. */
#ifndef EMBQ_CPU_BAG_QUEUE_H
#define EMBQ_CPU_BAG_QUEUE_H

#include "host/cpu/lookahead.h"

/* Consecutive bags of one feature. */
typedef struct embq_bag_run {
  const embq_feature_spec *feature;
  int32_t first_bag;
  int32_t count;
  embq_pooled_output output;
} embq_bag_run;

/* Small enough to stay in the first-level cache, beside the rows. */
enum { EMBQ_LISTED_ROWS = 1024, EMBQ_LISTED_BAGS = 512, EMBQ_LISTED_PIECES = 32 };

typedef struct embq_bag_list {
  int32_t bag_count;
  int32_t piece_count;
  int32_t borders[EMBQ_LISTED_BAGS + 1];
  embq_pool_piece pieces[EMBQ_LISTED_PIECES];
  const uint8_t *rows[EMBQ_LISTED_ROWS + EMBQ_MOST_ROWS_AHEAD];
  float weights[EMBQ_LISTED_ROWS];
} embq_bag_list;

/* A full list waits for the next one, whose first rows it prefetches. */
typedef struct embq_bag_queue {
  const embq_cpu_kernels *kernels;
  const embq_lookup_job *job;
  bool is_far;
  embq_bag_list *filling;
  embq_bag_list *waiting;
  embq_row_shape last_shape;
  int32_t unforeseen_rows; /* that come next, and that no kernel will have prefetched whole */
  embq_bag_list lists[2];
  _Alignas(EMBQ_CACHE_LINE_BYTES) float carried[EMBQ_CARRIED_COLUMNS];
} embq_bag_queue;

/* `is_far` says that the rows are unlikely to be in the cache. */
void embq_start_queue(embq_bag_queue *queue, const embq_cpu_kernels *kernels,
                      const embq_lookup_job *job, bool is_far);

/* Returns whether it met a bad id or a bad bag, which the caller finds and describes. */
bool embq_queue_bags(embq_bag_queue *queue, const embq_bag_run *run);

/* Pools whatever is still queued. */
void embq_finish_queue(embq_bag_queue *queue);

#endif

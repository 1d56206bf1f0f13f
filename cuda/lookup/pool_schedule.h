/* Choosing the kernels for a pooled batch, from what the host knows without waiting: the features'
 * hints, the batch's sizes and the GPU's. A wrong choice costs only time. */
#ifndef EMBQ_CUDA_LOOKUP_POOL_SCHEDULE_H
#define EMBQ_CUDA_LOOKUP_POOL_SCHEDULE_H

#include "cuda/lookup/pool_units.h"

typedef struct embq_scheduled_feature {
  double ids_per_bag; /* a hint, or 0 */
  int32_t index;
  bool is_trellis;
  int32_t units_before; /* of the features that come earlier */
  int64_t lanes_before;
} embq_scheduled_feature;

/* The features lie in the order of their units: long bags, no hint, short bags, and then the same
 * for the trellis formats. So those for a short kernel are always the last of their kind. */
typedef struct embq_pool_schedule {
  embq_scheduled_feature *features; /* and one more, with the totals */
  int32_t count;
  int32_t first_trellis;
  int32_t unhinted;
  double hinted_ids; /* in a sample */
  bool trusts_id_count;
  int64_t wave_threads;  /* that the GPU runs at once */
  embq_pool_path forced; /* or EMBQ_POOL_PATHS */
} embq_pool_schedule;

enum { EMBQ_MOST_POOL_LAUNCHES = 4 };

/* It is for the current device. The caller frees schedule->features, also after a failure. */
embq_status embq_schedule_pooling(const embq_lookup_spec *spec, embq_pool_schedule *schedule);

embq_status embq_list_pool_units(const embq_lookup_spec *spec, const embq_pool_schedule *schedule,
                                 embq_kernel_arguments *arguments);

/* The job has samples. Gives the number of launches. */
int embq_choose_pooling(const embq_pool_schedule *schedule, const embq_lookup_job *job,
                        embq_pool_launch launches[EMBQ_MOST_POOL_LAUNCHES]);

#endif

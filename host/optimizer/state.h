/* An optimizer's state, for the host to read and write. */
#ifndef EMBQ_OPTIMIZER_STATE_H
#define EMBQ_OPTIMIZER_STATE_H

#include "host/optimizer/optimizer.h"

typedef enum embq_state_kind { EMBQ_STATE_SUMS, EMBQ_STATE_REMAINDER } embq_state_kind;

/* Waits for the steps that are queued, though not for a rank past the timeout. The functions below
 * need that, and take no lock. */
embq_status embq_await_steps(const embq_optimizer *optimizer);

embq_status embq_read_settings(const embq_optimizer *optimizer, embq_step_settings *settings);

/* It also gives the device the tables' seeds. */
embq_status embq_write_settings(embq_optimizer *optimizer, int64_t steps, float eps);

/* The region that a shard has. The sums have one column, which each column shard has. */
embq_region embq_state_extent(const embq_held_shard *held, embq_state_kind kind);

/* Whether this rank has all of a region. */
bool embq_holds_state(const embq_trained_table *trained, embq_state_kind kind,
                      const embq_region *region);

/* These two copy as much of the region as this rank has. On the host its rows are `stride` bytes
 * apart. Writing changes them there meanwhile. */
embq_status embq_read_state(const embq_optimizer *optimizer, const embq_trained_table *trained,
                            embq_state_kind kind, const embq_region *region, void *data,
                            int64_t stride);
embq_status embq_write_state(const embq_optimizer *optimizer, const embq_trained_table *trained,
                             embq_state_kind kind, const embq_region *region, void *data,
                             int64_t stride);

/* Fails with `refusal` for the first element that no step could have left. */
embq_status embq_check_state(embq_state_kind kind, const embq_region *region, const void *data,
                             int64_t stride, embq_status refusal);

/* For those of a save's or a load's options. */
embq_status embq_check_optimizer_list(embq_optimizer *const *optimizers, int64_t count);

/* Fails unless the optimizer trains that table. */
embq_status embq_find_trained(const embq_optimizer *optimizer, const embq_table *table,
                              embq_trained_table **trained);

#endif

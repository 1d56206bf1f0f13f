/* Finding the shards that an optimizer trains on this rank, and giving them their state and keys.
 */
#ifndef EMBQ_OPTIMIZER_TRAINED_TABLES_H
#define EMBQ_OPTIMIZER_TRAINED_TABLES_H

#include "host/optimizer/optimizer.h"

/* Refuses what cannot be trained. `remainder_rows` is as in the options. */
embq_status embq_list_trained_tables(embq_optimizer *optimizer, const int64_t *remainder_rows);

/* Once all ranks have listed theirs: refuses rows that are here but that no rank would train here.
 */
embq_status embq_check_none_is_left_behind(const embq_optimizer *optimizer);

/* Sets the shards' facts, but for their ranges. */
embq_status embq_allocate_state(embq_optimizer *optimizer, const embq_scope *scope);

/* Tells the device of the facts, with the tables' seeds as they now are. No step is queued. */
embq_status embq_upload_shards(embq_optimizer *optimizer, const embq_scope *scope);

void embq_free_trained_tables(embq_optimizer *optimizer);

/* The one with that number in the plan, which this rank holds. */
embq_held_shard *embq_find_held(const embq_trained_table *trained, int64_t number);

#endif

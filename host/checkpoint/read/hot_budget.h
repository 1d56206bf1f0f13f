/* Sharing a load's hot_bytes among its new tables. */
#ifndef EMBQ_CHECKPOINT_READ_HOT_BUDGET_H
#define EMBQ_CHECKPOINT_READ_HOT_BUDGET_H

#include "embq/checkpoint.h"
#include "host/model/model.h"

/* The tables are still on meta. Each GPU's shards divide the bytes among themselves. */
embq_status embq_deal_hot_bytes(const embq_model_entry *entries, int64_t count,
                                const embq_load_options *options);

#endif

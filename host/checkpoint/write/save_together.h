/* The collective save. */
#ifndef EMBQ_CHECKPOINT_WRITE_SAVE_TOGETHER_H
#define EMBQ_CHECKPOINT_WRITE_SAVE_TOGETHER_H

#include "embq/checkpoint.h"
#include "host/base/progress.h"
#include "host/checkpoint/write/saved_entry.h"

/* `pending` has each table's shards whether or not this rank holds them, and `entries` an entry for
 * each of its tables. `status` is that of making them, which the other ranks must hear of. */
embq_status embq_save_together(const char *path, embq_manifest *pending,
                               const embq_saved_entry *entries, const embq_save_options *options,
                               embq_tracker *tracker, embq_status status);

#endif

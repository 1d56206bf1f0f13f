/* The collective save. */
#ifndef EMBQ_IO_SAVE_TOGETHER_H
#define EMBQ_IO_SAVE_TOGETHER_H

#include "embq/checkpoint.h"
#include "host/io/manifest.h"

/* `draft` has each table's shards whether or not this rank holds them, and `tables` an entry for
 * each of its tables. `status` is that of making them, which the other ranks must hear of. */
embq_status embq_save_together(const char *path, embq_manifest *draft,
                               const embq_table *const *tables, const embq_save_options *options,
                               embq_status status);

#endif

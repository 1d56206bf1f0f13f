/* Planning the manifest of a checkpoint that is about to be written: its tables, and each shard's
 * region and file_index. */
#ifndef EMBQ_CHECKPOINT_MANIFEST_PENDING_MANIFEST_H
#define EMBQ_CHECKPOINT_MANIFEST_PENDING_MANIFEST_H

#include "embq/checkpoint.h"
#include "host/checkpoint/manifest/manifest.h"

/* Appends a copy of a table or, after all the tables, of a row tensor. If it has no shards and is
 * not meta, it gets one in the first file. */
embq_status embq_pending_add(embq_manifest *pending, const embq_stored_table *table);

embq_status embq_pending_add_alias(embq_stored_table *table, const char *alias);

/* Sets the outline of a table's mapping from its `map`. */
embq_status embq_outline_pending_mapping(embq_stored_table *table);

/* Adds everything in `source`, which outlives the pending manifest. */
embq_status embq_pending_copy(embq_manifest *pending, const embq_manifest *source);

/* Gives a table room for `count` new shards, in files 0 and up. The caller sets their regions. */
embq_status embq_pending_replace_shards(embq_stored_table *table, int64_t count);

/* Makes one shard of those that have the same rows. Returns whether there were any. */
bool embq_pending_join_columns(embq_stored_table *table);

/* Cuts the tables as the options' sharding or plan says, if they have one. */
embq_status embq_pending_lay_out(embq_manifest *pending, const embq_save_options *options);

/* Changes the rows of a table, its row tensors and its remainder, which grows only if it was whole.
 * The last shards take up the difference. */
embq_status embq_pending_resize(embq_manifest *pending, int64_t index, int64_t rows);

/* Makes a table and its row tensors meta. */
void embq_pending_drop_rows(embq_manifest *pending, int64_t index);

#endif

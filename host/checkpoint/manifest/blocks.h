/* Rows are checksummed in blocks, and streamed in pieces of whole blocks. */
#ifndef EMBQ_CHECKPOINT_MANIFEST_BLOCKS_H
#define EMBQ_CHECKPOINT_MANIFEST_BLOCKS_H

#include "host/checkpoint/manifest/manifest.h"

/* The block size that new checkpoints get: about 1 MiB of whole rows. A table's column shards all
 * have it, so that their blocks line up. */
static inline int64_t embq_default_block_rows(const embq_stored_table *table) {
  return embq_max(1, EMBQ_MIB / embq_stored_row_bytes(table));
}

/* How many rows come to about 16 MiB as fp32 values, so that converting needs little memory. */
static inline int64_t embq_piece_rows(const embq_stored_table *table) {
  return 16 * EMBQ_MIB / embq_max(table->dim * 4, embq_stored_row_bytes(table));
}

/* Where to end a piece of about `rows` rows from `first_row`, so that no block is read twice. It
 * passes that size by less than a block, and may lie past the table's end. */
int64_t embq_piece_end(const embq_stored_table *table, int64_t first_row, int64_t rows);

#endif

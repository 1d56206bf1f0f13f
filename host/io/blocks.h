/* Rows are checksummed in blocks, and streamed in pieces of whole blocks. */
#ifndef EMBQ_IO_BLOCKS_H
#define EMBQ_IO_BLOCKS_H

#include "host/io/manifest.h"

uint64_t embq_hash_block(const void *data, int64_t bytes);

/* The block size that new checkpoints get: about 1 MiB. */
static inline int64_t embq_default_block_rows(const embq_stored_table *table) {
  return embq_max(1, EMBQ_MIB / embq_stored_row_bytes(table));
}

/* Whole blocks that come to about 16 MiB as fp32 values, so that streaming needs little memory. */
static inline int64_t embq_piece_rows(const embq_stored_table *table) {
  const int64_t block_rows =
      table->shard_count ? table->shards->block_rows : embq_default_block_rows(table);
  const int64_t widest_row = embq_max(table->dim * 4, embq_stored_row_bytes(table));
  return embq_min(table->rows, embq_round_up(16 * EMBQ_MIB / widest_row, block_rows));
}

#endif

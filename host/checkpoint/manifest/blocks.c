#include "host/checkpoint/manifest/blocks.h"

int64_t embq_piece_end(const embq_stored_table *table, int64_t first_row, int64_t rows) {
  const int64_t end = first_row + rows;
  const embq_span near = embq_tiles_near(table->shards, table->shard_count, sizeof *table->shards,
                                         &(embq_region){end, 1, 0, table->dim});
  for (int64_t index = near.first; index < near.end; index++) {
    const embq_stored_shard *shard = &table->shards[index];
    if (end < shard->region.first_row || end >= embq_end_row(&shard->region))
      continue;
    const int64_t border = end - (end - shard->region.first_row) % shard->block_rows;
    return border > first_row ? border
                              : embq_min(border + shard->block_rows, embq_end_row(&shard->region));
  }
  return end;
}

#include "host/io/checkpoint_read.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/io/blocks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct shard_reader {
  const embq_safetensors *file;
  const embq_tensor *tensor;
  const embq_stored_shard *shard;
  int64_t row_bytes;
} shard_reader;

static int64_t rows_in_block(const embq_stored_shard *shard, int64_t block) {
  return embq_min(shard->block_rows, shard->rows - block * shard->block_rows);
}

static embq_status read_block(const shard_reader *reader, int64_t block, void *data) {
  const embq_stored_shard *shard = reader->shard;
  const int64_t first = block * shard->block_rows;
  const int64_t rows = rows_in_block(shard, block);
  EMBQ_TRY(embq_safetensors_read_rows(reader->file, reader->tensor, first, rows, data));
  if (embq_hash_block(data, rows * reader->row_bytes) == shard->hashes[block])
    return EMBQ_OK;
  return EMBQ_FAIL(
      EMBQ_ERROR_FILE, "'%s' is damaged: rows %" PRId64 " to %" PRId64 " fail their checksum",
      reader->file->file.path, shard->first_row + first, shard->first_row + first + rows - 1);
}

static embq_status read_part_of_block(const shard_reader *reader, int64_t block, int64_t skipped,
                                      int64_t rows, void *data) {
  uint8_t *whole;
  EMBQ_TRY_ALLOC(whole,
                 embq_alloc_payload(rows_in_block(reader->shard, block) * reader->row_bytes));
  const embq_status status = read_block(reader, block, whole);
  if (status == EMBQ_OK)
    memcpy(data, whole + skipped * reader->row_bytes, (size_t)(rows * reader->row_bytes));
  free(whole);
  return status;
}

/* `begin` and `end` count from the shard's first row. */
static embq_status read_shard(const shard_reader *reader, int64_t begin, int64_t end,
                              uint8_t *data) {
  for (int64_t row = begin, rows; row < end; row += rows) {
    const int64_t block = row / reader->shard->block_rows;
    const int64_t skipped = row % reader->shard->block_rows;
    const int64_t whole = rows_in_block(reader->shard, block);
    rows = embq_min(whole - skipped, end - row);
    uint8_t *target = data + (row - begin) * reader->row_bytes;
    EMBQ_TRY(rows == whole ? read_block(reader, block, target)
                           : read_part_of_block(reader, block, skipped, rows, target));
  }
  return EMBQ_OK;
}

embq_status embq_checkpoint_read_rows(const embq_checkpoint *checkpoint,
                                      const embq_stored_table *table, int64_t first_row,
                                      int64_t rows, void *data) {
  for (int64_t index = 0; index < table->shard_count; index++) {
    const embq_stored_shard *shard = &table->shards[index];
    const int64_t begin = embq_max(first_row, shard->first_row);
    const int64_t end = embq_min(first_row + rows, shard->first_row + shard->rows);
    if (begin >= end)
      continue;
    const embq_safetensors *file =
        &checkpoint->files[embq_name_index_find(&checkpoint->file_names, shard->file)];
    const shard_reader reader = {file,
                                 &file->tensors[embq_name_index_find(&file->names, shard->tensor)],
                                 shard, embq_stored_row_bytes(table)};
    EMBQ_TRY(read_shard(&reader, begin - shard->first_row, end - shard->first_row,
                        (uint8_t *)data + (begin - first_row) * reader.row_bytes));
  }
  return EMBQ_OK;
}

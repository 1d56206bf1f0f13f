/* The data file gets a fresh name and is synced; then the manifest is renamed into place; then the
 * old files go. So the folder is a whole checkpoint at every moment. */
#include "host/io/checkpoint_write.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/io/blocks.h"
#include "host/io/checkpoint_folder.h"
#include "host/io/output.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct checkpoint_writer {
  embq_row_producer *produce;
  void *context;
  int64_t count;
  embq_stored_table *tables;
  embq_stored_shard *shards; /* one for each table, as are the tensors */
  embq_tensor *tensors;
  embq_name_index names;
  void *piece;
  embq_checkpoint_folder folder;
  embq_fresh_name data_name;
  embq_file data;
  embq_output manifest;
} checkpoint_writer;

static embq_status lay_out(checkpoint_writer *writer, const embq_stored_table *tables) {
  EMBQ_TRY(embq_make_fresh_name(EMBQ_DATA_SUFFIX, &writer->data_name));
  EMBQ_TRY_ALLOC(writer->tables, embq_alloc_array(writer->count, sizeof *writer->tables));
  EMBQ_TRY_ALLOC(writer->shards, embq_alloc_array(writer->count, sizeof *writer->shards));
  EMBQ_TRY_ALLOC(writer->tensors, embq_alloc_array(writer->count, sizeof *writer->tensors));
  int64_t piece_bytes = 0;
  for (int64_t index = 0; index < writer->count; index++) {
    embq_stored_table *table = &writer->tables[index];
    embq_stored_shard *shard = &writer->shards[index];
    *table = tables[index];
    *shard = (embq_stored_shard){.rows = table->rows,
                                 .columns = table->dim,
                                 .file = writer->data_name.text,
                                 .tensor = table->name,
                                 .block_rows = embq_default_block_rows(table)};
    table->shards = shard;
    table->shard_count = 1;
    EMBQ_TRY(embq_index_table_names(&writer->names, table, index, EMBQ_ERROR_ARGUMENT));
    EMBQ_TRY_ALLOC(shard->hashes, embq_alloc_array(embq_shard_blocks(shard), sizeof(uint64_t)));
    writer->tensors[index] = embq_shard_tensor(table, shard);
    piece_bytes = embq_max(piece_bytes, embq_piece_rows(table) * embq_stored_row_bytes(table));
  }
  EMBQ_TRY_ALLOC(writer->piece, embq_alloc_payload(piece_bytes));
  return EMBQ_OK;
}

static embq_status write_table(checkpoint_writer *writer, int64_t index) {
  const embq_stored_table *table = &writer->tables[index];
  const embq_stored_shard *shard = table->shards;
  const int64_t row_bytes = embq_stored_row_bytes(table);
  const int64_t step = embq_piece_rows(table);
  const uint8_t *piece = writer->piece;
  for (int64_t first = 0; first < table->rows; first += step) {
    const int64_t rows = embq_min(step, table->rows - first);
    const embq_view view = embq_matrix(piece, EMBQ_DTYPE_U8, rows, row_bytes, embq_cpu());
    EMBQ_TRY(writer->produce(writer->context, index, first, &view));
    for (int64_t row = 0; row < rows; row += shard->block_rows)
      shard->hashes[(first + row) / shard->block_rows] = embq_hash_block(
          piece + row * row_bytes, embq_min(shard->block_rows, rows - row) * row_bytes);
    EMBQ_TRY(embq_file_write(&writer->data, writer->tensors[index].offset + first * row_bytes,
                             piece, rows * row_bytes));
  }
  return EMBQ_OK;
}

static embq_status write_data(checkpoint_writer *writer) {
  EMBQ_TRY(embq_file_create(&writer->data, writer->folder.path, writer->data_name.text));
  EMBQ_TRY(embq_safetensors_write_header(&writer->data, writer->tensors, writer->count, NULL));
  for (int64_t index = 0; index < writer->count; index++)
    EMBQ_TRY(write_table(writer, index));
  EMBQ_TRY(embq_file_sync(&writer->data));
  return embq_folder_sync(writer->folder.path);
}

static embq_status save(checkpoint_writer *writer, const char *path,
                        const embq_stored_table *tables) {
  EMBQ_TRY(lay_out(writer, tables));
  EMBQ_TRY(embq_folder_claim(&writer->folder, path));
  EMBQ_TRY(write_data(writer));
  EMBQ_TRY(embq_output_open(&writer->manifest, writer->folder.manifest_path));
  EMBQ_TRY(embq_manifest_write(&writer->manifest.file, writer->tables, writer->count));
  EMBQ_TRY(embq_output_commit(&writer->manifest));
  embq_folder_sweep(&writer->folder, writer->data_name.text);
  return EMBQ_OK;
}

embq_status embq_checkpoint_write(const char *path, const embq_stored_table *tables, int64_t count,
                                  embq_row_producer *produce, void *context) {
  checkpoint_writer writer = {.produce = produce, .context = context, .count = count};
  const embq_status status = save(&writer, path, tables);
  if (writer.data.path && !writer.manifest.replaced)
    (void)unlink(writer.data.path);
  embq_file_close(&writer.data);
  embq_output_close(&writer.manifest);
  embq_folder_release(&writer.folder);
  embq_name_index_free(&writer.names);
  for (int64_t index = 0; writer.shards && index < count; index++)
    free(writer.shards[index].hashes);
  free(writer.shards);
  free(writer.tables);
  free(writer.tensors);
  free(writer.piece);
  return status;
}

/* The data files get fresh names and are synced; then the manifest is renamed into place; then the
 * old files go. So the folder is a whole checkpoint at every moment. */
#include "host/io/checkpoint_write.h"

#include "host/base/counters.h"
#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/format/portable.h"
#include "host/io/blocks.h"
#include "host/io/checkpoint_folder.h"

#include <stdlib.h>

enum { PIECE_BLOCKS = 16 };

typedef struct data_file {
  embq_fresh_name name;
  embq_file file;
  embq_tensor *tensors;
  int64_t count;
  int64_t capacity;
  embq_name_index names;
} data_file;

typedef struct checkpoint_writer {
  const embq_write_job *job;
  embq_manifest *draft;
  data_file *files;
  int64_t file_count;
  int64_t file_capacity;
  char **tensor_names; /* for each entry of the draft */
  uint8_t *piece;
  uint8_t *slice; /* one column shard's share of the piece */
  embq_checkpoint_folder folder;
} checkpoint_writer;

static embq_status place_shard(checkpoint_writer *writer, int64_t index, embq_stored_shard *shard) {
  const embq_stored_table *table = &writer->draft->tables[index];
  shard->tensor = writer->tensor_names[index];
  shard->block_rows = embq_default_block_rows(table);
  EMBQ_TRY_ALLOC(shard->hashes, embq_alloc_array(embq_shard_blocks(shard), sizeof(uint64_t)));
  EMBQ_TRY_ALLOC_MORE(writer->files, shard->file_index + 1, &writer->file_capacity);
  writer->file_count = embq_max(writer->file_count, shard->file_index + 1);
  data_file *file = &writer->files[shard->file_index];
  EMBQ_TRY(embq_name_index_add(&file->names, shard->tensor, file->count, EMBQ_ERROR_ARGUMENT));
  EMBQ_TRY_ALLOC_MORE(file->tensors, file->count + 1, &file->capacity);
  file->tensors[file->count++] = embq_shard_tensor(table, shard);
  return EMBQ_OK;
}

static char *name_tensor(const embq_stored_table *table) {
  if (!table->owner)
    return embq_copy_text(table->name);
  char *prefix = embq_join_text(table->owner, "#");
  char *name = prefix ? embq_join_text(prefix, table->name) : NULL;
  free(prefix);
  return name;
}

static int64_t piece_rows(const embq_stored_table *table) {
  return PIECE_BLOCKS * embq_default_block_rows(table);
}

static embq_status lay_out(checkpoint_writer *writer) {
  embq_manifest *draft = writer->draft;
  EMBQ_TRY_ALLOC(writer->tensor_names, embq_alloc_array(draft->total, sizeof(char *)));
  int64_t piece_bytes = 0;
  for (int64_t index = 0; index < draft->total; index++) {
    const embq_stored_table *table = &draft->tables[index];
    if (table->rows > embq_most_rows(table))
      return embq_in_stored_table(EMBQ_FAIL_ARGUMENT("it is larger than a file can be"), table);
    if (!table->owner)
      EMBQ_TRY(embq_index_table_names(draft, index, EMBQ_ERROR_ARGUMENT));
    EMBQ_TRY_ALLOC(writer->tensor_names[index], name_tensor(table));
    for (int64_t shard = 0; shard < table->shard_count; shard++)
      EMBQ_TRY(place_shard(writer, index, &table->shards[shard]));
    if (table->is_meta)
      embq_count(EMBQ_BYTES_SKIPPED, embq_stored_bytes(table));
    else
      piece_bytes = embq_max(piece_bytes, embq_min(table->rows, piece_rows(table)) *
                                              embq_stored_row_bytes(table));
  }
  EMBQ_TRY_ALLOC(writer->piece, embq_alloc_payload(2 * piece_bytes));
  writer->slice = writer->piece + piece_bytes;
  return EMBQ_OK;
}

/* `whole` holds `rows` whole rows from the shard's row `first`. */
static embq_status write_slice(const checkpoint_writer *writer, const embq_stored_shard *shard,
                               embq_column_cursor whole, int64_t first, int64_t rows) {
  embq_column_cursor own = whole;
  if (shard->region.columns != whole.shape.dim) {
    own = (embq_column_cursor){writer->slice, embq_narrow_shape(whole.shape, shard->region.columns),
                               0};
    whole.column = shard->region.first_column;
    (void)embq_splice_columns(&whole, &own, rows, own.shape.dim);
  }
  const int64_t row_bytes = own.shape.row_bytes;
  for (int64_t row = 0; row < rows; row += shard->block_rows)
    shard->hashes[(first + row) / shard->block_rows] = embq_hash_block(
        own.data + row * row_bytes, embq_min(shard->block_rows, rows - row) * row_bytes);
  const data_file *file = &writer->files[shard->file_index];
  const embq_tensor *tensor = &file->tensors[embq_name_index_find(&file->names, shard->tensor)];
  embq_count(EMBQ_BYTES_WRITTEN, rows * row_bytes);
  return embq_file_write(&file->file, tensor->offset + first * row_bytes, own.data,
                         rows * row_bytes);
}

static embq_status write_band(const checkpoint_writer *writer, int64_t index,
                              const embq_stored_shard *shards, int64_t count) {
  const embq_stored_table *table = &writer->draft->tables[index];
  embq_column_cursor whole = {.data = writer->piece};
  EMBQ_TRY(embq_make_row_shape(table->format, table->dim, &whole.shape));
  const embq_region *band = &shards->region;
  for (int64_t first = 0; first < band->rows; first += piece_rows(table)) {
    const int64_t rows = embq_min(piece_rows(table), band->rows - first);
    const embq_view view =
        embq_matrix(whole.data, EMBQ_DTYPE_U8, rows, whole.shape.row_bytes, embq_cpu());
    EMBQ_TRY(writer->job->produce(writer->job->context, index, band->first_row + first, &view));
    for (int64_t shard = 0; shard < count; shard++)
      EMBQ_TRY(write_slice(writer, &shards[shard], whole, first, rows));
  }
  return EMBQ_OK;
}

static embq_status write_table(const checkpoint_writer *writer, int64_t index) {
  const embq_stored_table *table = &writer->draft->tables[index];
  for (int64_t shard = 0; shard < table->shard_count; shard++)
    table->shards[shard].file = writer->files[table->shards[shard].file_index].name.text;
  for (int64_t first = 0, count; first < table->shard_count; first += count) {
    const embq_stored_shard *band = &table->shards[first];
    count = embq_band_length(band, table->shard_count - first, sizeof *band);
    EMBQ_TRY(write_band(writer, index, band, count));
  }
  return EMBQ_OK;
}

static embq_status write_data(checkpoint_writer *writer) {
  const char *manifest_path = writer->folder.manifest_path;
  for (int64_t index = 0; index < writer->file_count; index++) {
    data_file *file = &writer->files[index];
    if (file->count == 0)
      continue;
    file->name = embq_data_file_name(&writer->folder.stem, index);
    EMBQ_TRY(embq_file_create(&file->file, writer->folder.path, file->name.text));
    embq_file_take_permissions(&file->file, manifest_path);
    EMBQ_TRY(embq_safetensors_write_header(&file->file, file->tensors, file->count, NULL));
  }
  for (int64_t index = 0; index < writer->draft->total; index++)
    EMBQ_TRY(write_table(writer, index));
  for (int64_t index = 0; index < writer->file_count; index++)
    if (writer->files[index].count > 0)
      EMBQ_TRY(embq_file_sync(&writer->files[index].file));
  return embq_folder_sync(writer->folder.path);
}

static embq_status save(checkpoint_writer *writer) {
  EMBQ_TRY(lay_out(writer));
  EMBQ_TRY(embq_folder_claim(&writer->folder, writer->job->path));
  EMBQ_TRY(embq_folder_begin_save(&writer->folder, writer->job, writer->file_count));
  EMBQ_TRY(write_data(writer));
  return embq_folder_publish(&writer->folder, writer->job);
}

embq_status embq_checkpoint_write(const embq_write_job *job) {
  checkpoint_writer writer = {.job = job, .draft = job->draft};
  const embq_status status = save(&writer);
  const embq_saved_error error = embq_save_error();
  for (int64_t index = 0; index < writer.file_count; index++) {
    embq_file_close(&writer.files[index].file);
    embq_name_index_free(&writer.files[index].names);
    free(writer.files[index].tensors);
  }
  embq_folder_release(&writer.folder);
  for (int64_t index = 0; writer.tensor_names && index < job->draft->total; index++)
    free(writer.tensor_names[index]);
  free(writer.tensor_names);
  free(writer.files);
  free(writer.piece);
  embq_restore_error(&error);
  return status;
}

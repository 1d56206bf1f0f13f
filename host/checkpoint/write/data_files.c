#include "host/checkpoint/write/data_files.h"

#include "host/base/counters.h"
#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/manifest/checksums.h"
#include "host/checkpoint/write/checkpoint_folder.h"
#include "host/checkpoint/write/mapping_file.h"
#include "host/format/portable.h"

#include <stdlib.h>
#include <unistd.h>

enum { PIECE_BLOCKS = 16 };

typedef struct data_file {
  embq_fresh_name name;
  embq_file file;
  embq_tensor *tensors;
  int64_t count;
  int64_t capacity;
  embq_name_index names;
} data_file;

typedef struct embq_data_files {
  const embq_write_job *job;
  embq_manifest *pending;
  data_file *files;
  int64_t file_count;
  int64_t file_capacity;
  char **tensor_names; /* for each entry of the pending manifest */
  uint8_t *piece;
  uint8_t *slice; /* one column shard's share of the piece */
  data_file mappings;
} checkpoint_writer;

static embq_status place_shard(checkpoint_writer *writer, int64_t index, embq_stored_shard *shard) {
  const embq_stored_table *table = &writer->pending->tables[index];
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
  embq_manifest *pending = writer->pending;
  EMBQ_TRY_ALLOC(writer->tensor_names, embq_alloc_array(pending->total, sizeof(char *)));
  int64_t piece_bytes = 0;
  for (int64_t index = 0; index < pending->total; index++) {
    const embq_stored_table *table = &pending->tables[index];
    if (table->rows > embq_most_rows(table))
      return embq_in_stored_table(EMBQ_FAIL_ARGUMENT("it is larger than a file can be"), table);
    if (!table->owner)
      EMBQ_TRY(embq_index_table_names(pending, index, EMBQ_ERROR_ARGUMENT));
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
  const embq_stored_table *table = &writer->pending->tables[index];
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

static bool is_own(const checkpoint_writer *writer, int64_t file_index) {
  return !writer->job->produce_shard || file_index % writer->job->ranks == writer->job->rank;
}

static embq_status write_shard(const checkpoint_writer *writer, int64_t index, int64_t number) {
  const embq_stored_table *table = &writer->pending->tables[index];
  const embq_stored_shard *shard = &table->shards[number];
  embq_column_cursor own = {.data = writer->piece};
  EMBQ_TRY(embq_make_row_shape(table->format, shard->region.columns, &own.shape));
  for (int64_t first = 0; first < shard->region.rows; first += piece_rows(table)) {
    const int64_t rows = embq_min(piece_rows(table), shard->region.rows - first);
    const embq_view view =
        embq_matrix(own.data, EMBQ_DTYPE_U8, rows, own.shape.row_bytes, embq_cpu());
    EMBQ_TRY(writer->job->produce_shard(writer->job->context, index, number, first, &view));
    EMBQ_TRY(write_slice(writer, shard, own, first, rows));
  }
  return EMBQ_OK;
}

static embq_status write_table(const checkpoint_writer *writer, int64_t index) {
  const embq_stored_table *table = &writer->pending->tables[index];
  for (int64_t shard = 0; shard < table->shard_count; shard++)
    table->shards[shard].file = writer->files[table->shards[shard].file_index].name.text;
  for (int64_t shard = 0; shard < table->shard_count && writer->job->produce_shard; shard++)
    if (is_own(writer, table->shards[shard].file_index))
      EMBQ_TRY(write_shard(writer, index, shard));
  for (int64_t first = 0, count; first < table->shard_count && writer->job->produce;
       first += count) {
    const embq_stored_shard *band = &table->shards[first];
    count = embq_band_length(band, table->shard_count - first, sizeof *band);
    EMBQ_TRY(write_band(writer, index, band, count));
  }
  return EMBQ_OK;
}

embq_status embq_data_files_plan(embq_data_files **files, const embq_write_job *job) {
  EMBQ_TRY_ALLOC(*files, embq_alloc_array(1, sizeof **files));
  **files = (checkpoint_writer){.job = job, .pending = job->pending};
  return lay_out(*files);
}

int64_t embq_data_files_count(const embq_data_files *files) {
  return files->file_count;
}

embq_status embq_data_files_write(embq_data_files *files, const embq_fresh_name *stem) {
  for (int64_t index = 0; index < files->file_count; index++) {
    data_file *file = &files->files[index];
    file->name = embq_data_file_name(stem, index);
    if (file->count == 0 || !is_own(files, index))
      continue;
    EMBQ_TRY(embq_create_data_file(&file->file, files->job->path, file->name.text));
    EMBQ_TRY(embq_safetensors_write_header(&file->file, file->tensors, file->count, NULL, true));
  }
  for (int64_t index = 0; index < files->pending->total; index++)
    EMBQ_TRY(write_table(files, index));
  for (int64_t index = 0; index < files->file_count; index++)
    if (files->files[index].file.path)
      EMBQ_TRY(embq_file_sync(&files->files[index].file));
  if (files->job->rank == 0 && embq_has_mapping_entries(files->pending)) {
    data_file *file = &files->mappings;
    file->name = embq_mapping_file_name(stem);
    EMBQ_TRY(embq_create_data_file(&file->file, files->job->path, file->name.text));
    EMBQ_TRY(embq_write_mappings(files->pending, &file->file, file->name.text));
    EMBQ_TRY(embq_file_sync(&file->file));
  }
  return embq_folder_sync(files->job->path);
}

embq_status embq_data_files_find(const embq_data_files *files) {
  for (int64_t index = 0; index < files->file_count; index++)
    if (files->files[index].count > 0)
      EMBQ_TRY(embq_find_data_file(files->job->path, files->files[index].name.text,
                                   (int32_t)(index % files->job->ranks)));
  return EMBQ_OK;
}

void embq_data_files_delete(const embq_data_files *files) {
  for (int64_t index = 0; index < files->file_count; index++)
    if (files->files[index].file.path)
      (void)unlink(files->files[index].file.path);
}

void embq_data_files_free(embq_data_files *files) {
  if (!files)
    return;
  for (int64_t index = 0; index < files->file_count; index++) {
    embq_file_close(&files->files[index].file);
    embq_name_index_free(&files->files[index].names);
    free(files->files[index].tensors);
  }
  for (int64_t index = 0; files->tensor_names && index < files->pending->total; index++)
    free(files->tensor_names[index]);
  free(files->tensor_names);
  free(files->files);
  free(files->piece);
  embq_file_close(&files->mappings.file);
  free(files);
}

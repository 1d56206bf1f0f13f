/* Reading a source's rows, in whatever shards, order and byte order they lie. */
#include "host/base/interrupt.h"
#include "host/source/source.h"

#include "host/base/counters.h"
#include "host/base/error.h"
#include "host/base/memory.h"

#include <byteswap.h>
#include <inttypes.h>
#include <stdlib.h>

/* A column-major tile has enough columns to fill a cache line of each row that it is written to. */
enum { TILE_COLUMNS = 32, TILE_ROWS = 2048, SCRATCH_BYTES = TILE_COLUMNS * TILE_ROWS * 8 };

/* Some rows of one shard, and where the first of them goes. */
typedef struct transfer {
  const embq_source_file *file;
  const embq_source_shard *shard;
  int64_t first_row; /* within the shard */
  int64_t rows;
  int64_t element_bytes;
  uint8_t *target;
  int64_t target_stride_bytes;
} transfer;

static void swap_bytes(uint8_t *data, int64_t bytes, int64_t element_bytes) {
#define SWAP_AS(bits)                                                                              \
  for (int64_t at = 0; element_bytes * 8 == (bits) && at < bytes; at += (bits) / 8) {              \
    uint##bits##_t word;                                                                           \
    memcpy(&word, data + at, sizeof word);                                                         \
    word = bswap_##bits(word);                                                                     \
    memcpy(data + at, &word, sizeof word);                                                         \
  }
  SWAP_AS(16)
  SWAP_AS(32)
  SWAP_AS(64)
#undef SWAP_AS
}

static embq_status read_elements(const transfer *job, int64_t first, int64_t count, uint8_t *data) {
  const int64_t bytes = count * job->element_bytes;
  embq_count(EMBQ_BYTES_READ, bytes);
  EMBQ_TRY(embq_file_read(&job->file->file, job->shard->offset + first * job->element_bytes, data,
                          bytes));
  if (job->file->is_big_endian)
    swap_bytes(data, bytes, job->element_bytes);
  return EMBQ_OK;
}

static inline void transpose(const uint8_t *tile, int64_t rows, int64_t columns, size_t bytes,
                             uint8_t *target, int64_t stride_bytes) {
  for (int64_t row = 0; row < rows; row++, target += stride_bytes)
    for (int64_t column = 0; column < columns; column++)
      memcpy(target + column * bytes, tile + (column * rows + row) * bytes, bytes);
}

static embq_status read_by_column(const transfer *job, uint8_t *scratch) {
  const embq_region *region = &job->shard->region;
  const int64_t bytes = job->element_bytes;
  /* Columns a power of two apart would share a set of the cache. */
  for (int64_t row = 0, rows; row < job->rows; row += rows) {
    rows = embq_min(TILE_ROWS - TILE_COLUMNS, job->rows - row);
    for (int64_t first = 0; first < region->columns; first += TILE_COLUMNS) {
      const int64_t columns = embq_min(TILE_COLUMNS, region->columns - first);
      for (int64_t column = 0; column < columns; column++)
        EMBQ_TRY(read_elements(job, (first + column) * region->rows + job->first_row + row, rows,
                               scratch + column * rows * bytes));
      uint8_t *target = job->target + row * job->target_stride_bytes + first * bytes;
      if (bytes == sizeof(float)) /* a known size is copied without a call */
        transpose(scratch, rows, columns, sizeof(float), target, job->target_stride_bytes);
      else
        transpose(scratch, rows, columns, (size_t)bytes, target, job->target_stride_bytes);
    }
  }
  return EMBQ_OK;
}

static embq_status read_by_row(const transfer *job, uint8_t *scratch) {
  const int64_t columns = job->shard->region.columns;
  const int64_t row_bytes = columns * job->element_bytes;
  const int64_t step = embq_max(1, SCRATCH_BYTES / row_bytes);
  for (int64_t first = 0; first < job->rows; first += step) {
    const int64_t rows = embq_min(step, job->rows - first);
    uint8_t *target = job->target + first * job->target_stride_bytes;
    EMBQ_TRY(read_elements(job, (job->first_row + first) * columns, rows * columns,
                           rows > 1 ? scratch : target));
    for (int64_t row = 0; rows > 1 && row < rows; row++)
      memcpy(target + row * job->target_stride_bytes, scratch + row * row_bytes, (size_t)row_bytes);
  }
  return EMBQ_OK;
}

/* Writes what the shard holds of the rows `wanted` into `data`, which has just those. */
static embq_status read_shard(const embq_source *source, const embq_source_shard *shard,
                              const embq_region *wanted, uint8_t *data) {
  embq_region common;
  if (!embq_intersect(&shard->region, wanted, &common))
    return EMBQ_OK;
  const int64_t bytes = source->tensors[shard->tensor].element_bytes;
  const int64_t start =
      (common.first_row - wanted->first_row) * wanted->columns + common.first_column;
  const transfer job = {&source->files[shard->file],
                        shard,
                        common.first_row - shard->region.first_row,
                        common.rows,
                        bytes,
                        data + start * bytes,
                        wanted->columns * bytes};
  if (!job.file->is_column_major && common.columns == wanted->columns)
    return read_elements(&job, job.first_row * common.columns, job.rows * common.columns,
                         job.target);
  uint8_t *scratch;
  EMBQ_TRY_ALLOC(scratch,
                 embq_alloc_payload(embq_min(SCRATCH_BYTES, job.rows * common.columns * bytes)));
  const embq_status status =
      job.file->is_column_major ? read_by_column(&job, scratch) : read_by_row(&job, scratch);
  free(scratch);
  return status;
}

bool embq_source_can_read(const embq_source *source, const embq_tensor *tensor) {
  return tensor->element_bytes > 0 &&
         (tensor->rank <= 2 || !embq_assembly_of(source, tensor)->is_distributed);
}

embq_status embq_source_read_rows(const embq_source *source, const embq_tensor *tensor,
                                  int64_t first_row, int64_t rows, void *data) {
  if (!embq_source_can_read(source, tensor))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is %s, which embq does not read", tensor->name,
                     embq_tensor_to_text(tensor).text);
  EMBQ_TRY(embq_check_interrupt());
  const embq_source_reader *reader = &source->reader;
  const char *failure =
      reader->read && rows > 0
          ? reader->read(reader->context, tensor - source->tensors, first_row, rows, data)
          : NULL;
  if (failure && *failure == '\'') /* it begins with a name of its own */
    return EMBQ_FAIL(EMBQ_ERROR_IO, "%s", failure);
  if (failure)
    return EMBQ_FAIL(EMBQ_ERROR_IO, "'%s': cannot read '%s': %s", source->path, tensor->name,
                     failure);
  const embq_assembly *assembly = embq_assembly_of(source, tensor);
  const embq_region wanted = {first_row, rows, 0, tensor->columns};
  for (int64_t index = 0; index < assembly->shard_count; index++)
    EMBQ_TRY(read_shard(source, &assembly->shards[index], &wanted, data));
  return EMBQ_OK;
}

/* The last shard that holds an element is the one that is read. */
static embq_status refuse_conflict(const embq_source *source, const embq_source_shard *shard,
                                   int64_t row, int64_t column) {
  const embq_assembly *assembly = &source->assemblies[shard->tensor];
  const embq_source_shard *other = assembly->shards + assembly->shard_count - 1;
  while (!embq_intersect(&other->region, &(embq_region){row, 1, column, 1}, &(embq_region){0}))
    other--;
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "tensor '%s': '%s' and '%s' overlap, and conflict at row %" PRId64
                   ", column %" PRId64,
                   source->tensors[shard->tensor].name, source->files[shard->file].file.path,
                   source->files[other->file].file.path, row, column);
}

/* Each shard is read over a copy of the whole rows, which it must not change. */
static embq_status compare_shards(const embq_source *source, const embq_tensor *tensor,
                                  const embq_region *rows, uint8_t *whole, uint8_t *copy) {
  const embq_assembly *assembly = embq_assembly_of(source, tensor);
  const int64_t row_bytes = tensor->columns * tensor->element_bytes;
  EMBQ_TRY(embq_source_read_rows(source, tensor, rows->first_row, rows->rows, whole));
  memcpy(copy, whole, (size_t)(rows->rows * row_bytes));
  for (int64_t index = 0; index < assembly->shard_count; index++) {
    const embq_source_shard *shard = &assembly->shards[index];
    embq_region common;
    if (!embq_intersect(&shard->region, rows, &common))
      continue;
    EMBQ_TRY(read_shard(source, shard, rows, copy));
    int64_t byte = (common.first_row - rows->first_row) * row_bytes;
    if (memcmp(whole + byte, copy + byte, (size_t)(common.rows * row_bytes)) == 0)
      continue;
    while (whole[byte] == copy[byte])
      byte++;
    return refuse_conflict(source, shard, rows->first_row + byte / row_bytes,
                           byte % row_bytes / tensor->element_bytes);
  }
  return EMBQ_OK;
}

embq_status embq_source_check_overlaps(const embq_source *source, const embq_tensor *tensor) {
  const embq_assembly *assembly = embq_assembly_of(source, tensor);
  const int64_t end = assembly->end_of_shared_rows;
  if (end == 0 || tensor->element_bytes == 0)
    return EMBQ_OK;
  const int64_t row_bytes = tensor->columns * tensor->element_bytes;
  const int64_t step = embq_min(end, embq_ceil_div(EMBQ_MIB, row_bytes));
  uint8_t *buffer;
  EMBQ_TRY_ALLOC(buffer, embq_alloc_array(2 * step, row_bytes));
  embq_status status = EMBQ_OK;
  for (int64_t first = assembly->first_shared_row; first < end && status == EMBQ_OK; first += step)
    status = compare_shards(source, tensor,
                            &(embq_region){first, embq_min(step, end - first), 0, tensor->columns},
                            buffer, buffer + step * row_bytes);
  free(buffer);
  return status;
}

#include "host/checkpoint/write/delta_file.h"

#include "host/base/counters.h"
#include "host/base/memory.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/manifest/checksums.h"
#include "host/checkpoint/manifest/manifest_v2.h"
#include "host/checkpoint/manifest/number_tensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct delta_writer {
  const embq_delta_contents *contents;
  const embq_file *file;
  embq_tensor *tensors;
  int64_t count;
  int64_t capacity;
  const embq_tensor *next; /* NULL while the tensors are only being listed */
  embq_numbers list;
  embq_numbers hashes;
  uint8_t *rows;
  int64_t row_capacity;
} delta_writer;

embq_tensor_prefix embq_delta_prefix(const char *what, int64_t number) {
  embq_tensor_prefix prefix;
  (void)snprintf(prefix.text, sizeof prefix.text, "%s%" PRId64, what, number);
  return prefix;
}

static bool writes_shard(const embq_delta_contents *contents, int64_t at) {
  return contents->shards[at].writer == contents->rank && contents->reports[at].count > 0;
}

static bool writes_keys(const embq_delta_contents *contents, int64_t index) {
  return contents->key_changes && contents->key_changes[index].count > 0;
}

bool embq_delta_has_file(const embq_delta_contents *contents) {
  bool has_any = false;
  for (int64_t at = 0; at < contents->shard_count; at++)
    has_any |= writes_shard(contents, at);
  for (int64_t index = 0; index < contents->pending->count; index++)
    has_any |= writes_keys(contents, index);
  return has_any;
}

static embq_status list_tensor(delta_writer *writer, const char *prefix, const char *suffix,
                               embq_tensor tensor) {
  EMBQ_TRY_ALLOC_MORE(writer->tensors, writer->count + 1, &writer->capacity);
  EMBQ_TRY_ALLOC(tensor.name, embq_join_text(prefix, suffix));
  writer->tensors[writer->count++] = tensor;
  return EMBQ_OK;
}

/* Lists a tensor of numbers in the first pass, and writes it in the second. */
static embq_status put_numbers(delta_writer *writer, const char *prefix, const char *suffix,
                               embq_dtype dtype, const embq_numbers *values, int64_t step,
                               uint64_t *hash) {
  if (writer->next)
    return embq_write_numbers(writer->file, writer->next++, values->items, step, hash);
  return list_tensor(writer, prefix, suffix,
                     (embq_tensor){.dtype = dtype, .rows = values->count, .columns = 1});
}

static embq_status list_changed_rows(embq_numbers *list, const embq_compared_shard *shard) {
  list->count = 0;
  for (int64_t word = 0, last = 0; word < embq_changed_words(shard); word++) {
    for (uint64_t bits = shard->changed[word]; bits; bits &= bits - 1) {
      const int64_t row = shard->region.first_row + word * 64 + __builtin_ctzll(bits);
      EMBQ_TRY(embq_row_list_add(list, last, row));
      last = row;
    }
  }
  return EMBQ_OK;
}

/* Hashes and writes the whole blocks among the waiting rows, or at the end all of them. */
static embq_status flush(delta_writer *writer, const embq_tensor *tensor, int64_t *written,
                         int64_t *waiting) {
  const int64_t row_bytes = tensor->columns;
  const int64_t step = embq_delta_block_rows(row_bytes);
  const int64_t rows = *written + *waiting == tensor->rows ? *waiting : *waiting / step * step;
  for (int64_t done = 0; done < rows; done += step)
    EMBQ_TRY(embq_numbers_add(&writer->hashes,
                              (int64_t)embq_hash_block(writer->rows + done * row_bytes,
                                                       embq_min(step, rows - done) * row_bytes)));
  embq_count(EMBQ_BYTES_WRITTEN, rows * row_bytes);
  EMBQ_TRY(embq_file_write(writer->file, tensor->offset + *written * row_bytes, writer->rows,
                           rows * row_bytes));
  *written += rows;
  *waiting -= rows;
  memmove(writer->rows, writer->rows + rows * row_bytes, (size_t)(*waiting * row_bytes));
  return EMBQ_OK;
}

static embq_status write_rows(delta_writer *writer, const embq_compared_shard *shard) {
  const embq_stored_table *table = &writer->contents->pending->tables[shard->index];
  const embq_tensor *tensor = writer->next++;
  const int64_t row_bytes = tensor->columns;
  const int64_t step = embq_min(embq_piece_rows(table), shard->region.rows);
  EMBQ_TRY_ALLOC_MORE(writer->rows, (step + embq_delta_block_rows(row_bytes)) * row_bytes,
                      &writer->row_capacity);
  writer->hashes.count = 0;
  for (int64_t first = 0, written = 0, waiting = 0; written < tensor->rows;) {
    while (!embq_has_changed(shard, first))
      first++;
    int64_t rows = embq_min(step, shard->region.rows - first);
    while (!embq_has_changed(shard, first + rows - 1))
      rows--;
    const embq_region piece = embq_some_rows(shard->region, first, rows);
    uint8_t *read = writer->rows + waiting * row_bytes;
    EMBQ_TRY(embq_saved_entry_read(&writer->contents->entries[shard->index], table, &piece, read));
    for (int64_t row = 0; row < rows; row++)
      if (embq_has_changed(shard, first + row))
        memmove(writer->rows + waiting++ * row_bytes, read + row * row_bytes, (size_t)row_bytes);
    first += rows;
    EMBQ_TRY(flush(writer, tensor, &written, &waiting));
  }
  return EMBQ_OK;
}

static embq_status put_shard(delta_writer *writer, int64_t at) {
  const embq_compared_shard *shard = &writer->contents->shards[at];
  const embq_stored_table *table = &writer->contents->pending->tables[shard->index];
  embq_shard_report *report = &writer->contents->reports[at];
  const embq_tensor_prefix prefix = embq_delta_prefix("rows", at);
  const int64_t row_bytes = embq_row_bytes(table->format, shard->region.columns);
  if (shard->region.first_column == 0) {
    EMBQ_TRY(list_changed_rows(&writer->list, shard));
    EMBQ_TRY(put_numbers(writer, prefix.text, "#ids", embq_row_list_dtype(table->rows),
                         &writer->list, 1, &report->hash));
  }
  writer->hashes.count = embq_ceil_div(report->count, embq_delta_block_rows(row_bytes));
  EMBQ_TRY(writer->next ? write_rows(writer, shard)
                        : list_tensor(writer, prefix.text, "#rows",
                                      (embq_tensor){.dtype = EMBQ_DTYPE_U8,
                                                    .rows = report->count,
                                                    .columns = row_bytes}));
  return put_numbers(writer, prefix.text, "#xxh3", EMBQ_DTYPE_I64, &writer->hashes, 1,
                     &report->hash);
}

static embq_status put_keys(delta_writer *writer, int64_t index) {
  embq_changed_keys *changed = &writer->contents->changed[index];
  embq_pair *erased = writer->contents->key_changes[index].items;
  embq_pair *placed = erased + changed->erased;
  const embq_tensor_prefix prefix = embq_delta_prefix("keys", index);
  uint64_t *hash = &changed->tensors.hash;
  writer->list.count = 0;
  for (int64_t at = 0; at < changed->placed; at++)
    EMBQ_TRY(embq_row_list_add(&writer->list, placed[embq_max(at - 1, 0)].value, placed[at].value));
  EMBQ_TRY(put_numbers(writer, prefix.text, "#erased", EMBQ_DTYPE_I64,
                       &(embq_numbers){(int64_t *)erased, .count = changed->erased}, 2, hash));
  EMBQ_TRY(put_numbers(writer, prefix.text, "#keys", EMBQ_DTYPE_I64,
                       &(embq_numbers){(int64_t *)placed, .count = changed->placed}, 2, hash));
  return put_numbers(writer, prefix.text, "#rows", EMBQ_DTYPE_I32, &writer->list, 1, hash);
}

static embq_status put_all(delta_writer *writer) {
  const embq_delta_contents *contents = writer->contents;
  for (int64_t at = 0; at < contents->shard_count; at++)
    if (writes_shard(contents, at))
      EMBQ_TRY(put_shard(writer, at));
  for (int64_t index = 0; index < contents->pending->count; index++)
    if (writes_keys(contents, index))
      EMBQ_TRY(put_keys(writer, index));
  return EMBQ_OK;
}

static embq_status write_file(delta_writer *writer) {
  EMBQ_TRY(put_all(writer));
  EMBQ_TRY(
      embq_safetensors_write_header(writer->file, writer->tensors, writer->count, NULL, false));
  writer->next = writer->tensors;
  EMBQ_TRY(put_all(writer));
  return embq_file_sync(writer->file);
}

embq_status embq_write_delta_file(const embq_delta_contents *contents, const embq_file *file) {
  delta_writer writer = {contents, .file = file};
  const embq_status status = write_file(&writer);
  for (int64_t index = 0; index < writer.count; index++)
    free((void *)writer.tensors[index].name);
  free(writer.tensors);
  free(writer.list.items);
  free(writer.hashes.items);
  free(writer.rows);
  return status;
}

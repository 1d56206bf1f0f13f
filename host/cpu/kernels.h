/* The CPU kernels that an instruction set overrides. Each runs on one thread, in the default
 * floating-point mode, on portable rows. */
#ifndef EMBQ_CPU_KERNELS_H
#define EMBQ_CPU_KERNELS_H

#include "host/backend/backend.h"
#include "host/cpu/step/block.h"
#include "host/format/map_image.h"

/* Readable bytes after a table's last row, so that pooling can load whole vectors. */
enum { EMBQ_CPU_TABLE_SLACK_BYTES = 64 };

enum { EMBQ_CPU_DOT_MULTIPLE = 16 };
enum { EMBQ_GATHERED_KEYS = 1024, EMBQ_BUCKETS_AHEAD = 64 };

/* Where the results of consecutive bags go. */
typedef struct embq_pooled_output {
  uint8_t *first_row;
  int64_t stride_bytes;
  embq_dtype dtype;
  bool streams; /* it is too large for the cache, so stores may go around that */
} embq_pooled_output;

/* A whole number of any format's words, and of any kernel's steps. */
enum { EMBQ_CARRIED_COLUMNS = 1024 };

/* Consecutive bags of one feature, as the addresses of their rows. Bag `i` has those from
 * borders[i] to borders[i + 1]. EMBQ_MOST_ROWS_AHEAD more follow, which are only prefetched. */
typedef struct embq_pool_piece {
  const embq_feature_spec *feature;
  const uint8_t *const *rows;
  const float *weights; /* one for each row, or NULL */
  const int32_t *borders;
  int32_t count;
  int32_t first_column;
  int32_t columns;
  bool is_far;
  embq_pooled_output output;
  /* A piece may be part of one long bag. These then hold its columns so far, in the kernel's own
   * order, and only the last part writes the output. */
  const float *resumes_from;
  float *suspends_to;
  int32_t rows_before;
} embq_pool_piece;

typedef struct embq_cpu_kernels {
  const char *name;
  /* Gives the first row in [begin, end) that cannot be held, or EMBQ_NO_BAD_ROW. */
  int64_t (*quantize)(const embq_view *values, const embq_observed *ranges,
                      const embq_row_view *target, int64_t begin, int64_t end);
  int64_t (*quantize_mse)(const embq_view *values, const embq_row_view *target, int64_t begin,
                          int64_t end);
  int64_t (*quantize_trellis)(const embq_view *values, const embq_row_view *target, int64_t begin,
                              int64_t end);
  embq_range (*row_range)(const uint8_t *values, embq_dtype dtype, int32_t dim);
  void (*decode_row)(const embq_row_shape *shape, const uint8_t *row, embq_dtype dtype,
                     uint8_t *values);
  /* For a table that is not in shards. Returns false if an id may be padding or bad. */
  bool (*list_rows)(const embq_feature_spec *feature, const uint8_t *ids, bool is_wide,
                    int32_t count, const uint8_t **rows);
  void (*pool)(const embq_pool_piece *piece);
  /* How far ahead in its list `pool` prefetches. */
  int32_t (*rows_ahead)(const embq_row_shape *shape, bool is_far);
  /* Orders this thread's streaming stores before its later ones. */
  void (*end_streaming)(void);
  uint64_t (*hash)(const void *data, int64_t bytes, uint64_t seed); /* XXH3-64 */
  /* True only if embq_find_invalid_row would find none, and of nearly all such rows. */
  bool (*are_plainly_valid)(const uint8_t *data, const embq_row_shape *shape, int64_t rows);
  /* `others` are `count` rows of `length`, a multiple of EMBQ_CPU_DOT_MULTIPLE. */
  void (*dot_rows)(const float *vector, const float *others, int64_t count, int64_t length,
                   float *products);
  void (*find_homes)(const embq_map_block *image, const int64_t *keys, int32_t count,
                     const embq_bucket **homes);
  /* Gives each key its row in its bucket. Lists and counts those that are not there, and prefetches
   * their next buckets. `buckets` has EMBQ_BUCKETS_AHEAD more, which it only prefetches. */
  int32_t (*search_buckets)(const embq_bucket *const *buckets, const int64_t *keys, int32_t count,
                            int64_t *rows, uint16_t *missed);
  /* The first works out the rows' new values, and the second stores them, unless the first has.
   * Both prefetch those of `next`. */
  void (*propose_rows)(embq_row_block *block, const embq_row_block *next);
  void (*store_rows)(const embq_row_block *block, const embq_row_block *next);
} embq_cpu_kernels;

extern const embq_cpu_kernels embq_reference_kernels;
extern const embq_cpu_kernels embq_avx2_kernels;
extern const embq_cpu_kernels embq_avx512_kernels;
extern const embq_cpu_kernels embq_neon_kernels;

/* The best that this CPU runs, or those that EMBQ_CPU names. The choice is made once. */
embq_status embq_cpu_select_kernels(const embq_cpu_kernels **kernels);

/* Addition that may leave the object, for an address that is only prefetched. */
static inline const uint8_t *embq_wrapping_offset(const uint8_t *at, int64_t bytes) {
  return (const uint8_t *)((uintptr_t)at + (uintptr_t)bytes); // NOLINT(performance-no-int-to-ptr)
}

/* What is far away, in memory, is fetched only as far as L2, which can wait for more lines at once
 * than L1. On Zen 4 that doubles the rate of random reads. */
static inline __attribute__((always_inline)) void embq_prefetch(const uint8_t *at, int64_t bytes,
                                                                bool is_far) {
  if (is_far)
    __builtin_prefetch(embq_wrapping_offset(at, bytes), 0, 2);
  else
    __builtin_prefetch(embq_wrapping_offset(at, bytes), 0, 3);
}

static inline const uint8_t *embq_cpu_row(const embq_storage *table, int64_t id) {
  return embq_wrapping_offset(table->memory,
                              (int64_t)((uint64_t)id * (uint64_t)table->shape.row_bytes));
}

/* The table may lie in several blocks of memory, such as mapped files. */
static inline const uint8_t *embq_find_row(const embq_feature_spec *feature, int64_t id) {
  if (!feature->shards)
    return embq_cpu_row(&feature->table, id);
  const embq_row_shard *shard = feature->shards;
  for (int64_t left = feature->shard_count; left > 1; left -= left / 2)
    shard += shard[left / 2].first_row <= id ? left / 2 : 0;
  return embq_wrapping_offset(shard->memory,
                              (id - shard->first_row) * feature->table.shape.row_bytes);
}

static inline embq_id_kind embq_cpu_classify(const embq_feature_spec *feature, int64_t id) {
  return embq_classify_id(id, feature->table.rows, feature->has_padding_id, feature->padding_id);
}

static inline bool embq_list_rows_plainly(const embq_feature_spec *feature, const uint8_t *ids,
                                          bool is_wide, int32_t count, const uint8_t **rows) {
  for (int32_t at = 0; at < count; at++) {
    const int64_t id = embq_index_at(ids, is_wide, at);
    if (embq_cpu_classify(feature, id) != EMBQ_ID_ROW)
      return false;
    rows[at] = embq_cpu_row(&feature->table, id);
  }
  return true;
}

#endif

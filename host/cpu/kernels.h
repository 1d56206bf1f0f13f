/* The CPU kernels that an instruction set overrides. Each runs on one thread, in the default
 * floating-point mode, on portable rows. */
#ifndef EMBQ_CPU_KERNELS_H
#define EMBQ_CPU_KERNELS_H

#include "host/backend/backend.h"
#include "host/format/map_image.h"

/* Readable bytes after a table's last row, so that pooling can load whole vectors. */
enum { EMBQ_CPU_TABLE_SLACK_BYTES = 64 };

enum { EMBQ_CPU_DOT_MULTIPLE = 16 };
enum { EMBQ_GATHERED_KEYS = 1024, EMBQ_BUCKETS_AHEAD = 64 };

/* Consecutive bags of one feature. The job's output and its stride are that feature's own. */
typedef struct embq_bag_run {
  const embq_lookup_job *job;
  const embq_feature_spec *feature;
  int32_t first_bag;
  int32_t first_sample;
  int32_t count;
} embq_bag_run;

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
  /* Returns false only if it met no bad id and no bad bag. The caller finds and describes those. */
  bool (*pool)(const embq_bag_run *run);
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
} embq_cpu_kernels;

extern const embq_cpu_kernels embq_reference_kernels;
extern const embq_cpu_kernels embq_avx2_kernels;
extern const embq_cpu_kernels embq_avx512_kernels;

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

/* From the row of one id to that of the next. */
static inline int64_t embq_id_step(const embq_storage *table) {
  return table->counts_bytes ? 1 : table->shape.row_bytes;
}

static inline const uint8_t *embq_cpu_row(const embq_storage *table, int64_t id) {
  return embq_wrapping_offset(table->memory, id * embq_id_step(table));
}

static inline embq_id_kind embq_cpu_classify(const embq_feature_spec *feature, int64_t id) {
  return embq_classify_id(id, feature->table.rows, feature->has_padding_id, feature->padding_id);
}

static inline uint8_t *embq_run_output(const embq_bag_run *run, int32_t bag) {
  return run->job->output + (run->first_sample + bag) * run->job->output_stride_bytes;
}

#endif

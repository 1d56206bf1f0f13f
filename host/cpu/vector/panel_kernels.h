/* A panel's kernels. A bag's rows are added to registers in order, while rows further on, in this
 * bag or the next ones, are prefetched. The including file names its PANEL_FAMILY first. */
#ifndef EMBQ_CPU_VECTOR_PANEL_KERNELS_H
#define EMBQ_CPU_VECTOR_PANEL_KERNELS_H

#include "host/cpu/vector/panel.h"

/* Each addition waits for the one before, which leaves the arithmetic units idle unless two bags
 * are added side by side. Wider rows fill the units alone. */
enum { MAX_PAIRED_VECTORS = 4 };

/* A feature's results lie a whole sample apart, and the processor does not foresee such long
 * strides. */
enum { STRIDE_PAST_PREFETCHER = 2048, OUTPUT_ROWS_AHEAD = 2 };

#define FOUR_WIDTHS(X, a, b, c, d, ...)                                                            \
  X(a, __VA_ARGS__) X(b, __VA_ARGS__) X(c, __VA_ARGS__) X(d, __VA_ARGS__)
#define FOR_EACH_PANEL_WIDTH(X, ...)                                                               \
  FOUR_WIDTHS(X, 1, 2, 3, 4, __VA_ARGS__)                                                          \
  FOUR_WIDTHS(X, 5, 6, 7, 8, __VA_ARGS__)                                                          \
  FOUR_WIDTHS(X, 9, 10, 11, 12, __VA_ARGS__)                                                       \
  FOUR_WIDTHS(X, 13, 14, 15, 16, __VA_ARGS__)

/* What the loop over a bag's ids needs, copied to where stores cannot seem to change it. */
typedef struct row_source {
  const void *ids;
  const void *ids_ahead;
  const float *weights;
  const uint8_t *elements; /* of the panel, in row 0 */
  int64_t params_offset;   /* from there */
  uint64_t id_step;
  uint64_t rows;
  int64_t padding_id;        /* -1, which is no row either, if there is none */
  int64_t near_prefetch_end; /* one of these two is 0 */
  int64_t far_prefetch_end;
} row_source;

typedef enum loop_extras {
  NO_EXTRAS,
  WEIGHTS,
  ANY_EXTRAS /* weights, a padding id, both or neither */
} loop_extras;

/* How a kernel's loop is specialised. Every field is a constant there, except `wide_ids` under
 * ANY_EXTRAS. */
typedef struct loop_kind {
  embq_encoding encoding;
  int vectors;
  bool is_max;
  loop_extras extras;
  bool wide_ids;
} loop_kind;

INLINE void prefetch_row(loop_kind kind, const row_source *source, int64_t id, bool is_far) {
  const int64_t row = (int64_t)((uint64_t)id * source->id_step); /* any address is harmless */
  const int64_t tail_bytes = params_bytes(kind.encoding);
  const int64_t bytes = element_bytes(kind.encoding, kind.vectors);
  const uint8_t *start = embq_wrapping_offset(source->elements, row);
  UNROLLED for (int64_t offset = 0; offset < bytes; offset += EMBQ_CACHE_LINE_BYTES) {
    embq_prefetch(start, offset, is_far);
  }
  embq_prefetch(start, tail_bytes ? source->params_offset + tail_bytes - 1 : bytes - 1, is_far);
}

INLINE void prefetch_output(loop_kind kind, const uint8_t *output) {
  UNROLLED for (int64_t offset = 0; offset < kind.vectors * (int64_t)sizeof(floats);
                offset += EMBQ_CACHE_LINE_BYTES) {
    embq_prefetch(output, offset, false);
  }
}

/* All the groups are looked up first, so that their long chains of operations overlap. */
INLINE void add_trellis_row(loop_kind kind, const uint8_t *row, floats scale, float weight,
                            floats *pooled) {
  words groups[MAX_PANEL_VECTORS / GROUP_VECTORS];
  UNROLLED for (int first = 0; first < kind.vectors; first += GROUP_VECTORS) {
    groups[first / GROUP_VECTORS] =
        look_up_group(row + element_bytes(kind.encoding, first), kind.encoding.bits);
  }
  /* A weighted scale may be subnormal, so there the gain comes off the levels instead. */
  const bool is_weighted = kind.extras != NO_EXTRAS && !kind.is_max;
  if (is_weighted)
    scale = scale * LEVEL_GAIN * weight;
  UNROLLED for (int vector = 0; vector < kind.vectors; vector++) {
    const floats levels = widen_levels(groups[vector / GROUP_VECTORS], vector % GROUP_VECTORS);
    if (kind.is_max) /* no value is -0 */
      pooled[vector] = float_max(pooled[vector], scale * levels);
    else
      pooled[vector] = fused(scale, levels / (is_weighted ? LEVEL_GAIN : 1), pooled[vector]);
  }
}

INLINE void add_row(loop_kind kind, const row_source *source, const uint8_t *row, float weight,
                    floats *pooled) {
  const embq_encoding encoding = kind.encoding;
  vector_params params = load_params(encoding, row + source->params_offset);
  if (embq_is_trellis(encoding)) {
    add_trellis_row(kind, row, params.scale, weight, pooled);
    return;
  }
  if (kind.extras != NO_EXTRAS && !kind.is_max)
    params = (vector_params){params.scale * weight, params.bias * weight};
  UNROLLED for (int vector = 0; vector < kind.vectors; vector++) {
    const uint8_t *at = row + element_bytes(encoding, vector);
    if (kind.is_max) {
      /* Each maximum keeps one of two equal zeros, so their AND is -0 only if both are. */
      const floats value = decode_elements(encoding, params, at);
      pooled[vector] =
          (floats)((ints)float_max(pooled[vector], value) & (ints)float_max(value, pooled[vector]));
    } else if (embq_is_affine(encoding)) {
      /* Zen's adders are busy with decoding too, so its multipliers take over some additions. */
      if (kind.vectors > (LANES == 8 ? 4 : 2) && (vector % 2 || (LANES == 16 && encoding.bits < 8)))
        pooled[vector] = fused(splat(1), params.bias, pooled[vector]);
      else
        pooled[vector] += params.bias;
      pooled[vector] = fused(params.scale, load_elements(encoding, at), pooled[vector]);
    } else {
      pooled[vector] = fused(splat(weight), load_elements(encoding, at), pooled[vector]);
    }
  }
}

/* Counts an id that it skips. */
INLINE void add_id(loop_kind kind, const row_source *source, int64_t position, floats *pooled,
                   int64_t *skipped) {
  if (position < source->near_prefetch_end)
    prefetch_row(kind, source, embq_index_at(source->ids_ahead, kind.wide_ids, position), false);
  else if (position < source->far_prefetch_end)
    prefetch_row(kind, source, embq_index_at(source->ids_ahead, kind.wide_ids, position), true);
  const int64_t id = embq_index_at(source->ids, kind.wide_ids, position);
  const bool is_padding = kind.extras == ANY_EXTRAS && id == source->padding_id;
  if (__builtin_expect((uint64_t)id >= source->rows || is_padding, 0)) {
    ++*skipped;
    return;
  }
  const bool has_weight = kind.extras == WEIGHTS || (kind.extras == ANY_EXTRAS && source->weights);
  add_row(kind, source, source->elements + (uint64_t)id * source->id_step,
          has_weight ? source->weights[position] : 1, pooled);
}

/* Everything but a sum into fp32, which the kernels store themselves. */
static __attribute__((noinline)) void finish_bag(const embq_bag_run *run, const floats *pooled,
                                                 int32_t columns, int64_t counted,
                                                 uint8_t *output) {
  const embq_dtype dtype = run->job->output_dtype;
  for (; columns > 0; columns -= LANES, output += (int64_t)LANES * embq_float_bytes(dtype)) {
    floats result = counted ? *pooled++ : splat(0);
    if (counted && run->feature->pooling == EMBQ_POOLING_MEAN)
      result /= (float)counted;
    store_floats(output, dtype, (int)embq_min(columns, LANES), result);
  }
}

INLINE void put_in_order(loop_kind kind, const floats *pooled, floats *ordered) {
  const bool is_trellis = embq_is_trellis(kind.encoding);
  UNROLLED for (int vector = 0; vector < kind.vectors; vector++) {
    ordered[vector] =
        is_trellis ? pooled[vector] : restore_order(pooled[vector], kind.encoding.bits);
    if (is_trellis && (vector + 1) % GROUP_VECTORS == 0)
      restore_group(ordered + vector + 1 - GROUP_VECTORS, kind.encoding.bits);
  }
}

/* Only the last step of vectors can reach past the columns. */
INLINE void store_sums(loop_kind kind, int32_t columns, const floats *pooled, uint8_t *output) {
  const int whole = kind.vectors - VECTOR_STEP_OF(kind.encoding.family);
  floats ordered[MAX_PANEL_VECTORS];
  put_in_order(kind, pooled, ordered);
  UNROLLED for (int vector = 0; vector < kind.vectors; vector++) {
    const int left = columns - vector * LANES;
    if (vector <= whole || left > 0)
      store_floats(output + vector * sizeof(floats), EMBQ_DTYPE_F32,
                   vector < whole || (vector < kind.vectors - 1 && left > LANES) ? LANES : left,
                   ordered[vector]);
  }
}

INLINE void start_bag(loop_kind kind, floats *pooled) {
  UNROLLED for (int vector = 0; vector < kind.vectors; vector++) {
    pooled[vector] = splat(kind.is_max ? -INFINITY : 0);
  }
}

/* Sums into fp32 two bags at a time, for as long as those are valid and equally long. Returns how
 * many bags it did. */
INLINE int32_t sum_pairs(loop_kind kind, const embq_bag_run *run, int32_t columns,
                         const row_source *source, uint8_t *output, int64_t *skipped) {
  const embq_lookup_job job = *run->job;
  int32_t done = 0;
  for (; done + 1 < run->count; done += 2, output += 2 * job.output_stride_bytes) {
    const embq_bag one = embq_listed_bag_at(&job, (int64_t)run->first_bag + done);
    const embq_bag other = embq_listed_bag_at(&job, (int64_t)run->first_bag + done + 1);
    if (!embq_bag_is_valid(&job, one) || !embq_bag_is_valid(&job, other) ||
        one.end - one.begin != other.end - other.begin)
      break;
    floats sums[2][MAX_PAIRED_VECTORS];
    start_bag(kind, sums[0]);
    start_bag(kind, sums[1]);
    for (int64_t at = one.begin, other_at = other.begin; at < one.end; at++, other_at++) {
      add_id(kind, source, at, sums[0], skipped);
      add_id(kind, source, other_at, sums[1], skipped);
    }
    store_sums(kind, columns, sums[0], output);
    store_sums(kind, columns, sums[1], output + job.output_stride_bytes);
  }
  return done;
}

/* Returns whether it skipped an id or a bag. */
INLINE bool pool_bags(loop_kind kind, const embq_bag_run *run, const panel_span *panel,
                      const row_source *source) {
  const embq_lookup_job job = *run->job;
  const int32_t columns = panel->columns;
  const bool stores_sums =
      run->feature->pooling == EMBQ_POOLING_SUM && job.output_dtype == EMBQ_DTYPE_F32;
  uint8_t *first_output =
      embq_run_output(run, 0) + (int64_t)panel->first_column * embq_float_bytes(job.output_dtype);
  int64_t skipped_in_all = 0;
  int32_t done = 0;
  if (kind.vectors <= MAX_PAIRED_VECTORS && kind.extras != ANY_EXTRAS && stores_sums)
    done = sum_pairs(kind, run, columns, source, first_output, &skipped_in_all);
  const int64_t end = (int64_t)run->first_bag + run->count;
  const int64_t output_prefetch_end =
      job.output_stride_bytes >= STRIDE_PAST_PREFETCHER ? end - OUTPUT_ROWS_AHEAD : 0;
  for (int64_t index = (int64_t)run->first_bag + done,
               output_offset = done * job.output_stride_bytes;
       index < end; index++, output_offset += job.output_stride_bytes) {
    if (index < output_prefetch_end)
      prefetch_output(kind,
                      first_output + output_offset + OUTPUT_ROWS_AHEAD * job.output_stride_bytes);
    embq_bag bag = embq_listed_bag_at(&job, index);
    if (__builtin_expect(!embq_bag_is_valid(&job, bag), 0)) {
      skipped_in_all++;
      bag = (embq_bag){0, 0};
    }
    floats pooled[MAX_PANEL_VECTORS];
    start_bag(kind, pooled);
    int64_t skipped = 0;
    for (int64_t position = bag.begin; position < bag.end; position++)
      add_id(kind, source, position, pooled, &skipped);
    skipped_in_all += skipped;
    if (__builtin_expect(!kind.is_max && stores_sums, 1)) {
      store_sums(kind, columns, pooled, first_output + output_offset);
      continue;
    }
    floats ordered[MAX_PANEL_VECTORS];
    put_in_order(kind, pooled, ordered);
    finish_bag(run, ordered, columns, bag.end - bag.begin - skipped, first_output + output_offset);
  }
  return skipped_in_all != 0;
}

INLINE bool pool_panel(embq_encoding encoding, int vectors, bool is_max, const embq_bag_run *run,
                       const panel_span *panel) {
  const embq_lookup_job *job = run->job;
  const embq_feature_spec *feature = run->feature;
  const int64_t panel_offset = element_bytes(encoding, panel->first_column / LANES);
  const bool is_far = embq_is_far(&feature->table);
  const row_source source = {.ids = job->ids,
                             .ids_ahead = panel->lookahead.ids,
                             .weights = job->weights,
                             .elements = feature->table.memory + panel_offset,
                             .params_offset =
                                 params_offset(encoding, &feature->table.shape) - panel_offset,
                             .id_step = (uint64_t)embq_id_step(&feature->table),
                             .rows = (uint64_t)feature->table.rows,
                             .padding_id = feature->has_padding_id ? feature->padding_id : -1,
                             .near_prefetch_end = is_far ? 0 : panel->lookahead.end,
                             .far_prefetch_end = is_far ? panel->lookahead.end : 0};
#define POOL_WITH(...)                                                                             \
  pool_bags((loop_kind){encoding, vectors, is_max, __VA_ARGS__}, run, panel, &source)
  /* Float tables wait for their loads, so more loops for them would only lengthen the build. */
  if (is_max || source.padding_id >= 0 || (source.weights && embq_is_float(encoding)))
    return POOL_WITH(ANY_EXTRAS, job->wide_ids);
  if (source.weights)
    return job->wide_ids ? POOL_WITH(WEIGHTS, true) : POOL_WITH(WEIGHTS, false);
  return job->wide_ids ? POOL_WITH(NO_EXTRAS, true) : POOL_WITH(NO_EXTRAS, false);
#undef POOL_WITH
}

#define DEFINE_KERNELS(vectors, format, ...)                                                       \
  static bool sum_##format##_##vectors(const embq_bag_run *run, const panel_span *panel) {         \
    return pool_panel((embq_encoding){__VA_ARGS__}, vectors, false, run, panel);                   \
  }                                                                                                \
  static bool max_##format##_##vectors(const embq_bag_run *run, const panel_span *panel) {         \
    return pool_panel((embq_encoding){__VA_ARGS__}, vectors, true, run, panel);                    \
  }
#define DEFINE_FORMAT(format, name, ...) FOR_EACH_PANEL_WIDTH(DEFINE_KERNELS, format, __VA_ARGS__)
EMBQ_FOR_EACH_FORMAT(DEFINE_FORMAT)

/* Only the kernels that a file's table names are compiled there. */
#define IF_IN_FAMILY(vectors, bits, family, kernel)                                                \
  (PANEL_FAMILY_OF(bits, family) == PANEL_FAMILY && (vectors) % VECTOR_STEP_OF(family) == 0        \
       ? (kernel)                                                                                  \
       : NULL)
#define LIST_KERNELS(vectors, format, bits, family)                                                \
  {IF_IN_FAMILY(vectors, bits, family, sum_##format##_##vectors),                                  \
   IF_IN_FAMILY(vectors, bits, family, max_##format##_##vectors)},
#define LIST_FORMAT(format, name, bits, param_dtype, stored_dtype, family)                         \
  [format] = {FOR_EACH_PANEL_WIDTH(LIST_KERNELS, format, bits, family)},
#define FAMILYS_KERNELS                                                                            \
  { EMBQ_FOR_EACH_FORMAT(LIST_FORMAT) }

#endif

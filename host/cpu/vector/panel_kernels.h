/* A panel's kernels. A bag's rows are added to registers in order, while rows further on, in the
 * list are prefetched. The including file names its PANEL_FAMILY first. */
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

/* What the loop over a bag's rows needs, copied to where stores cannot seem to change it. */
typedef struct row_source {
  const uint8_t *const *rows;
  const float *weights;
  int64_t elements_offset;
  int64_t params_offset;
  bool is_far;
} row_source;

/* How a kernel's loop is specialised. Every field is a constant there. */
typedef struct loop_kind {
  embq_encoding encoding;
  int vectors;
  bool is_max;
  bool is_weighted;
} loop_kind;

/* A far row's lines are asked for one at a time, some rows apart. On a Zen 2 that makes rows of
 * three lines a third faster than asking for them all at once. */
INLINE void prefetch_ahead(loop_kind kind, const row_source *source, int64_t at, bool is_far) {
  const int64_t bytes = element_bytes(kind.encoding, kind.vectors);
  const int64_t lines = embq_ceil_div(bytes, EMBQ_CACHE_LINE_BYTES);
  const int64_t ahead = panel_rows_ahead(kind.encoding, kind.vectors, is_far);
  const int64_t spacing = is_far ? ahead * 5 / 8 / embq_max(lines, 2) : 0;
  const int64_t last = params_bytes(kind.encoding)
                           ? source->params_offset + params_bytes(kind.encoding) - 1
                           : source->elements_offset + bytes - 1;
  embq_prefetch(source->rows[at + ahead], last, is_far);
  UNROLLED for (int64_t line = 0; line < lines; line++) {
    embq_prefetch(source->rows[at + ahead - (line + 1) * spacing],
                  source->elements_offset + line * EMBQ_CACHE_LINE_BYTES, is_far);
  }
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
  level_group groups[MAX_PANEL_VECTORS / GROUP_VECTORS];
  UNROLLED for (int first = 0; first < kind.vectors; first += GROUP_VECTORS) {
    groups[first / GROUP_VECTORS] =
        look_up_group(row + element_bytes(kind.encoding, first), kind.encoding.bits);
  }
  /* A weighted scale may be subnormal, so there the gain comes off the levels instead. */
  if (kind.is_weighted)
    scale = scale * LEVEL_GAIN * weight;
  UNROLLED for (int vector = 0; vector < kind.vectors; vector++) {
    const floats levels = widen_levels(groups[vector / GROUP_VECTORS], vector % GROUP_VECTORS);
    if (kind.is_max) /* no value is -0 */
      pooled[vector] = float_max(pooled[vector], scale * levels);
    else
      pooled[vector] = fused(scale, levels / (kind.is_weighted ? LEVEL_GAIN : 1), pooled[vector]);
  }
}

INLINE void add_codes(loop_kind kind, const uint8_t *codes, vector_params params, float weight,
                      floats *pooled) {
  const int bits = kind.encoding.bits;
  /* An fp16 scale takes the codes' units exactly. Any other might become subnormal. */
  const bool scale_takes_units = !kind.is_weighted && kind.encoding.param_dtype == EMBQ_DTYPE_F16;
  if (kind.is_weighted)
    params = (vector_params){params.scale * weight, params.bias * weight};
  if (scale_takes_units)
    params.scale *= code_units(bits);
  UNROLLED for (int vector = 0; vector < kind.vectors; vector++) {
    floats values = load_pooled_codes(codes, vector, bits);
    if (!scale_takes_units)
      values *= code_units(bits);
    if (kind.is_max)
      pooled[vector] = greater_of(pooled[vector], fused(params.scale, values, params.bias));
    else if (adds_by_multiplier(kind.vectors, vector, bits))
      pooled[vector] = fused(params.scale, values, fused(splat(1), params.bias, pooled[vector]));
    else
      pooled[vector] = fused(params.scale, values, pooled[vector] + params.bias);
  }
}

INLINE void add_floats(loop_kind kind, const uint8_t *elements, float weight, floats *pooled) {
  UNROLLED for (int vector = 0; vector < kind.vectors; vector++) {
    const floats values = load_floats(elements + element_bytes(kind.encoding, vector),
                                      kind.encoding.stored_dtype, LANES);
    if (kind.is_max)
      pooled[vector] = greater_of(pooled[vector], values);
    else
      pooled[vector] = fused(splat(weight), values, pooled[vector]);
  }
}

INLINE void add_row(loop_kind kind, const row_source *source, int64_t at, floats *pooled) {
  if (source->is_far)
    prefetch_ahead(kind, source, at, true);
  else
    prefetch_ahead(kind, source, at, false);
  const uint8_t *elements = source->rows[at] + source->elements_offset;
  __asm__("" : "+r"(elements)); /* or GCC spends a register on each vector's offset */
  const vector_params params = load_params(kind.encoding, source->rows[at] + source->params_offset);
  const float weight = kind.is_weighted ? source->weights[at] : 1;
  if (embq_is_trellis(kind.encoding))
    add_trellis_row(kind, elements, params.scale, weight, pooled);
  else if (embq_is_affine(kind.encoding))
    add_codes(kind, elements, params, weight, pooled);
  else
    add_floats(kind, elements, weight, pooled);
}

INLINE int step_of(loop_kind kind) {
  return VECTOR_STEP_OF(kind.encoding.bits, kind.encoding.family);
}

INLINE void put_in_order(loop_kind kind, floats *pooled) {
  UNROLLED for (int first = 0; first < kind.vectors; first += step_of(kind)) {
    if (embq_is_trellis(kind.encoding))
      restore_group(pooled + first, kind.encoding.bits);
    else if (embq_is_affine(kind.encoding))
      restore_codes(pooled + first, kind.encoding.bits);
  }
}

INLINE void finish_as(embq_dtype dtype, const panel_job *panel, const floats *pooled,
                      int32_t counted, uint8_t *output) {
  const bool is_mean = panel->piece->feature->pooling == EMBQ_POOLING_MEAN;
  for (int32_t left = panel->columns; left > 0; left -= LANES) {
    floats result = counted ? *pooled++ : splat(0);
    if (counted && is_mean)
      result /= (float)counted;
    if (left >= LANES)
      store_floats(output, dtype, LANES, result);
    else
      store_floats(output, dtype, left, result);
    output += (int64_t)LANES * embq_float_bytes(dtype);
  }
}

static __attribute__((noinline)) void finish_apart(const panel_job *panel, floats *pooled,
                                                   int vectors, int32_t rows, uint8_t *output) {
  const embq_pool_piece *piece = panel->piece;
  if (piece->suspends_to) {
    memcpy(piece->suspends_to + panel->column, pooled, (size_t)vectors * sizeof *pooled);
    return;
  }
  const loop_kind kind = {.encoding = piece->feature->table.shape.encoding};
  for (int first = 0; first < vectors; first += step_of(kind))
    put_in_order((loop_kind){.encoding = kind.encoding, .vectors = 1}, pooled + first);
  const int32_t counted = piece->rows_before + rows;
  if (piece->output.dtype == EMBQ_DTYPE_F32)
    finish_as(EMBQ_DTYPE_F32, panel, pooled, counted, output);
  else if (piece->output.dtype == EMBQ_DTYPE_F16)
    finish_as(EMBQ_DTYPE_F16, panel, pooled, counted, output);
  else
    finish_as(EMBQ_DTYPE_BF16, panel, pooled, counted, output);
}

/* Only the last step of vectors can reach past the columns. */
INLINE void store_sums(loop_kind kind, panel_ending ending, int32_t columns, floats *pooled,
                       uint8_t *output) {
  put_in_order(kind, pooled);
  const int whole = kind.vectors - step_of(kind);
  if (ending == STREAM_SUMS) {
    UNROLLED for (int vector = 0; vector < kind.vectors; vector++) {
      if (vector <= whole || columns > vector * LANES)
        stream_floats(output + vector * sizeof(floats), pooled[vector]);
    }
    return;
  }
  UNROLLED for (int vector = 0; vector < kind.vectors; vector++) {
    const int left = columns - vector * LANES;
    if (vector < whole || left >= LANES)
      store_floats(output + vector * sizeof(floats), EMBQ_DTYPE_F32, LANES, pooled[vector]);
    else if (left > 0)
      store_floats(output + vector * sizeof(floats), EMBQ_DTYPE_F32, left, pooled[vector]);
  }
}

INLINE void start_bag(loop_kind kind, const floats *start, floats *pooled) {
  UNROLLED for (int vector = 0; vector < kind.vectors; vector++) pooled[vector] = start[vector];
}

/* Sums into fp32 two bags at a time, for as long as those are equally long. Returns how many bags
 * it did. */
INLINE int32_t sum_pairs(loop_kind kind, const panel_job *panel, const row_source *source,
                         int64_t stride) {
  int32_t done = 0;
  for (; done + 1 < panel->count; done += 2) {
    const int32_t *borders = panel->borders + done;
    const int64_t length = borders[1] - borders[0];
    if (borders[2] - borders[1] != length)
      break;
    floats sums[2][MAX_PAIRED_VECTORS] = {0};
    for (int64_t at = borders[0], end = borders[1]; at < end; at++) {
      add_row(kind, source, at, sums[0]);
      add_row(kind, source, at + length, sums[1]);
    }
    store_sums(kind, panel->ending, panel->columns, sums[0], panel->output + done * stride);
    store_sums(kind, panel->ending, panel->columns, sums[1], panel->output + (done + 1) * stride);
  }
  return done;
}

INLINE void pool_bags(loop_kind kind, const panel_job *given) {
  const panel_job panel = *given;
  const embq_pool_piece *piece = panel.piece;
  const row_source source = {piece->rows, piece->weights, panel.elements_offset,
                             panel.params_offset, piece->is_far};
  const int64_t stride = piece->output.stride_bytes;
  const bool stores_sums = !kind.is_max && panel.ending != FINISH_APART;
  const int64_t output_prefetch_end =
      stride >= STRIDE_PAST_PREFETCHER && panel.ending != STREAM_SUMS
          ? panel.count - OUTPUT_ROWS_AHEAD
          : 0;
  int64_t bag = 0;
  if (kind.vectors <= MAX_PAIRED_VECTORS && stores_sums)
    bag = sum_pairs(kind, &panel, &source, stride);
  for (; bag < panel.count; bag++) {
    uint8_t *output = panel.output + bag * stride;
    if (bag < output_prefetch_end)
      prefetch_output(kind, output + OUTPUT_ROWS_AHEAD * stride);
    floats pooled[MAX_PANEL_VECTORS];
    start_bag(kind, panel.start, pooled);
    const int32_t begin = panel.borders[bag];
    const int32_t end = panel.borders[bag + 1];
    for (int64_t at = begin; at < end; at++)
      add_row(kind, &source, at, pooled);
    if (__builtin_expect(stores_sums, 1)) {
      store_sums(kind, panel.ending, panel.columns, pooled, output);
      continue;
    }
    floats copies[MAX_PANEL_VECTORS]; /* so that the others need no address */
    start_bag(kind, pooled, copies);
    finish_apart(given, copies, kind.vectors, end - begin, output);
  }
}

INLINE void sum_panel(embq_encoding encoding, int vectors, const panel_job *panel) {
  if (panel->piece->weights)
    pool_bags((loop_kind){encoding, vectors, .is_weighted = true}, panel);
  else
    pool_bags((loop_kind){encoding, vectors, .is_weighted = false}, panel);
}

#define DEFINE_KERNELS(vectors, format, ...)                                                       \
  static void sum_##format##_##vectors(const panel_job *panel) {                                   \
    sum_panel((embq_encoding){__VA_ARGS__}, vectors, panel);                                       \
  }                                                                                                \
  static void max_##format##_##vectors(const panel_job *panel) {                                   \
    pool_bags((loop_kind){{__VA_ARGS__}, vectors, .is_max = true}, panel);                         \
  }
#define DEFINE_FORMAT(format, name, ...) FOR_EACH_PANEL_WIDTH(DEFINE_KERNELS, format, __VA_ARGS__)
EMBQ_FOR_EACH_FORMAT(DEFINE_FORMAT)

/* Only the kernels that a file's table names are compiled there. */
#define IF_IN_FAMILY(vectors, bits, family, kernel)                                                \
  (PANEL_FAMILY_OF(bits, family) == PANEL_FAMILY && (vectors) % VECTOR_STEP_OF(bits, family) == 0  \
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

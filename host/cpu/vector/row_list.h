/* Turning ids into the addresses of their rows, several at a time. */
#ifndef EMBQ_CPU_VECTOR_ROW_LIST_H
#define EMBQ_CPU_VECTOR_ROW_LIST_H

#include "host/cpu/vector/set.h"

/* Of each 32 bits of the ids so far, since every set compares those quickly. */
typedef struct id_summary {
  ints least;
  ints greatest;
  ints is_padding;
} id_summary;

INLINE void list_vector(const embq_storage *table, const uint8_t *ids, bool is_wide, ints padding,
                        const uint8_t **rows, id_summary *seen) {
  ints halves;
  memcpy(&halves, ids, sizeof halves);
  *seen = (id_summary){int_min(seen->least, halves), int_max(seen->greatest, halves),
                       seen->is_padding | (halves == padding)};
  const int64_t count = is_wide ? LANES / 2 : LANES;
  UNROLLED for (int64_t first = 0; first < count; first += LANES / 2) {
    const longs own = is_wide ? (longs)halves : load_widened(ids + 4 * first);
    const longs addresses =
        multiply_low_halves(own, (uint32_t)table->shape.row_bytes) + (uintptr_t)table->memory;
    memcpy(rows + first, &addresses, sizeof addresses);
  }
}

/* `low` in each id's low 32 bits, and `high` in any others. */
INLINE ints for_each_id(bool is_wide, uint32_t low, uint32_t high) {
  return (ints)((longs){0} + ((uint64_t)(is_wide ? high : low) << 32 | low));
}

INLINE bool list_rows_of(const embq_feature_spec *feature, const uint8_t *ids, bool is_wide,
                         int32_t count, const uint8_t **rows) {
  const embq_storage table = feature->table;
  const int64_t id_bytes = is_wide ? 8 : 4;
  const int64_t step = (int64_t)sizeof(ints) / id_bytes;
  const ints padding = for_each_id(
      is_wide, feature->has_padding_id ? (uint32_t)feature->padding_id : UINT32_MAX, UINT32_MAX);
  id_summary seen = {0};
  for (int64_t at = 0; at < count - step; at += step)
    list_vector(&table, ids + at * id_bytes, is_wide, padding, rows + at, &seen);
  list_vector(&table, ids + (count - step) * id_bytes, is_wide, padding, rows + count - step,
              &seen);
  const ints is_past = seen.greatest > for_each_id(is_wide, (uint32_t)(table.rows - 1), 0);
  return least_lane(seen.least | is_past | seen.is_padding) >= 0;
}

static bool list_rows(const embq_feature_spec *feature, const uint8_t *ids, bool is_wide,
                      int32_t count, const uint8_t **rows) {
  if (count < LANES || feature->table.rows > INT32_MAX)
    return embq_list_rows_plainly(feature, ids, is_wide, count, rows);
  return is_wide ? list_rows_of(feature, ids, true, count, rows)
                 : list_rows_of(feature, ids, false, count, rows);
}

#endif

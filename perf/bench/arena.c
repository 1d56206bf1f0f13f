#include "perf/bench/arena.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <stdlib.h>

static embq_status add_holding(perf_arena *arena, perf_holding **holding) {
  EMBQ_TRY_ALLOC_MORE(arena->holdings, arena->count + 1, &arena->capacity);
  *holding = &arena->holdings[arena->count++];
  return EMBQ_OK;
}

embq_status perf_arena_back(perf_arena *arena, embq_view *view) {
  perf_holding *holding;
  EMBQ_TRY(add_holding(arena, &holding));
  return embq_buffer_back(&holding->buffer, view);
}

embq_status perf_arena_place(perf_arena *arena, embq_device device, embq_view *view) {
  perf_holding *holding;
  EMBQ_TRY(add_holding(arena, &holding));
  return embq_buffer_place(&holding->buffer, device, view);
}

void *perf_arena_array(perf_arena *arena, int64_t count, size_t element_bytes) {
  embq_view bytes =
      embq_matrix(NULL, EMBQ_DTYPE_U8, embq_max(count, 1), (int64_t)element_bytes, embq_cpu());
  if (perf_arena_back(arena, &bytes) != EMBQ_OK)
    return NULL;
  return memset(bytes.data, 0, (size_t)bytes.rows * element_bytes);
}

embq_status perf_arena_keep(perf_arena *arena, embq_status status, embq_table *const *table) {
  EMBQ_TRY(status);
  perf_holding *holding;
  status = add_holding(arena, &holding);
  if (status == EMBQ_OK)
    holding->table = *table;
  else
    embq_table_free(*table);
  return status;
}

void perf_arena_free(perf_arena *arena) {
  while (arena->count > 0) { /* the last first, since a table may live in earlier memory */
    perf_holding *holding = &arena->holdings[--arena->count];
    embq_table_free(holding->table);
    embq_buffer_free(&holding->buffer);
  }
  free(arena->holdings);
  *arena = (perf_arena){0};
}

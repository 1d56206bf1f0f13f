/* Memory and tables that are all released together. */
#ifndef EMBQ_PERF_ARENA_H
#define EMBQ_PERF_ARENA_H

#include "embq/embq.h"
#include "host/base/error.h"
#include "host/source/buffer.h"

typedef struct perf_holding {
  embq_buffer buffer;
  embq_table *table;
} perf_holding;

/* A zeroed one is empty. */
typedef struct perf_arena {
  perf_holding *holdings;
  int64_t count;
  int64_t capacity;
} perf_arena;

/* Gives `view`, whose dtype, shape and device are set, uninitialised memory. */
embq_status perf_arena_back(perf_arena *arena, embq_view *view);

/* Makes a contiguous `view` lie on `device`, copying it if it does not already. */
embq_status perf_arena_place(perf_arena *arena, embq_device device, embq_view *view);

/* A zeroed array on the CPU, or NULL with the thread's message set. */
void *perf_arena_array(perf_arena *arena, int64_t count, size_t element_bytes);

/* Takes over the table that a call has made, if its `status` says that it has. */
embq_status perf_arena_keep(perf_arena *arena, embq_status status, embq_table *const *table);

void perf_arena_free(perf_arena *arena);

#endif

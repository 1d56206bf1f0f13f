#include "host/plan/sharding.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"

#include <inttypes.h>
#include <stdlib.h>

embq_status embq_check_shard_count(int64_t count) {
  if (count < 1 || count > EMBQ_MAX_SHARDS)
    return EMBQ_FAIL_ARGUMENT("there are 1 to %d shards, not %" PRId64, EMBQ_MAX_SHARDS, count);
  return EMBQ_OK;
}

embq_status embq_read_sharding(const embq_sharding *theirs, embq_sharding *ours) {
  if (!theirs)
    return EMBQ_FAIL_ARGUMENT("sharding is NULL");
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, theirs, "sharding"));
  if ((unsigned)ours->kind > EMBQ_SHARD_TABLE)
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_shard_kind", (int)ours->kind);
  return embq_check_shard_count(ours->count);
}

int64_t embq_shard_count(const embq_sharding *sharding, int64_t dim) {
  if (sharding->kind == EMBQ_SHARD_TABLE)
    return 1;
  return sharding->kind == EMBQ_SHARD_COLUMN ? embq_min(sharding->count, dim) : sharding->count;
}

embq_region embq_shard_region(const embq_sharding *sharding, int64_t rows, int64_t dim,
                              int64_t index) {
  const int64_t count = embq_shard_count(sharding, dim);
  if (sharding->kind == EMBQ_SHARD_COLUMN)
    return (embq_region){0, rows, index * (dim / count) + embq_min(index, dim % count),
                         dim / count + (index < dim % count)};
  const int64_t step = embq_ceil_div(rows, count);
  const int64_t first = embq_min(index * step, rows);
  return (embq_region){first, embq_min(step, rows - first), 0, dim};
}

static int largest_first(const void *left, const void *right) {
  const embq_dealt_table *a = *(embq_dealt_table *const *)left;
  const embq_dealt_table *b = *(embq_dealt_table *const *)right;
  if (a->bytes != b->bytes)
    return a->bytes > b->bytes ? -1 : 1;
  return (a > b) - (a < b);
}

static void deal(embq_dealt_table **order, int64_t count, double *loads, int64_t places) {
  qsort(order, (size_t)count, sizeof(embq_dealt_table *), largest_first);
  for (int64_t index = 0; index < count; index++) {
    int64_t lightest = 0;
    for (int64_t place = 1; place < places; place++)
      lightest = loads[place] < loads[lightest] ? place : lightest;
    order[index]->place = lightest;
    loads[lightest] += (double)order[index]->bytes;
  }
}

embq_status embq_deal_tables(const embq_sharding *sharding, embq_dealt_table *tables,
                             int64_t count) {
  const int64_t places = sharding->kind == EMBQ_SHARD_TABLE ? embq_min(sharding->count, count) : 1;
  embq_dealt_table **order = embq_alloc_array(count, sizeof(embq_dealt_table *));
  double *loads = embq_alloc_array(places, sizeof *loads);
  const bool allocated = order && loads;
  if (allocated) {
    for (int64_t index = 0; index < count; index++)
      order[index] = &tables[index];
    deal(order, count, loads, places);
  }
  free(order);
  free(loads);
  return allocated ? EMBQ_OK : EMBQ_ERROR_MEMORY;
}

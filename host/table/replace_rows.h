/* Giving dense tables new values: all of them, or on failure none. */
#ifndef EMBQ_TABLE_REPLACE_ROWS_H
#define EMBQ_TABLE_REPLACE_ROWS_H

#include "host/table/change.h"
#include "host/table/staging.h"

typedef struct embq_replacement_item {
  embq_transfer transfer; /* its target may also be on meta, or have no size yet */
  embq_device device;     /* where the target is to lie; only one on meta can change */
  embq_table *spare;
} embq_replacement_item;

typedef struct embq_replaced_map {
  embq_table *table;
  embq_id_map *map;
} embq_replaced_map;

/* A zeroed one is empty. */
typedef struct embq_replacement {
  embq_replacement_item *items;
  int64_t count;
  int64_t capacity;
  bool in_place; /* as EMBQ_LOAD_IN_PLACE */
  bool bind;
  bool is_load; /* so that it could have been in place */
  embq_transfer *transfers;
  embq_replaced_map *maps;
  int64_t map_count;
  int64_t map_capacity;
  embq_change change; /* has the locks, and stores the mappings */
} embq_replacement;

/* No target is added twice. One that is to lie on meta only takes the region's shape. */
embq_status embq_replacement_add(embq_replacement *replacement, const embq_transfer *transfer,
                                 embq_device device);

/* The table also gets this mapping, which is taken over even if it fails. */
embq_status embq_replacement_add_map(embq_replacement *replacement, embq_table *table,
                                     embq_id_map *map);

embq_status embq_replacement_run(embq_replacement *replacement);

/* Its two halves, for a caller that has begun its `change`, and stops their lookups in between. */
embq_status embq_replacement_prepare(embq_replacement *replacement);
embq_status embq_replacement_commit(embq_replacement *replacement);

void embq_replacement_free(embq_replacement *replacement);

/* Lookups that were queued on a GPU must end before its table's rows change. */
embq_status embq_wait_for_lookups(const embq_table *dense);

/* After its rows have been replaced, and before lookups resume. */
embq_status embq_reload_hot_rows(const embq_table *dense);

/* Copies rows between dense tables of one dim and format on one kind of device, and waits. */
embq_status embq_copy_private_rows(const embq_table *source, int64_t source_row, embq_table *target,
                                   int64_t target_row, int64_t rows);

#endif

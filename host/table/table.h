/* A table's insides, for the rest of the runtime and for checkpoints. Nothing here takes a lock. */
#ifndef EMBQ_TABLE_TABLE_H
#define EMBQ_TABLE_TABLE_H

#include "host/base/error.h"
#include "host/device/scope.h"
#include "host/hot/hot_set.h"
#include "host/keys/id_map.h"
#include "host/plan/regions.h"
#include "host/table/scratch.h"
#include "host/threads/lock.h"

#include <stdatomic.h>

/* A rectangle of a table that one dense table holds. */
typedef struct embq_part {
  embq_region place;
  embq_table *dense;
  int64_t first_row; /* within `dense` */
  int64_t first_column;
} embq_part;

typedef struct embq_mapped_pages {
  void *start;
  size_t bytes;
  bool is_writable;
} embq_mapped_pages;

struct embq_table {
  _Atomic int64_t references;
  char *name;
  embq_table_kind kind;
  embq_storage storage; /* only a dense table has memory; a dim of 0 means no size yet */
  /* They tile the table in order, whatever its kind. A sharded table holds a reference to each. */
  embq_part *parts;
  int64_t part_count;
  embq_id_map *map;        /* NULL if it takes row numbers */
  _Atomic int64_t lookups; /* that have been prepared on it, and so rely on what `map` is */
  atomic_bool is_planned;  /* so it is looked up even if this rank holds none of its rows */
  embq_scratch_pool scratch;

  /* A view's. */
  embq_table *base;
  embq_region region;

  /* A dense table's. */
  embq_part only_part;
  embq_device device;
  embq_device home;
  int64_t memory_bytes;    /* on its device */
  int64_t hot_bytes;       /* that it was asked to keep within, or will be at its home */
  embq_hot_set *hot;       /* NULL unless its rows are pinned */
  embq_mapped_pages pages; /* that mapped rows lie within */
  bool is_opened;          /* so others may open its memory too, and see only what that holds */
  atomic_bool has_values;
  atomic_bool has_queued_store; /* which a GPU's lookups must follow */
  _Atomic int64_t changes;      /* how often its lookups have been stopped for one */
  _Atomic int64_t trainers;     /* the rank of its sharded optimizers, above their number */
  embq_lock long_call_lock;     /* see lock_set.h for both */
  embq_lock lookup_lock;
};

static inline embq_region embq_table_extent(const embq_table *table) {
  return embq_whole(table->storage.rows, table->storage.shape.dim);
}

static inline bool embq_table_has_shape(const embq_table *table, embq_format format, int64_t rows,
                                        int64_t dim) {
  const embq_storage *storage = &table->storage;
  return storage->shape.format == format && storage->rows == rows && storage->shape.dim == dim;
}

/* A view's base, or else the table itself. */
static inline embq_table *embq_table_root(const embq_table *table) {
  return table->base ? table->base : (embq_table *)table;
}

/* For a message that needs a name, also where the table has none. */
static inline const char *embq_table_label(const embq_table *table) {
  return *table->name ? table->name : "the table";
}

static inline bool embq_table_has_size(const embq_table *table) {
  return table->storage.shape.dim > 0;
}

static inline embq_status embq_check_has_size(const embq_table *table) {
  return embq_table_has_size(table) ? EMBQ_OK : EMBQ_FAIL_ARGUMENT("the table has no size yet");
}

/* A handle with no parts yet. */
embq_status embq_new_table(embq_table **table, embq_table_kind kind, int64_t rows,
                           embq_row_shape shape, const char *name);

/* Makes a dense table that has no values. options->device is set. */
embq_status embq_new_dense(embq_table **table, int64_t rows, int64_t dim,
                           const embq_table_options *options, void *stream);

/* The same with options->capacity rows, if that is set. Those after the first `rows` are zeros. */
embq_status embq_new_with_capacity(embq_table **table, int64_t rows, int64_t dim,
                                   const embq_table_options *options, void *stream);

/* Gives a dense table with no memory the shape, device and memory of `donor`, which keeps none. */
void embq_table_adopt(embq_table *table, embq_table *donor);

/* Has a dense table on meta serve the portable rows at `rows`, which lie within `pages`. */
void embq_table_adopt_pages(embq_table *table, embq_mapped_pages pages, uint8_t *rows);

/* Moves a dense table from meta to its home, where it has no values. */
embq_status embq_table_go_home(embq_table *table);

/* The error for hot_bytes on the CPU. */
embq_status embq_refuse_hot_rows(void);

/* Reads options for a table that has no source to take its device from. */
embq_status embq_read_placed_options(const embq_table_options *options, embq_table_options *ours);

/* Passes `status` through, and on failure frees *table and sets it to NULL. */
embq_status embq_table_keep_if_ok(embq_table **table, embq_status status);

/* Checks that `rows` is a U8 matrix of rows in the PACKED or the TBE layout. */
embq_status embq_check_rows(const embq_view *rows, const char *what, embq_row_shape shape,
                            embq_layout layout, embq_view *checked);

/* A buffer that a table is filled from or read into lies with it or on the CPU. */
embq_status embq_check_reachable(const embq_view *view, const char *what, embq_device device);

static inline embq_view embq_host_rows(void *data, int64_t rows, embq_row_shape shape) {
  return (embq_view){data, rows, shape.row_bytes, shape.row_bytes, EMBQ_DTYPE_U8, embq_cpu()};
}

/* Whether it is all of one dense table, which is then parts->dense. */
static inline bool embq_is_in_one_piece(const embq_table *table) {
  return table->kind != EMBQ_TABLE_VIEW && table->part_count == 1;
}

/* How many rows go through a staging buffer at a time: a multiple of 8, so that pieces of a
 * bitstream start on a byte. */
static inline int64_t embq_staging_rows(int64_t rows, int64_t dim) {
  return embq_min(rows, embq_round_up(32 * EMBQ_MIB / (dim * (int64_t)sizeof(float) + 16), 8));
}

/* For making a table from nothing that the caller has on a GPU. With no memory lent either, the
 * default stream would order nothing, and another thread's capture can make it unusable. */
static inline void *embq_stream_to_make(const embq_table_options *options, void *stream) {
  return stream || options->memory ? stream : EMBQ_OWN_STREAM;
}

#endif

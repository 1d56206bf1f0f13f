/* A table's insides, for the rest of the runtime and for the checkpoint loader. */
#ifndef EMBQ_RUNTIME_TABLE_H
#define EMBQ_RUNTIME_TABLE_H

#include "host/base/sizes.h"
#include "host/runtime/scope.h"

struct embq_table {
  _Atomic int64_t references;
  char *name;
  embq_device device;
  embq_storage storage;
  int64_t memory_bytes;
  bool owns_memory;
};

/* Makes a table whose rows are not yet written. options->device is set. */
embq_status embq_table_create(embq_table **table, int64_t rows, int64_t dim,
                              const embq_table_options *options, void *stream);

/* Writes PACKED rows from the CPU at `first_row`, checking them, and waits. */
embq_status embq_table_write_rows(embq_table *table, int64_t first_row, const embq_view *rows);

embq_table *embq_table_retain(embq_table *table);

/* Checks that `rows` is a U8 matrix of rows in the PACKED or the TBE layout. */
embq_status embq_check_rows(const embq_view *rows, const char *what, embq_row_shape shape,
                            embq_layout layout, embq_view *checked);

/* A buffer that a table is filled from or read into lies with it or on the CPU. */
embq_status embq_check_reachable(const embq_view *view, const char *what, embq_device device);

/* How many rows go through a staging buffer at a time: a multiple of 8, so that pieces of a
 * bitstream start on a byte. */
static inline int64_t embq_staging_rows(int64_t rows, int64_t dim) {
  return embq_min(rows, embq_round_up(32 * EMBQ_MIB / (dim * (int64_t)sizeof(float) + 16), 8));
}

#endif

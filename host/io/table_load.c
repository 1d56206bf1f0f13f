/* Loading a stored table onto a device. */
#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/io/blocks.h"
#include "host/io/checkpoint_read.h"
#include "host/runtime/table.h"

#include <stdlib.h>

static embq_status fill(embq_table *table, const embq_checkpoint *checkpoint,
                        const embq_stored_table *stored) {
  const int64_t row_bytes = embq_stored_row_bytes(stored);
  const int64_t step = embq_piece_rows(stored);
  void *piece;
  EMBQ_TRY_ALLOC(piece, embq_alloc_payload(step * row_bytes));
  embq_status status = EMBQ_OK;
  for (int64_t first = 0; first < stored->rows && status == EMBQ_OK; first += step) {
    const embq_view rows = embq_matrix(piece, EMBQ_DTYPE_U8, embq_min(step, stored->rows - first),
                                       row_bytes, embq_cpu());
    status = embq_checkpoint_read_rows(checkpoint, stored, first, rows.rows, piece);
    if (status == EMBQ_OK)
      status = embq_table_write_rows(table, first, &rows);
  }
  free(piece);
  return status;
}

static embq_status load(embq_table **table, const embq_checkpoint *checkpoint, const char *name,
                        const embq_load_options *options) {
  embq_load_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  const embq_stored_table *stored;
  EMBQ_TRY(embq_checkpoint_find(checkpoint, name, &stored));
  const embq_table_options table_options = {
      .format = stored->format,
      .device = ours.device.kind == EMBQ_DEVICE_UNSET ? embq_cpu() : ours.device,
      .name = name};
  EMBQ_TRY(embq_table_create(table, stored->rows, stored->dim, &table_options, NULL));
  return fill(*table, checkpoint, stored);
}

embq_status embq_table_load(embq_table **table, const embq_checkpoint *checkpoint, const char *name,
                            const embq_load_options *options) {
  EMBQ_REQUIRE(table);
  *table = NULL;
  EMBQ_REQUIRE(checkpoint);
  EMBQ_REQUIRE(name);
  const embq_status status = load(table, checkpoint, name, options);
  if (status != EMBQ_OK) {
    embq_table_free(*table);
    *table = NULL;
  }
  return embq_in_operation(status, "load", name);
}

/* Reading stored rows only to check them. */
#include "host/checkpoint/read/stored_source.h"

embq_status embq_checkpoint_verify_region(const embq_checkpoint *checkpoint,
                                          const embq_stored_table *table,
                                          const embq_region *region) {
  const embq_stored_source source = {checkpoint, table, NULL};
  const embq_transfer transfer = embq_stored_transfer(&source, region, NULL);
  return embq_run_transfers(&transfer, !table->is_meta, false);
}

static embq_status verify_all(const embq_checkpoint *checkpoint, const embq_stored_table *first,
                              int64_t count) {
  for (int64_t index = 0; index < count; index++) {
    const embq_region all = embq_whole(first[index].rows, first[index].dim);
    EMBQ_TRY(embq_checkpoint_verify_region(checkpoint, &first[index], &all));
  }
  return EMBQ_OK;
}

static embq_status verify(const embq_checkpoint *checkpoint, const char *name) {
  EMBQ_REQUIRE(checkpoint);
  const embq_manifest *manifest = &checkpoint->manifest;
  if (!name)
    return verify_all(checkpoint, manifest->tables, manifest->total);
  const embq_stored_table *table;
  EMBQ_TRY(embq_checkpoint_find(checkpoint, name, &table));
  EMBQ_TRY(verify_all(checkpoint, table, 1));
  return verify_all(checkpoint, &manifest->tables[table->first_row_tensor],
                    table->row_tensor_count);
}

embq_status embq_checkpoint_verify(const embq_checkpoint *checkpoint, const char *name) {
  return embq_in_operation(verify(checkpoint, name), "verify", NULL);
}

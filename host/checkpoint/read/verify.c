/* Reading stored rows only to check them. */
#include "host/base/progress.h"
#include "host/base/sized_struct.h"
#include "host/base/text.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/read/stored_mapping.h"
#include "host/checkpoint/read/stored_source.h"

#include <inttypes.h>

/* Between two calls of a progress callback. */
#define STRETCH_BYTES (256 * EMBQ_MIB)

embq_status embq_checkpoint_verify_region(const embq_checkpoint *checkpoint,
                                          const embq_stored_table *table,
                                          const embq_region *region) {
  const embq_stored_source source = {checkpoint, table, NULL};
  const embq_transfer transfer = embq_stored_transfer(&source, region, NULL);
  return embq_run_transfers(&transfer, !table->is_meta, false);
}

static embq_status verify_rows(const embq_checkpoint *checkpoint, const embq_stored_table *table,
                               embq_tracker *tracker) {
  const int64_t row_bytes = embq_stored_row_bytes(table);
  if (!table->is_meta)
    EMBQ_TRY(embq_in_stored_table(embq_check_stored_rows(table), table));
  for (int64_t first = 0, end; first < table->rows && !table->is_meta; first = end) {
    end = embq_min(embq_piece_end(table, first, STRETCH_BYTES / row_bytes), table->rows);
    const embq_region stretch = {first, end - first, 0, table->dim};
    EMBQ_TRY(embq_checkpoint_verify_region(checkpoint, table, &stretch));
    EMBQ_TRY(embq_tracker_advance(tracker, stretch.rows * row_bytes));
  }
  return EMBQ_OK;
}

static embq_status verify_table(const embq_checkpoint *checkpoint, const embq_stored_table *table,
                                embq_tracker *tracker) {
  const embq_stored_table *tensors = &checkpoint->manifest.tables[table->first_row_tensor];
  EMBQ_TRY(verify_rows(checkpoint, table, tracker));
  for (int64_t index = 0; index < table->row_tensor_count; index++)
    EMBQ_TRY(verify_rows(checkpoint, &tensors[index], tracker));
  embq_id_map *map;
  const embq_status status = embq_read_mapping(&map, checkpoint, table, table->rows, true, NULL);
  embq_map_free(map);
  return embq_in_stored_table(status, table);
}

static embq_status verify(const embq_checkpoint *checkpoint, const char *name) {
  EMBQ_REQUIRE(checkpoint);
  embq_tracker unwatched = {0};
  if (name) {
    const embq_stored_table *table;
    EMBQ_TRY(embq_checkpoint_find(checkpoint, name, &table));
    EMBQ_TRY(verify_table(checkpoint, table, &unwatched));
    const embq_stored_table *remainder = embq_remainder_in(&checkpoint->manifest, table);
    return remainder ? verify_table(checkpoint, remainder, &unwatched) : EMBQ_OK;
  }
  for (int64_t index = 0; index < checkpoint->manifest.count; index++)
    EMBQ_TRY(verify_table(checkpoint, &checkpoint->manifest.tables[index], &unwatched));
  return EMBQ_OK;
}

embq_status embq_checkpoint_verify(const embq_checkpoint *checkpoint, const char *name) {
  return embq_in_operation(verify(checkpoint, name), "verify", NULL);
}

static embq_status verify_each(const embq_checkpoint *checkpoint,
                               const embq_verify_options *options) {
  embq_tracker tracker;
  EMBQ_TRY(embq_tracker_open(&tracker, options->progress));
  embq_tracker_begin(&tracker, "verifying", embq_manifest_bytes(&checkpoint->manifest));
  int64_t damaged = 0;
  embq_saved_error first = {""};
  for (int64_t index = 0; index < checkpoint->manifest.count; index++) {
    const embq_status status =
        verify_table(checkpoint, &checkpoint->manifest.tables[index], &tracker);
    if (status == EMBQ_ERROR_CANCELLED || status == EMBQ_ERROR_MEMORY)
      return status;
    const embq_saved_error damage = embq_save_error();
    if (status != EMBQ_OK && damaged++ == 0)
      first = damage;
    embq_checkpoint_entry entry = {.struct_size = sizeof entry};
    EMBQ_TRY(embq_describe_entry(checkpoint, index, &entry));
    if (options->on_table)
      options->on_table(options->context, &entry, status == EMBQ_OK ? NULL : damage.text);
  }
  if (damaged > 0) /* a caller who has heard of each is not told the first again */
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has %" PRId64 " damaged table%s%s%s", checkpoint->path,
                     damaged, embq_plural(damaged), options->on_table ? "" : ": ",
                     options->on_table ? "" : first.text);
  return EMBQ_OK;
}

embq_status embq_verify(const char *path, const embq_verify_options *options) {
  embq_verify_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  embq_checkpoint *checkpoint;
  EMBQ_TRY(embq_checkpoint_salvage(&checkpoint, path));
  const embq_status status = verify_each(checkpoint, &ours);
  embq_checkpoint_free(checkpoint);
  return status;
}

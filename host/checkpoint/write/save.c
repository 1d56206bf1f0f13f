/* Saving a model that is in memory. */
#include "host/base/address_index.h"
#include "host/base/memory.h"
#include "host/base/progress.h"
#include "host/base/wording.h"
#include "host/checkpoint/manifest/pending_manifest.h"
#include "host/checkpoint/write/mapping_file.h"
#include "host/checkpoint/write/rewrite.h"
#include "host/checkpoint/write/save_delta.h"
#include "host/checkpoint/write/save_together.h"
#include "host/checkpoint/write/saved_optimizers.h"
#include "host/model/model.h"
#include "host/table/lock_set.h"
#include "host/table/parts.h"

#include <stdlib.h>

typedef struct saving {
  embq_save_options options;
  embq_manifest pending;
  embq_saved_entry *entries; /* for each of the pending manifest's */
  int64_t entry_count;
  embq_address_index addresses;
  embq_lock_set locks;
  bool is_locked;
  embq_tracker tracker;
} saving;

static embq_status check_side_arrays(const embq_side_arrays *set, int64_t rows, bool is_meta) {
  for (int32_t index = 0; index < set->count; index++) {
    embq_side_array *array = set->items[index];
    if (is_meta != embq_is_meta(array->device))
      return EMBQ_FAIL_ARGUMENT("only one of it and its %s is on meta", array->kind->name);
    EMBQ_TRY(embq_side_array_has_rows(array, 0, is_meta ? 0 : rows));
  }
  return EMBQ_OK;
}

static embq_status add_table(saving *save, const embq_model_entry *given) {
  const embq_table *table = given->table;
  EMBQ_TRY(embq_check_has_size(table));
  const embq_region all = embq_table_extent(table);
  const embq_presence presence = embq_region_presence(table, &all);
  const bool is_alone = !save->options.communicator;
  const bool is_meta = is_alone && presence != EMBQ_ALL_REAL;
  if (is_alone && presence == EMBQ_PARTLY_META &&
      !(save->options.flags & EMBQ_SAVE_PARTLY_META_AS_META))
    return EMBQ_FAIL_ARGUMENT(
        "only some of its shards are on meta, so it cannot be stored whole; "
        "save it from all ranks%s",
        embq_worded(
            " with options.communicator, or its shape alone with EMBQ_SAVE_PARTLY_META_AS_META", "",
            ", with communicator="));
  if (is_alone && !is_meta)
    EMBQ_TRY(embq_check_readable(table, &all));
  const int64_t index = save->pending.count;
  if (is_alone)
    EMBQ_TRY(check_side_arrays(&given->side_arrays, all.rows, is_meta));
  save->entries[index] = (embq_saved_entry){table, .side_arrays = &given->side_arrays};
  const embq_stored_table entry = {.name = given->name,
                                   .rows = all.rows,
                                   .dim = all.columns,
                                   .format = table->storage.shape.format,
                                   .is_meta = is_meta,
                                   .mapping.map = table->map};
  EMBQ_TRY(embq_pending_add(&save->pending, &entry));
  if (table->map)
    EMBQ_TRY(embq_outline_pending_mapping(&save->pending.tables[index]));
  if (!is_meta && table->part_count > 1) {
    embq_stored_table *added = &save->pending.tables[index];
    EMBQ_TRY(embq_pending_replace_shards(added, table->part_count));
    for (int64_t part = 0; part < table->part_count; part++)
      added->shards[part].region = table->parts[part].place;
  }
  return embq_address_index_add(&save->addresses, table, index);
}

static embq_status read_piece(void *context, int64_t index, int64_t first_row,
                              const embq_view *rows) {
  saving *save = context;
  const embq_stored_table *stored = &save->pending.tables[index];
  const embq_region region = {first_row, rows->rows, 0, stored->dim};
  EMBQ_TRY(embq_saved_entry_read(&save->entries[index], stored, &region, rows->data));
  return embq_tracker_advance(&save->tracker, rows->rows * rows->columns);
}

/* A table's first name is its own, and the later ones are its aliases. */
static embq_status add_tables(saving *save, const embq_model *model) {
  for (int64_t index = 0; index < model->count; index++) {
    const embq_model_entry *entry = &model->entries[index];
    const int64_t earlier = embq_address_index_find(&save->addresses, entry->table);
    EMBQ_TRY_AS(earlier < 0 ? add_table(save, entry)
                            : embq_pending_add_alias(&save->pending.tables[earlier], entry->name),
                "table '%s'", entry->name);
  }
  EMBQ_TRY(
      embq_pending_add_optimizers(&save->pending, save->entries, &save->addresses, &save->options));
  for (int64_t index = 0; index < save->pending.count; index++)
    EMBQ_TRY(embq_pending_add_side_arrays(&save->pending, save->entries, index));
  return embq_pending_lay_out(&save->pending, &save->options);
}

static embq_status lock_and_list(saving *save, const char *path, const embq_model *model) {
  EMBQ_REQUIRE(path);
  EMBQ_REQUIRE(model);
  EMBQ_TRY(embq_tracker_open(&save->tracker, save->options.progress));
  EMBQ_TRY(embq_await_optimizers(&save->options));
  /* A trained table also has sums and a remainder. */
  int64_t most_entries = model->count * (save->options.optimizer_count ? 3 : 1);
  for (int64_t index = 0; index < model->count; index++)
    most_entries += embq_count_row_tensors(&model->entries[index].side_arrays);
  EMBQ_TRY_ALLOC(save->entries, embq_alloc_array(most_entries, sizeof *save->entries));
  save->entry_count = most_entries;
  for (int64_t index = 0; index < model->count; index++)
    EMBQ_TRY(embq_lock_set_add(&save->locks, model->entries[index].table, EMBQ_TO_READ));
  EMBQ_TRY(embq_lock_set_acquire(&save->locks));
  save->is_locked = true;
  return add_tables(save, model);
}

static embq_status save_alone(const saving *save, const embq_write_job *job) {
  EMBQ_TRY(embq_check_mapping_entries(&save->pending));
  bool is_done = false;
  if (save->options.flags & EMBQ_SAVE_DELTA)
    EMBQ_TRY(embq_save_delta(job, save->entries, NULL, &is_done));
  return is_done ? EMBQ_OK : embq_checkpoint_write(job);
}

embq_status embq_checkpoint_save(const char *path, const embq_model *model,
                                 const embq_save_options *options) {
  saving save = {0};
  embq_status status = embq_read_save_options(options, &save.options);
  if (status == EMBQ_OK)
    status = lock_and_list(&save, path, model);
  const embq_write_job job = {path,
                              &save.pending,
                              read_piece,
                              &save,
                              .discard_stored_rows =
                                  save.options.flags & EMBQ_SAVE_DISCARD_STORED_ROWS,
                              .tracker = &save.tracker,
                              .version = save.options.version};
  embq_tracker_begin(&save.tracker, "saving", embq_manifest_bytes(&save.pending));
  embq_keep_scratch();
  if (save.options.communicator)
    status =
        embq_save_together(path, &save.pending, save.entries, &save.options, &save.tracker, status);
  else if (status == EMBQ_OK)
    status = save_alone(&save, &job);
  embq_drop_scratch();
  if (save.is_locked)
    embq_lock_set_release(&save.locks);
  for (int64_t index = 0; index < save.pending.count; index++)
    json_decref(save.pending.tables[index].attributes);
  embq_manifest_free(&save.pending);
  embq_address_index_free(&save.addresses);
  embq_lock_set_free(&save.locks);
  for (int64_t index = 0; index < save.entry_count; index++)
    free(save.entries[index].name);
  free(save.entries);
  return embq_in_operation(status, "save", NULL);
}

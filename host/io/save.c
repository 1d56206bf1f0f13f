/* Saving a model that is in memory. */
#include "host/base/memory.h"
#include "host/io/draft.h"
#include "host/io/rewrite.h"
#include "host/runtime/hold.h"
#include "host/runtime/model.h"
#include "host/runtime/parts.h"

#include <stdlib.h>

typedef struct saving {
  embq_save_options options;
  embq_manifest draft;
  const embq_table **tables; /* for each entry of the draft */
  embq_name_index addresses;
  embq_hold hold;
} saving;

static embq_status add_table(saving *save, const char *name, const embq_table *table) {
  EMBQ_TRY(embq_check_has_size(table));
  const embq_region all = embq_table_extent(table);
  const embq_presence presence = embq_region_presence(table, &all);
  const bool is_meta = presence != EMBQ_ALL_REAL;
  if (presence == EMBQ_PARTLY_META && !(save->options.flags & EMBQ_SAVE_PARTLY_META_AS_META))
    return EMBQ_FAIL_ARGUMENT("only some of its shards are on meta, so it cannot be stored whole; "
                              "EMBQ_SAVE_PARTLY_META_AS_META saves its shape alone");
  if (!is_meta)
    EMBQ_TRY(embq_check_readable(table, &all));
  const int64_t index = save->draft.count;
  save->tables[index] = table;
  const embq_stored_table entry = {.name = name,
                                   .rows = all.rows,
                                   .dim = all.columns,
                                   .format = table->storage.shape.format,
                                   .is_meta = is_meta};
  EMBQ_TRY(embq_draft_add(&save->draft, &entry));
  if (!is_meta && table->part_count > 1) {
    embq_stored_table *added = &save->draft.tables[index];
    EMBQ_TRY(embq_draft_replace_shards(added, table->part_count));
    for (int64_t part = 0; part < table->part_count; part++)
      added->shards[part].region = table->parts[part].place;
  }
  return embq_name_index_add_address(&save->addresses, table, index);
}

static embq_status read_piece(void *context, int64_t index, int64_t first_row,
                              const embq_view *rows) {
  const saving *save = context;
  const embq_table *table = save->tables[index];
  const embq_region region = embq_some_rows(embq_table_extent(table), first_row, rows->rows);
  return embq_in_stored_table(embq_read_region(table, &region, rows->data),
                              &save->draft.tables[index]);
}

/* A table's first name is its own, and the later ones are its aliases. */
static embq_status save_held(saving *save, const char *path, const embq_model *model) {
  for (int64_t index = 0; index < model->count; index++) {
    const embq_model_entry *entry = &model->entries[index];
    const int64_t earlier = embq_name_index_find_address(&save->addresses, entry->table);
    EMBQ_TRY_AS(earlier < 0 ? add_table(save, entry->name, entry->table)
                            : embq_draft_add_alias(&save->draft.tables[earlier], entry->name),
                "table '%s'", entry->name);
  }
  if (save->options.sharding)
    EMBQ_TRY(embq_draft_shard(&save->draft, save->options.sharding));
  const embq_write_job job = {path, &save->draft, read_piece, save,
                              .discard_stored_rows =
                                  save->options.flags & EMBQ_SAVE_DISCARD_STORED_ROWS};
  return embq_checkpoint_write(&job);
}

static embq_status lock_and_save(saving *save, const char *path, const embq_model *model,
                                 const embq_save_options *options) {
  EMBQ_REQUIRE(path);
  EMBQ_REQUIRE(model);
  EMBQ_TRY(embq_read_save_options(options, &save->options));
  EMBQ_TRY_ALLOC(save->tables, embq_alloc_array(model->count, sizeof(embq_table *)));
  for (int64_t index = 0; index < model->count; index++)
    EMBQ_TRY(embq_hold_add(&save->hold, model->entries[index].table, EMBQ_TO_READ));
  embq_hold_acquire(&save->hold);
  embq_keep_scratch();
  const embq_status status = save_held(save, path, model);
  embq_drop_scratch();
  embq_hold_release(&save->hold);
  return status;
}

embq_status embq_checkpoint_save(const char *path, const embq_model *model,
                                 const embq_save_options *options) {
  saving save = {0};
  const embq_status status = lock_and_save(&save, path, model, options);
  embq_manifest_free(&save.draft);
  embq_name_index_free(&save.addresses);
  embq_hold_free(&save.hold);
  free(save.tables);
  return embq_in_operation(status, "save", NULL);
}

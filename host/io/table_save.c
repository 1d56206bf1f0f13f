/* Saving tables that are in memory. */
#include "embq/checkpoint.h"
#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/io/checkpoint_write.h"
#include "host/runtime/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct table_list {
  embq_stored_table *entries; /* one for each distinct table */
  const embq_table **tables;
  int64_t count;
  int64_t *entry_of_name;
  const char **aliases; /* the entries' aliases, end to end */
  embq_name_index addresses;
} table_list;

static embq_status add_name(table_list *list, const embq_named_table *named, int64_t *entry) {
  EMBQ_REQUIRE(named->name);
  EMBQ_REQUIRE(named->table);
  char address[32];
  (void)snprintf(address, sizeof address, "%p", (const void *)named->table);
  *entry = embq_name_index_find(&list->addresses, address);
  if (*entry >= 0) {
    list->entries[*entry].alias_count++;
    return EMBQ_OK;
  }
  *entry = list->count++;
  const embq_storage *storage = &named->table->storage;
  list->tables[*entry] = named->table;
  list->entries[*entry] = (embq_stored_table){.name = named->name,
                                              .rows = storage->rows,
                                              .dim = storage->shape.dim,
                                              .format = storage->shape.format};
  return embq_name_index_add(&list->addresses, address, *entry, EMBQ_ERROR_MEMORY);
}

/* A table's first name is its own, and the later ones are its aliases. */
static void deal_aliases(table_list *list, const embq_named_table *named, int64_t count) {
  const char **next = list->aliases;
  for (int64_t index = 0; index < count; index++) {
    embq_stored_table *entry = &list->entries[list->entry_of_name[index]];
    if (entry->aliases) {
      entry->aliases[entry->alias_count++] = named[index].name;
    } else {
      entry->aliases = next;
      next += entry->alias_count;
      entry->alias_count = 0;
    }
  }
}

static embq_status export_piece(void *context, int64_t index, int64_t first_row,
                                const embq_view *rows) {
  const table_list *list = context;
  return embq_table_export(list->tables[index], first_row, EMBQ_LAYOUT_PACKED, rows, NULL);
}

static embq_status save(table_list *list, const char *path, const embq_named_table *named,
                        int64_t count, const embq_save_options *options) {
  embq_save_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  if (ours.flags)
    return EMBQ_FAIL_ARGUMENT("options.flags is %#" PRIx64 ", which has unknown bits", ours.flags);
  EMBQ_REQUIRE(path);
  if (count < 0 || (count > 0 && !named))
    return EMBQ_FAIL_ARGUMENT("count is %" PRId64 "%s", count, named ? "" : " and tables is NULL");
  EMBQ_TRY_ALLOC(list->entries, embq_alloc_array(count, sizeof *list->entries));
  EMBQ_TRY_ALLOC(list->tables, embq_alloc_array(count, sizeof(embq_table *)));
  EMBQ_TRY_ALLOC(list->entry_of_name, embq_alloc_array(count, sizeof *list->entry_of_name));
  EMBQ_TRY_ALLOC(list->aliases, embq_alloc_array(count, sizeof(const char *)));
  for (int64_t index = 0; index < count; index++)
    EMBQ_TRY_AS(add_name(list, &named[index], &list->entry_of_name[index]), "tables[%" PRId64 "]",
                index);
  deal_aliases(list, named, count);
  return embq_checkpoint_write(path, list->entries, list->count, export_piece, list);
}

embq_status embq_checkpoint_save(const char *path, const embq_named_table *tables, int64_t count,
                                 const embq_save_options *options) {
  table_list list = {0};
  const embq_status status = save(&list, path, tables, count, options);
  free(list.entries);
  free(list.tables);
  free(list.entry_of_name);
  free(list.aliases);
  embq_name_index_free(&list.addresses);
  return embq_in_operation(status, "save", NULL);
}

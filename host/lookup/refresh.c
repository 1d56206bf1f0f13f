/* The public calls on a table's hot rows, which go through its shards one at a time. */
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/wording.h"
#include "host/device/views.h"
#include "host/hot/sizing.h"
#include "host/table/table.h"

#include <inttypes.h>
#include <stdlib.h>

static embq_hot_info describe(const embq_table *table) {
  embq_hot_info info = {0};
  for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++) {
    const embq_hot_set *hot = part->dense->hot;
    info.has_hot_bytes |= part->dense->hot_bytes > 0;
    if (!hot)
      continue;
    info.slots += embq_slot_count(&hot->policy);
    info.host_bytes += hot->host_bytes;
    info.hot_rows += hot->hot_rows;
    info.hits += hot->hits;
    info.misses += hot->misses;
    info.fills += hot->fills;
  }
  return info;
}

embq_status embq_table_get_hot_info(const embq_table *table, embq_hot_info *info) {
  EMBQ_REQUIRE(table);
  const embq_hot_info ours = describe(table);
  return embq_struct_write(info, &ours, sizeof ours, "info");
}

static embq_status check_table(const embq_table *table) {
  if (table->kind == EMBQ_TABLE_VIEW)
    return EMBQ_FAIL_ARGUMENT("a view's hot rows are those of its base");
  if (!describe(table).has_hot_bytes)
    return EMBQ_FAIL_ARGUMENT("it has no hot rows, since it was made without %s",
                              embq_worded("options.hot_bytes", "--hot", "hot_bytes"));
  return EMBQ_OK;
}

/* `rows` is NULL for a refresh. */
static embq_status choose_rows(const embq_part *part, const embq_view *rows) {
  embq_table *dense = part->dense;
  if (!dense->has_values)
    return EMBQ_FAIL_ARGUMENT("it has no values yet; load or copy some into it");
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, dense->device, EMBQ_OWN_STREAM));
  embq_status status = embq_hot_set_sample(dense->hot, !rows, &scope);
  if (status == EMBQ_OK && rows)
    embq_start_from(&dense->hot->policy, rows->data, rows->rows, part->place.first_row);
  if (status == EMBQ_OK)
    status = embq_hot_set_apply(dense->hot, &dense->lookup_lock, dense->name, &scope);
  return embq_leave(&scope, status);
}

/* It only reads the host's rows, so saves go on, but updates wait. */
static embq_status change_part(const embq_part *part, const embq_view *rows) {
  embq_table *dense = part->dense;
  EMBQ_TRY(embq_lock_acquire(&dense->long_call_lock, EMBQ_TO_READ, "table", dense->name));
  embq_status status =
      embq_lock_acquire(&dense->hot->refreshing, EMBQ_TO_WRITE, "table", dense->name);
  if (status == EMBQ_OK) {
    status = choose_rows(part, rows);
    embq_lock_release(&dense->hot->refreshing);
  }
  embq_lock_release(&dense->long_call_lock);
  return status;
}

static embq_status change_parts(const embq_table *table, const embq_view *rows) {
  EMBQ_TRY(check_table(table));
  for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++)
    if (part->dense->hot)
      EMBQ_TRY(change_part(part, rows));
  return EMBQ_OK;
}

embq_status embq_table_refresh(embq_table *table) {
  EMBQ_REQUIRE(table);
  return embq_in_operation(change_parts(table, NULL), "refresh", table->name);
}

embq_status embq_table_set_hot(embq_table *table, const embq_view *rows) {
  EMBQ_REQUIRE(table);
  embq_view checked;
  embq_status status = embq_check_row_list(rows, table->storage.rows, &checked);
  if (status == EMBQ_OK)
    status = change_parts(table, &checked);
  return embq_in_operation(status, "set the hot rows of", embq_table_label(table));
}

static int in_rising_order(const void *left, const void *right) {
  const int64_t a = *(const int64_t *)left;
  const int64_t b = *(const int64_t *)right;
  return (a > b) - (a < b);
}

static embq_status list_part(const embq_part *part, int64_t *rows, int64_t *count) {
  embq_hot_set *hot = part->dense->hot;
  EMBQ_TRY(embq_lock_acquire(&hot->refreshing, EMBQ_TO_READ, "table", part->dense->name));
  for (int64_t slot = 0; slot < embq_slot_count(&hot->policy); slot++)
    if (hot->policy.tags[slot] != EMBQ_NO_TAG)
      rows[(*count)++] = part->place.first_row + hot->policy.tags[slot];
  embq_lock_release(&hot->refreshing);
  return EMBQ_OK;
}

static embq_status list_rows(const embq_table *table, const embq_view *rows, int64_t *count) {
  EMBQ_TRY(check_table(table));
  embq_view list;
  EMBQ_TRY(embq_check_vector(rows, "rows", EMBQ_ANY_INDEX, &list));
  const int64_t slots = describe(table).slots;
  if (list.dtype != EMBQ_DTYPE_I64 || list.device.kind != EMBQ_DEVICE_CPU || list.rows < slots)
    return EMBQ_FAIL_ARGUMENT("rows must be int64, on cpu, and have room for %" PRId64, slots);
  int64_t *found = list.data;
  int64_t all = 0;
  for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++)
    if (part->dense->hot)
      EMBQ_TRY(list_part(part, found, &all));
  if (all > 0)
    qsort(found, (size_t)all, sizeof *found, in_rising_order);
  for (int64_t index = 0; index < all; index++) /* column shards may have the same ones */
    if (index == 0 || found[index] != found[*count - 1])
      found[(*count)++] = found[index];
  return EMBQ_OK;
}

embq_status embq_table_export_hot(const embq_table *table, const embq_view *rows, int64_t *count) {
  EMBQ_REQUIRE(table);
  EMBQ_REQUIRE(count);
  *count = 0;
  return embq_in_operation(list_rows(table, rows, count), "list the hot rows of",
                           embq_table_label(table));
}

/* Replacing a model's tables, each once however many names and views lead to it. */
#include "host/base/address_index.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/wording.h"
#include "host/model/model.h"
#include "host/model/placing.h"
#include "host/quantize/observer.h"
#include "host/quantize/rows.h"
#include "host/table/requantize.h"
#include "host/table/shards.h"

#include <stdlib.h>

typedef struct replacement {
  embq_table *old;
  const char *name;
  embq_table *new; /* a reference, perhaps to `old` */
} replacement;

/* The tables to convert come first, and then the views of them. */
typedef struct conversion {
  embq_model *model;
  replacement *items;
  int64_t count;
  embq_address_index addresses;
  embq_address_index first_users; /* of each dense table, among the entries */
  embq_dealt_table *dealt;
} conversion;

static replacement *find(const conversion *work, const embq_table *old) {
  const int64_t index = embq_address_index_find(&work->addresses, old);
  return index < 0 || !work->items ? NULL : &work->items[index];
}

static embq_status add(conversion *work, embq_table *old, const char *name) {
  work->items[work->count] = (replacement){old, name, NULL};
  return embq_address_index_add(&work->addresses, old, work->count++);
}

static embq_status begin(conversion *work, embq_model *model, const char *name) {
  EMBQ_REQUIRE(model);
  work->model = model;
  EMBQ_TRY_ALLOC(work->items, embq_alloc_array(2 * model->count, sizeof *work->items));
  if (name) {
    embq_table *table = embq_model_table(model, name);
    return table ? add(work, embq_table_root(table), name) : EMBQ_ERROR_ARGUMENT;
  }
  for (int64_t index = 0; index < model->count; index++) {
    const embq_model_entry *entry = &model->entries[index];
    if (!find(work, embq_table_root(entry->table)))
      EMBQ_TRY(add(work, embq_table_root(entry->table), entry->name));
  }
  return EMBQ_OK;
}

static bool is_replaced(const conversion *work, const embq_table *root) {
  const replacement *found = find(work, root);
  return found && found->new != root;
}

/* Tables that have only some shards in common would be converted apart. */
static embq_status check_aliases_survive(conversion *work) {
  const embq_model_entry *entries = work->model->entries;
  for (int64_t index = 0; index < work->model->count; index++) {
    const embq_table *root = embq_table_root(entries[index].table);
    for (const embq_part *part = root->parts; part < root->parts + root->part_count; part++) {
      const int64_t first = embq_address_index_find(&work->first_users, part->dense);
      const embq_table *other = first < 0 ? root : embq_table_root(entries[first].table);
      if (first < 0)
        EMBQ_TRY(embq_address_index_add(&work->first_users, part->dense, index));
      if (other != root && (is_replaced(work, root) || is_replaced(work, other)))
        return EMBQ_FAIL_ARGUMENT("'%s' and '%s' have a shard in common, and would no longer "
                                  "share it; make one a view of the other",
                                  entries[first].name, entries[index].name);
    }
  }
  return EMBQ_OK;
}

static embq_status commit(conversion *work) {
  const embq_model *model = work->model;
  EMBQ_TRY(check_aliases_survive(work));
  for (int64_t index = 0; index < model->count; index++) {
    embq_table *view = model->entries[index].table;
    const replacement *base = view->base ? find(work, view->base) : NULL;
    if (!base || base->new == base->old || find(work, view))
      continue;
    EMBQ_TRY(add(work, view, model->entries[index].name));
    EMBQ_TRY(embq_table_view(&work->items[work->count - 1].new, base->new, &view->region));
  }
  for (int64_t index = 0; index < model->count; index++) {
    embq_table *old = model->entries[index].table;
    const replacement *found = find(work, old);
    if (found) {
      model->entries[index].table = embq_table_retain(found->new);
      embq_table_free(old);
    }
  }
  return EMBQ_OK;
}

static embq_status end(conversion *work, embq_status status, const char *operation) {
  for (int64_t index = 0; index < work->count; index++)
    embq_table_free(work->items[index].new);
  free(work->items);
  free(work->dealt);
  embq_address_index_free(&work->addresses);
  embq_address_index_free(&work->first_users);
  return embq_in_operation(status, operation, NULL);
}

static embq_status quantize(conversion *work, embq_model *model, const char *name,
                            const embq_quantize_options *options) {
  embq_quantize_options ours;
  embq_row_shape shape;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  EMBQ_TRY(embq_check_method(ours.method, ours.observer, 0));
  EMBQ_TRY(embq_make_row_shape(ours.format, 1, &shape));
  EMBQ_TRY(begin(work, model, name));
  for (replacement *item = work->items; item < work->items + work->count; item++) {
    const embq_row_shape *old = &item->old->storage.shape;
    if (!embq_table_has_size(item->old) || !embq_is_float(old->encoding) ||
        old->format == ours.format)
      item->new = embq_table_retain(item->old);
    else if (ours.observer ||
             embq_side_arrays_find(
                 &model->entries[embq_name_index_find(&model->names, item->name)].side_arrays,
                 &embq_observer_kind))
      return EMBQ_FAIL_ARGUMENT(
          "table '%s' has an observer, whose ranges only %s uses", item->name,
          embq_worded("embq_table_quantize", "'embq quantize'", "embq.quantize"));
    else
      EMBQ_TRY_AS(embq_requantize(&item->new, item->old, ours.format, ours.method), "table '%s'",
                  item->name);
  }
  return commit(work);
}

embq_status embq_model_quantize(embq_model *model, const char *name,
                                const embq_quantize_options *options) {
  conversion work = {0};
  return end(&work, quantize(&work, model, name, options), "quantize model");
}

static embq_status shard(conversion *work, embq_model *model, const char *name,
                         const embq_sharding *sharding) {
  embq_sharding ours;
  EMBQ_TRY(embq_read_placed_sharding(sharding, &ours));
  EMBQ_TRY(begin(work, model, name));
  EMBQ_TRY_ALLOC(work->dealt, embq_alloc_array(work->count, sizeof *work->dealt));
  for (int64_t index = 0; index < work->count; index++) {
    const embq_storage *storage = &work->items[index].old->storage;
    work->dealt[index].bytes = storage->rows * storage->shape.row_bytes;
  }
  EMBQ_TRY(embq_deal_tables(&ours, work->dealt, work->count));
  for (int64_t index = 0; index < work->count; index++) {
    replacement *item = &work->items[index];
    EMBQ_TRY_AS(embq_shard_table(&item->new, item->old, &ours, work->dealt[index].place, true),
                "table '%s'", item->name);
  }
  return commit(work);
}

embq_status embq_model_shard(embq_model *model, const char *name, const embq_sharding *sharding) {
  conversion work = {0};
  return end(&work, shard(&work, model, name, sharding), "shard model");
}

/* Each table takes the first of its names that the plan has. */
static void take_planned_names(conversion *work, const embq_plan *wanted) {
  for (int64_t index = work->model->count - 1; index >= 0; index--) {
    const embq_model_entry *entry = &work->model->entries[index];
    replacement *item = find(work, entry->table);
    if (item && embq_name_index_find(&wanted->names, entry->name) >= 0)
      item->name = entry->name;
  }
}

static embq_status place(conversion *work, embq_model *model, const embq_plan *wanted, int32_t rank,
                         embq_device device) {
  EMBQ_TRY(embq_plan_check_rank(wanted, rank));
  const embq_backend *backend;
  EMBQ_TRY(embq_find_backend(device, &backend));
  EMBQ_TRY(begin(work, model, NULL));
  take_planned_names(work, wanted);
  for (replacement *item = work->items; item < work->items + work->count; item++) {
    const embq_planned_table *planned;
    EMBQ_TRY(embq_plan_find(wanted, item->name, NULL, 0, &planned));
    EMBQ_TRY_AS(embq_place_table(&item->new, item->old, wanted, planned, rank, device),
                "table '%s'", item->name);
  }
  return commit(work);
}

embq_status embq_model_place(embq_model *model, const embq_plan *plan, int32_t rank,
                             embq_device device) {
  EMBQ_REQUIRE(plan);
  conversion work = {0};
  return end(&work, place(&work, model, plan, rank, device), "place model");
}

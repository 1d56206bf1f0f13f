#include "host/model/model.h"

#include "host/base/memory.h"
#include "host/quantize/observer.h"

#include <inttypes.h>
#include <stdlib.h>

embq_status embq_model_add(embq_model *model, const char *name, embq_table *table) {
  EMBQ_REQUIRE(name);
  EMBQ_REQUIRE(table);
  EMBQ_TRY_ALLOC_MORE(model->entries, model->count + 1, &model->capacity);
  EMBQ_TRY(embq_name_index_add(&model->names, name, model->count, EMBQ_ERROR_ARGUMENT));
  embq_model_entry *entry = &model->entries[model->count];
  EMBQ_TRY_ALLOC(entry->name, embq_copy_text(name));
  entry->table = embq_table_retain(table);
  entry->side_arrays = (embq_side_arrays){0};
  model->count++;
  return EMBQ_OK;
}

embq_status embq_model_keep_if_ok(embq_model **model, embq_status status) {
  if (status != EMBQ_OK) {
    embq_model_free(*model);
    *model = NULL;
  }
  return status;
}

static embq_status create(embq_model **model, const embq_named_table *tables, int64_t count) {
  if (count < 0 || (count > 0 && !tables))
    return EMBQ_FAIL_ARGUMENT("count is %" PRId64 "%s", count, tables ? "" : " and tables is NULL");
  EMBQ_TRY_ALLOC(*model, embq_alloc_array(1, sizeof **model));
  for (int64_t index = 0; index < count; index++)
    EMBQ_TRY_AS(embq_model_add(*model, tables[index].name, tables[index].table),
                "tables[%" PRId64 "]", index);
  return EMBQ_OK;
}

embq_status embq_model_create(embq_model **model, const embq_named_table *tables, int64_t count) {
  EMBQ_REQUIRE(model);
  *model = NULL;
  return embq_in_operation(embq_model_keep_if_ok(model, create(model, tables, count)),
                           "create model", NULL);
}

void embq_model_free(embq_model *model) {
  if (!model)
    return;
  for (int64_t index = 0; index < model->count; index++) {
    embq_table_free(model->entries[index].table);
    embq_side_arrays_free(&model->entries[index].side_arrays);
    free(model->entries[index].name);
  }
  embq_name_index_free(&model->names);
  free(model->entries);
  free(model);
}

int64_t embq_model_count(const embq_model *model) {
  return model ? model->count : 0;
}

const char *embq_model_name(const embq_model *model, int64_t index) {
  return model && index >= 0 && index < model->count ? model->entries[index].name : NULL;
}

embq_table *embq_model_table(const embq_model *model, const char *name) {
  const int64_t index = model && name ? embq_name_index_find(&model->names, name) : -1;
  if (index >= 0)
    return model->entries[index].table;
  embq_set_error("the model has no table '%s'", name ? name : "");
  return NULL;
}

embq_status embq_model_set_side_array(embq_model *model, const char *name,
                                      const embq_side_kind *kind, embq_side_array *array) {
  const embq_table *table = embq_model_table(model, name);
  if (!table)
    return EMBQ_ERROR_ARGUMENT;
  for (embq_model_entry *entry = model->entries; entry < model->entries + model->count; entry++)
    if (entry->table == table)
      EMBQ_TRY(embq_side_arrays_set(&entry->side_arrays, kind, array));
  return EMBQ_OK;
}

embq_status embq_model_set_observer(embq_model *model, const char *name, embq_observer *observer) {
  return embq_model_set_side_array(model, name, &embq_observer_kind, (embq_side_array *)observer);
}

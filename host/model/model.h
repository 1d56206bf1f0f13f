/* A model's insides. */
#ifndef EMBQ_MODEL_MODEL_H
#define EMBQ_MODEL_MODEL_H

#include "embq/model.h"
#include "host/base/name_index.h"
#include "host/device/side_array.h"
#include "host/table/table.h"

typedef struct embq_model_entry {
  char *name;
  embq_table *table;            /* a reference of the model's own */
  embq_side_arrays side_arrays; /* the table's, and the same under each of its names */
} embq_model_entry;

struct embq_model {
  embq_model_entry *entries;
  int64_t count;
  int64_t capacity;
  embq_name_index names;
};

/* Copies the name and retains the table. */
embq_status embq_model_add(embq_model *model, const char *name, embq_table *table);

/* Gives the table of that name a side array in place of any of that kind. NULL removes it. */
embq_status embq_model_set_side_array(embq_model *model, const char *name,
                                      const embq_side_kind *kind, embq_side_array *array);

/* Passes `status` through, and on failure frees *model and sets it to NULL. */
embq_status embq_model_keep_if_ok(embq_model **model, embq_status status);

#endif

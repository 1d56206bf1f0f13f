/* A model's insides. */
#ifndef EMBQ_MODEL_MODEL_H
#define EMBQ_MODEL_MODEL_H

#include "embq/model.h"
#include "host/base/name_index.h"
#include "host/quantize/observer.h"
#include "host/table/table.h"

typedef struct embq_model_entry {
  char *name;
  embq_table *table;       /* these two are references of the model's own */
  embq_observer *observer; /* or NULL */
} embq_model_entry;

struct embq_model {
  embq_model_entry *entries;
  int64_t count;
  int64_t capacity;
  embq_name_index names;
};

/* Copies the name and retains the table. */
embq_status embq_model_add(embq_model *model, const char *name, embq_table *table);

/* Passes `status` through, and on failure frees *model and sets it to NULL. */
embq_status embq_model_keep_if_ok(embq_model **model, embq_status status);

#endif

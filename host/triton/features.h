/* What a served model looks up: its features, in the order in which a request has their bags. */
#ifndef EMBQ_TRITON_FEATURES_H
#define EMBQ_TRITON_FEATURES_H

#include "embq/checkpoint.h"
#include "embq/lookup.h"

#include <jansson.h>

typedef struct triton_feature {
  const char *table;  /* its stored name */
  const char *output; /* of a sequence */
  int64_t entry;      /* the table's index in the checkpoint that it was read with */
  int64_t dim;
  int64_t max_ids;     /* in one request */
  embq_feature lookup; /* with no table */
} triton_feature;

/* Features that one lookup can serve: all the pooled ones, or neighbouring sequences of one dim. */
typedef struct triton_group {
  int64_t first;
  int64_t end;
  int64_t columns;
  bool is_pooled;
} triton_group;

/* A zeroed one is empty. */
typedef struct triton_features {
  triton_feature *items;
  int64_t count;
  int64_t pooled_count; /* they come first */
  triton_group *groups;
  int64_t group_count;
  json_t *list;    /* the same features with their tables' stored names, which it keeps alive */
  json_t *outputs; /* for each float output's name, its first feature */
} triton_features;

/* Reads a features file's list, or with NULL takes each table in order of name. The caller frees
 * them, also after a failure. */
embq_status triton_features_read(triton_features *features, const json_t *list,
                                 const embq_checkpoint *checkpoint, int64_t max_ids, int32_t ranks);

void triton_features_free(triton_features *features);

/* The columns of the output that this feature begins. */
static inline int64_t triton_output_columns(const triton_features *features, int64_t first) {
  return first < features->pooled_count ? features->groups->columns : features->items[first].dim;
}

/* The index of `text` in a list that ends with NULL, or -1. */
int triton_find_choice(const char *text, const char *const *choices);

#endif

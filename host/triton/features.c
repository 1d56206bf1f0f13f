#include "host/triton/features.h"

#include "host/plugin/failure.h"
#include "host/plugin/names.h"
#include "host/triton/parameters.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

/* A sequence needs a row of output for each id, so it gets less room than a pooled feature.
 * Sharded, every feature's room is in every message, so it gets only so many times an even share.
 */
enum { USUAL_SEQUENCE_IDS = 1 << 14, USUAL_SHARES = 16 };

typedef struct reading {
  triton_features *features;
  const embq_checkpoint *checkpoint;
  int64_t max_ids;
  int32_t ranks;
  json_t *entries; /* for each name and alias, its table's index */
  const char **names;
} reading;

int triton_find_choice(const char *text, const char *const *choices) {
  for (int index = 0; choices[index]; index++)
    if (strcasecmp(text, choices[index]) == 0)
      return index;
  return -1;
}

static embq_status list_tables(reading *work) {
  const int64_t count = embq_checkpoint_count(work->checkpoint);
  TRY_CALLOC(work->names, count);
  for (int64_t index = 0; index < count; index++) {
    embq_checkpoint_entry entry = {.struct_size = sizeof entry};
    TRY_EMBQ(embq_checkpoint_get_entry(work->checkpoint, index, &entry));
    work->names[index] = entry.name;
    for (int64_t alias = -1; alias < entry.alias_count; alias++)
      if (json_object_set_new(work->entries, alias < 0 ? entry.name : entry.aliases[alias],
                              json_integer(index)) != 0)
        return FAIL_MEMORY();
  }
  return EMBQ_OK;
}

static int by_name(const void *left, const void *right) {
  return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static embq_status list_every_table(const reading *work) {
  const int64_t count = embq_checkpoint_count(work->checkpoint);
  qsort(work->names, (size_t)count, sizeof *work->names, by_name);
  for (int64_t index = 0; index < count; index++)
    if (json_array_append_new(work->features->list,
                              json_pack("{ss}", "table", work->names[index])) != 0)
      return FAIL_MEMORY();
  return EMBQ_OK;
}

/* As in embq's other files, 500.0 and 5e2 are whole numbers. */
static embq_status make_whole(json_t *item, const char *key) {
  const double real = json_real_value(json_object_get(item, key));
  if (json_is_real(json_object_get(item, key)) && real > -0x1p53 && real < 0x1p53 &&
      real == (double)(json_int_t)real &&
      json_object_set_new(item, key, json_integer((json_int_t)real)) != 0)
    return FAIL_MEMORY();
  return EMBQ_OK;
}

static bool is_right(const char *key, const json_t *value, const char **wanted) {
  if (strcmp(key, "table") == 0 || strcmp(key, "pooling") == 0 || strcmp(key, "output") == 0)
    return *wanted = "a string", json_is_string(value);
  if (strcmp(key, "padding_id") == 0)
    return *wanted = "a whole number", json_is_integer(value);
  if (strcmp(key, "max_ids") == 0)
    return *wanted = "a whole number above 0", json_integer_value(value) > 0;
  if (strcmp(key, "ids_per_bag") == 0)
    return *wanted = "a number above 0", json_number_value(value) > 0;
  return *wanted = NULL, false;
}

static embq_status check_members(json_t *item) {
  const char *key;
  const char *wanted;
  json_t *value;
  json_object_foreach(item, key, value) {
    if (!is_right(key, value, &wanted))
      return wanted ? FAIL_ARGUMENT("\"%s\" is not %s", key, wanted)
                    : FAIL_ARGUMENT("\"%.200s\" is not a known key; those are table, pooling, "
                                    "padding_id, ids_per_bag, max_ids, output",
                                    key);
  }
  return json_object_get(item, "table")
             ? EMBQ_OK
             : FAIL_ARGUMENT("it must be an object such as {\"table\": \"users\"}");
}

static const char *text_at(const json_t *item, const char *key) {
  return json_string_value(json_object_get(item, key));
}

static embq_status read_pooling(triton_feature *feature, json_t *item) {
  const char *given = text_at(item, "pooling");
  const int pooling = given ? triton_find_choice(given, plugin_pooling_names) : EMBQ_POOLING_SUM;
  if (pooling < 0)
    return FAIL_ARGUMENT("\"pooling\" is '%s', and must be sum, mean, max or none", given);
  const json_t *padding = json_object_get(item, "padding_id");
  feature->lookup =
      (embq_feature){sizeof feature->lookup,
                     NULL,
                     (embq_pooling)pooling,
                     padding,
                     json_integer_value(padding),
                     .ids_per_bag = json_number_value(json_object_get(item, "ids_per_bag"))};
  if (pooling != EMBQ_POOLING_NONE && text_at(item, "output"))
    return FAIL_ARGUMENT(
        "it has an \"output\", which only a feature with the pooling none can have");
  if (pooling == EMBQ_POOLING_NONE && !text_at(item, "output") &&
      json_object_set(item, "output", json_object_get(item, "table")) != 0)
    return FAIL_MEMORY();
  feature->output = text_at(item, "output");
  return EMBQ_OK;
}

/* A trainer's names are long, and people give only a part. */
static embq_status refuse_name(const reading *work, const char *name) {
  const int64_t count = embq_checkpoint_count(work->checkpoint);
  const char *alike = count > 0 ? *work->names : "";
  for (int64_t index = count; index-- > 0;)
    alike = strstr(work->names[index], name) ? work->names[index] : alike;
  return FAIL_ARGUMENT("the checkpoint has no table '%s'; it has such names as '%s'", name, alike);
}

static embq_status read_table(const reading *work, triton_feature *feature, json_t *item) {
  const json_t *index = json_object_get(work->entries, text_at(item, "table"));
  if (!index)
    return refuse_name(work, text_at(item, "table"));
  embq_checkpoint_entry entry = {.struct_size = sizeof entry};
  feature->entry = json_integer_value(index);
  TRY_EMBQ(embq_checkpoint_get_entry(work->checkpoint, feature->entry, &entry));
  if (entry.is_meta)
    return FAIL_ARGUMENT("table '%s' was saved as meta, which holds no values; list only other "
                         "tables in a features file",
                         entry.name);
  if (json_object_set_new(item, "table", json_string(entry.name)) != 0)
    return FAIL_MEMORY();
  feature->table = text_at(item, "table");
  feature->dim = entry.dim;
  return EMBQ_OK;
}

static embq_status read_limit(const reading *work, triton_feature *feature, const json_t *item) {
  int64_t usual = work->max_ids;
  if (work->ranks > 1 && work->features->count > USUAL_SHARES)
    usual = (USUAL_SHARES * usual - 1) / work->features->count + 1;
  if (feature->output && usual > USUAL_SEQUENCE_IDS)
    usual = USUAL_SEQUENCE_IDS;
  const int64_t given = json_integer_value(json_object_get(item, "max_ids"));
  if (given > work->max_ids)
    return FAIL_ARGUMENT("its \"max_ids\" is %" PRId64
                         ", more than the whole request's max_ids of %" PRId64,
                         given, work->max_ids);
  feature->max_ids = given ? given : usual;
  return EMBQ_OK;
}

static embq_status name_output(triton_features *features, int64_t index) {
  const char *name = features->items[index].output;
  if (name && (!*name || strcmp(name, TRITON_POOLED) == 0 || strcmp(name, TRITON_VERSION) == 0 ||
               json_object_get(features->outputs, name)))
    return FAIL_ARGUMENT("the output's name '%s' is taken or empty; give it another \"output\"",
                         name);
  if ((name || index == 0) &&
      json_object_set_new(features->outputs, name ? name : TRITON_POOLED, json_integer(index)) != 0)
    return FAIL_MEMORY();
  return EMBQ_OK;
}

static embq_status join_group(triton_features *features, int64_t index) {
  const triton_feature *feature = &features->items[index];
  const bool is_pooled = !feature->output;
  if (is_pooled && features->pooled_count++ != index)
    return FAIL_ARGUMENT("it is pooled, and so must come before those with the pooling none");
  if (index == 0 || (!is_pooled && (!feature[-1].output || feature[-1].dim != feature->dim)))
    features->groups[features->group_count++] = (triton_group){index, .is_pooled = is_pooled};
  triton_group *group = &features->groups[features->group_count - 1];
  group->end = index + 1;
  group->columns = (is_pooled ? group->columns : 0) + feature->dim;
  return EMBQ_OK;
}

static embq_status read_feature(const reading *work, int64_t index) {
  triton_feature *feature = &work->features->items[index];
  json_t *item = json_array_get(work->features->list, (size_t)index);
  TRY(make_whole(item, "padding_id"));
  TRY(make_whole(item, "max_ids"));
  TRY(check_members(item));
  TRY(read_pooling(feature, item));
  TRY(read_table(work, feature, item));
  TRY(read_limit(work, feature, item));
  TRY(name_output(work->features, index));
  return join_group(work->features, index);
}

static embq_status read_all(reading *work, const json_t *list) {
  triton_features *features = work->features;
  features->list = list ? json_deep_copy(list) : json_array();
  features->outputs = json_object();
  if (!work->entries || !features->list || !features->outputs)
    return FAIL_MEMORY();
  TRY(list_tables(work));
  if (!list)
    TRY(list_every_table(work));
  features->count = (int64_t)json_array_size(features->list);
  if (features->count == 0)
    return FAIL_ARGUMENT(list ? "the features must be a list of one or more"
                              : "the checkpoint has no tables");
  TRY_CALLOC(features->items, features->count);
  TRY_CALLOC(features->groups, features->count);
  for (int64_t index = 0; index < features->count; index++)
    TRY_AS(read_feature(work, index), "feature %" PRId64, index);
  return EMBQ_OK;
}

embq_status triton_features_read(triton_features *features, const json_t *list,
                                 const embq_checkpoint *checkpoint, int64_t max_ids,
                                 int32_t ranks) {
  reading work = {features, checkpoint, max_ids, ranks, .entries = json_object()};
  const embq_status status = read_all(&work, list);
  json_decref(work.entries);
  free(work.names);
  return status;
}

void triton_features_free(triton_features *features) {
  free(features->items);
  free(features->groups);
  json_decref(features->list);
  json_decref(features->outputs);
}

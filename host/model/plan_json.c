/* Plans as JSON, which people may edit. A spec is a plan that lists only tables. docs/sharding.md
 * has an example. */
#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/text.h"
#include "host/file/json.h"
#include "host/model/plan_create.h"
#include "host/plan/plan.h"

#include <inttypes.h>
#include <stdlib.h>

#define DOCUMENT_FORMAT "embq-plan"
enum { DOCUMENT_VERSION = 1 };

static const char *const device_names[] = {"", "cpu", "cuda", NULL};

static json_t *list_shards(const embq_planned_table *table, bool by_size) {
  json_t *list = json_array();
  for (int64_t index = 0; index < table->shard_count; index++)
    list =
        embq_json_append(list, json_integer(by_size ? table->sizes[index] : table->ranks[index]));
  return list;
}

static json_t *table_to_json(const embq_planned_table *table) {
  const json_int_t whole_ids = (json_int_t)table->ids_per_bag;
  json_t *entry = json_pack(
      "{s:s, s:I, s:i, s:s, s:o}", "name", table->name, "rows", (json_int_t)table->rows, "dim",
      table->shape.dim, "format", embq_format_name(table->shape.format), "ids_per_bag",
      (double)whole_ids == table->ids_per_bag ? json_integer(whole_ids)
                                              : json_real(table->ids_per_bag));
  if (table->id_capacity)
    entry = embq_json_put(entry, "id_capacity", json_integer(table->id_capacity));
  if (table->features > 1)
    entry = embq_json_put(entry, "features", json_integer(table->features));
  if (table->hot_share > 0 || table->has_given_share)
    entry =
        embq_json_put(entry, "hot_share", json_real(table->hot_share > 0 ? table->hot_share : 1));
  if (table->skew != 1)
    entry = embq_json_put(entry, "skew", json_real(table->skew));
  entry = embq_json_put(entry, "kind", json_string(embq_placement_names[table->placement]));
  if (table->placement != EMBQ_PLACE_REPLICATE)
    entry = embq_json_put(entry, "ranks", list_shards(table, false));
  if (table->placement == EMBQ_PLACE_ROW || table->placement == EMBQ_PLACE_COLUMN)
    entry = embq_json_put(entry, "sizes", list_shards(table, true));
  return entry;
}

static json_t *cost_to_json(const embq_plan *plan, int32_t rank) {
  embq_rank_cost cost = {.struct_size = sizeof cost};
  (void)embq_plan_get_cost(plan, rank, &cost);
  return json_pack("{s:i, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "rank", rank, "shards",
                   (json_int_t)cost.shards, "table_bytes", (json_int_t)cost.table_bytes,
                   "buffer_bytes", (json_int_t)cost.buffer_bytes, "read_bytes",
                   (json_int_t)cost.read_bytes, "sent_bytes", (json_int_t)cost.sent_bytes,
                   "received_bytes", (json_int_t)cost.received_bytes, "host_bytes",
                   (json_int_t)cost.host_bytes, "missed_bytes", (json_int_t)cost.missed_bytes,
                   "read_cost", (json_int_t)cost.read_cost);
}

static json_t *memory_to_json(const embq_plan *plan) {
  bool all_equal = true;
  for (int32_t rank = 1; rank < plan->options.ranks; rank++)
    all_equal &= plan->memory[rank] == *plan->memory;
  if (all_equal)
    return json_integer(*plan->memory);
  json_t *list = json_array();
  for (int32_t rank = 0; rank < plan->options.ranks; rank++)
    list = embq_json_append(list, json_integer(plan->memory[rank]));
  return list;
}

embq_status embq_plan_to_json(const embq_plan *plan, char **json) {
  EMBQ_REQUIRE(json);
  *json = NULL;
  EMBQ_REQUIRE(plan);
  const embq_plan_options *options = &plan->options;
  json_t *document = json_pack("{s:s, s:i, s:i, s:I, s:s, s:b, s:s}", "format", DOCUMENT_FORMAT,
                               "version", DOCUMENT_VERSION, "ranks", options->ranks, "batch",
                               (json_int_t)options->batch, "wire", embq_wire_names[options->wire],
                               "weighted", (options->flags & EMBQ_PLAN_WEIGHTED) != 0, "device",
                               device_names[options->device_kind]);
  if (options->flags & EMBQ_PLAN_TRAINING)
    document = embq_json_put(document, "training", json_true());
  if (plan->memory)
    document = embq_json_put(document, "memory_bytes", memory_to_json(plan));
  if (options->host_memory_bytes)
    document =
        embq_json_put(document, "host_memory_bytes", json_integer(options->host_memory_bytes));
  if (options->group_ranks < options->ranks)
    document = embq_json_put(document, "group_ranks", json_integer(options->group_ranks));
  if (options->gpus_per_host)
    document = embq_json_put(document, "gpus_per_host", json_integer(options->gpus_per_host));
  json_t *tables = json_array();
  for (int64_t index = 0; index < plan->count; index++)
    tables = embq_json_append(tables, table_to_json(&plan->tables[index]));
  json_t *costs = json_array();
  for (int32_t rank = 0; rank < options->ranks; rank++)
    costs = embq_json_append(costs, cost_to_json(plan, rank));
  document = embq_json_put(embq_json_put(document, "tables", tables), "costs", costs);
  return embq_json_to_lines(document, json);
}

typedef struct reading {
  json_t *document;
  embq_plan_options options;
  int64_t *memory;
  embq_plan_table *tables; /* they own their arrays */
  int64_t count;
} reading;

/* The getters here leave the result alone if the key is absent. */
static embq_status get_count(const json_t *object, const char *key, int64_t most, int64_t *value) {
  return json_object_get(object, key) ? embq_json_get_integer(object, key, 1, most, value)
                                      : EMBQ_OK;
}

static embq_status get_positive(const json_t *object, const char *key, double *value) {
  const json_t *number = json_object_get(object, key);
  *value = json_number_value(number);
  return number && *value <= 0 ? EMBQ_FAIL(EMBQ_ERROR_FILE, "\"%s\" is not a number above 0", key)
                               : EMBQ_OK;
}

static embq_status get_choice(const json_t *object, const char *key, const char *const *names,
                              int *choice) {
  const char *text;
  if (!json_object_get(object, key))
    return EMBQ_OK;
  EMBQ_TRY(embq_json_get_text(object, key, &text));
  EMBQ_TRY_AS(embq_parse_choice(text, names, choice), "\"%s\"", key);
  return EMBQ_OK;
}

/* `count` is what the list must have, unless it is 0. */
static embq_status get_list(const json_t *object, const char *key, int64_t **list, int64_t *count) {
  const json_t *array;
  if (!json_object_get(object, key))
    return EMBQ_OK;
  EMBQ_TRY(embq_json_get_array(object, key, &array));
  const int64_t length = embq_json_length(array);
  if (length == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"%s\" is empty", key);
  if (*count && length != *count)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"%s\" has %" PRId64 " items for %" PRId64 " ranks", key,
                     length, *count);
  *count = length;
  EMBQ_TRY_ALLOC(*list, embq_alloc_array(length, sizeof **list));
  for (int64_t index = 0; index < length; index++) {
    if (!embq_json_whole_number(embq_json_at(array, index), &(*list)[index]))
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "item %" PRId64 " of \"%s\" is not a whole number", index,
                       key);
  }
  return EMBQ_OK;
}

static embq_status read_shards(const json_t *entry, embq_plan_table *table) {
  int64_t *wide = NULL;
  embq_status status = get_list(entry, "ranks", &wide, &table->shard_count);
  int32_t *ranks = wide ? embq_alloc_array(table->shard_count, sizeof *ranks) : NULL;
  for (int64_t shard = 0; ranks && shard < table->shard_count; shard++)
    ranks[shard] = (int32_t)embq_max(INT32_MIN, embq_min(wide[shard], INT32_MAX));
  table->ranks = ranks;
  if (wide && !ranks)
    status = EMBQ_ERROR_MEMORY;
  free(wide);
  int64_t *sizes = NULL;
  if (status == EMBQ_OK)
    status = get_list(entry, "sizes", &sizes, &table->shard_count);
  table->sizes = sizes;
  return status;
}

static embq_status read_table(const json_t *entry, embq_plan_table *table) {
  static const char *const keys[] = {"name",        "rows",     "dim",  "format", "ids_per_bag",
                                     "id_capacity", "features", "kind", "ranks",  "sizes",
                                     "hot_share",   "skew",     NULL};
  table->struct_size = sizeof *table;
  table->name = json_string_value(json_object_get(entry, "name"));
  EMBQ_TRY(embq_json_check_keys(entry, keys));
  EMBQ_TRY(embq_json_get_text(entry, "name", &table->name));
  EMBQ_TRY(embq_json_get_integer(entry, "rows", 0, INT64_MAX, &table->rows));
  EMBQ_TRY(embq_json_get_integer(entry, "dim", 1, EMBQ_MAX_DIM, &table->dim));
  EMBQ_TRY(embq_json_get_format(entry, &table->format));
  EMBQ_TRY(get_positive(entry, "ids_per_bag", &table->ids_per_bag));
  EMBQ_TRY(get_positive(entry, "hot_share", &table->hot_share));
  EMBQ_TRY(get_positive(entry, "skew", &table->skew));
  EMBQ_TRY(get_count(entry, "id_capacity", INT32_MAX, &table->id_capacity));
  EMBQ_TRY(get_count(entry, "features", INT32_MAX, &table->features));
  int placement = EMBQ_PLACE_AUTO;
  EMBQ_TRY(get_choice(entry, "kind", embq_placement_names, &placement));
  table->placement = (embq_placement)placement;
  return read_shards(entry, table);
}

static embq_status read_size(const json_t *size, const char *key, int64_t *bytes) {
  const bool is_read = json_is_string(size) ? embq_parse_size(json_string_value(size), bytes)
                                            : embq_json_whole_number(size, bytes);
  return is_read && *bytes > 0
             ? EMBQ_OK
             : EMBQ_FAIL(EMBQ_ERROR_FILE,
                         "\"%s\" takes a whole number above 0, or a size such as \"80GB\"", key);
}

static embq_status read_memory(reading *work) {
  embq_plan_options *options = &work->options;
  const json_t *sizes = json_object_get(work->document, "memory_bytes");
  if (!sizes || options->memory_bytes || options->rank_memory_bytes)
    return EMBQ_OK;
  if (!json_is_array(sizes))
    return read_size(sizes, "memory_bytes", &options->memory_bytes);
  if (embq_json_length(sizes) != options->ranks)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"memory_bytes\" has %" PRId64 " items for %d ranks",
                     embq_json_length(sizes), options->ranks);
  EMBQ_TRY_ALLOC(work->memory, embq_alloc_array(options->ranks, sizeof *work->memory));
  for (int32_t rank = 0; rank < options->ranks; rank++)
    EMBQ_TRY_AS(read_size(embq_json_at(sizes, rank), "memory_bytes", &work->memory[rank]),
                "rank %d", rank);
  options->rank_memory_bytes = work->memory;
  return EMBQ_OK;
}

static embq_status read_hosts(reading *work) {
  embq_plan_options *options = &work->options;
  int64_t group_ranks = 0;
  int64_t gpus = 0;
  EMBQ_TRY(get_count(work->document, "group_ranks", EMBQ_MAX_RANKS, &group_ranks));
  EMBQ_TRY(get_count(work->document, "gpus_per_host", EMBQ_MAX_RANKS, &gpus));
  options->group_ranks = options->group_ranks ? options->group_ranks : (int32_t)group_ranks;
  options->gpus_per_host = options->gpus_per_host ? options->gpus_per_host : (int32_t)gpus;
  const json_t *size = json_object_get(work->document, "host_memory_bytes");
  return size && !options->host_memory_bytes
             ? read_size(size, "host_memory_bytes", &options->host_memory_bytes)
             : EMBQ_OK;
}

static embq_status read_flag(reading *work, const char *key, embq_plan_flag flag) {
  const json_t *value = json_object_get(work->document, key);
  if (value && !json_is_boolean(value))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "\"%s\" is neither true nor false", key);
  work->options.flags |= json_is_true(value) ? flag : 0;
  return EMBQ_OK;
}

static embq_status read_settings(reading *work) {
  const json_t *document = work->document;
  int64_t ranks = 0;
  int64_t batch = 0;
  int wire = 0;
  int device = 0;
  EMBQ_TRY(get_count(document, "ranks", EMBQ_MAX_RANKS, &ranks));
  EMBQ_TRY(get_count(document, "batch", INT32_MAX, &batch));
  EMBQ_TRY(get_choice(document, "wire", embq_wire_names, &wire));
  EMBQ_TRY(get_choice(document, "device", device_names, &device));
  EMBQ_TRY(read_flag(work, "weighted", EMBQ_PLAN_WEIGHTED));
  EMBQ_TRY(read_flag(work, "training", EMBQ_PLAN_TRAINING));
  embq_plan_options *options = &work->options;
  options->ranks = options->ranks ? options->ranks : (int32_t)ranks;
  options->batch = options->batch ? options->batch : batch;
  options->wire = options->wire ? options->wire : (embq_wire)wire;
  options->device_kind = options->device_kind ? options->device_kind : (embq_device_kind)device;
  if (!options->ranks)
    return EMBQ_FAIL_ARGUMENT("it has no \"ranks\", and their number was not given");
  EMBQ_TRY(read_hosts(work));
  return read_memory(work);
}

static embq_status read_document(reading *work, const char *json) {
  static const char *const keys[] = {
      "format",   "version",           "ranks",       "batch",         "wire",
      "weighted", "training",          "device",      "memory_bytes",  "tables",
      "costs",    "host_memory_bytes", "group_ranks", "gpus_per_host", NULL};
  EMBQ_TRY(embq_json_parse(json, (int64_t)strlen(json), &work->document));
  EMBQ_TRY(embq_json_check_document(work->document, DOCUMENT_FORMAT, DOCUMENT_VERSION, keys));
  EMBQ_TRY(read_settings(work));
  const json_t *entries;
  EMBQ_TRY(embq_json_get_array(work->document, "tables", &entries));
  EMBQ_TRY_ALLOC(work->tables, embq_alloc_array(embq_json_length(entries), sizeof *work->tables));
  while (work->count < embq_json_length(entries)) {
    const int64_t index = work->count++;
    const embq_status status = read_table(embq_json_at(entries, index), &work->tables[index]);
    if (work->tables[index].name)
      EMBQ_TRY_AS(status, "table '%s'", work->tables[index].name);
    EMBQ_TRY_AS(status, "table %" PRId64, index);
  }
  return EMBQ_OK;
}

/* A stored plan opens even if its batch is too large for a lookup, which may set a smaller one. */
static bool is_stored(const reading *work, const embq_plan_options *given) {
  bool is_placed = json_object_get(work->document, "costs") && !given->batch && !given->wire;
  for (const embq_plan_table *table = work->tables; table < work->tables + work->count; table++)
    is_placed &= table->ranks || table->placement == EMBQ_PLACE_REPLICATE;
  return is_placed;
}

embq_status embq_plan_from_json(embq_plan **plan, const char *json,
                                const embq_plan_options *options) {
  EMBQ_REQUIRE(plan);
  *plan = NULL;
  EMBQ_REQUIRE(json);
  reading work = {0};
  EMBQ_TRY_AS(embq_struct_read(&work.options, sizeof work.options, options, "options"), "plan");
  work.options.struct_size = sizeof work.options;
  const embq_plan_options given = work.options;
  embq_status status = embq_in_operation(read_document(&work, json), "read plan", NULL);
  if (embq_predates_groups(options) && !work.options.group_ranks)
    work.options.group_ranks = work.options.ranks;
  if (status == EMBQ_OK)
    status = embq_make_plan(plan, work.tables, work.count, &work.options,
                            embq_predates_groups(options) || is_stored(&work, &given));
  for (int64_t index = 0; index < work.count; index++) {
    free((void *)work.tables[index].ranks);
    free((void *)work.tables[index].sizes);
  }
  free(work.tables);
  free(work.memory);
  json_decref(work.document);
  return status;
}

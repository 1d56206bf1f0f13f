/* A program written against embq 0.2. Every later release must build and run it unchanged. */
#include <embq/embq.h>

#include <stdio.h>
#include <stdlib.h>

/* No function's type mentions these, so the ABI baseline cannot hold them. */
_Static_assert(EMBQ_LOOKUP_PREFETCH_PAGES == 4, "a lookup's flag");
_Static_assert(EMBQ_SAVE_DELTA == 4, "a save's flag");
_Static_assert(EMBQ_LOAD_COPY_ON_WRITE == 128 && EMBQ_LOAD_ROWS_ONLY == 256, "load flags");
_Static_assert(EMBQ_PLAN_SEPARATE_LOOKUPS == 2 && EMBQ_PLAN_TRAINING == 4, "plan flags");
_Static_assert(EMBQ_COMMUNICATOR_BLOCKING == 1, "a communicator's flag");
_Static_assert(EMBQ_OPTIMIZER_TOLERATE_BAD_GRADIENTS == 1, "an optimizer's flag");
_Static_assert(EMBQ_ALL_ROWS + 1 == 0, "a count of remainder rows");
_Static_assert(EMBQ_MAX_KEYS >= 2147483647, "a limit");

#define EXPECT(condition) expect(condition, #condition)
#define CALL(call) EXPECT((call) == EMBQ_OK)

enum { DIM = 4, CAPACITY = 400 };

static const float WEIGHTS[3][DIM] = {{0, 1, 2, 3}, {10, 11, 12, 13}, {20, 21, 22, 23}};
static const int64_t KEYS[] = {7, -8, INT64_MAX};

static void expect(bool holds, const char *text) {
  if (!holds) {
    (void)fprintf(stderr, "not true: %s; last error: %s\n", text, embq_last_error());
    exit(1);
  }
}

static embq_view list_of(const int64_t *numbers, int64_t count) {
  return embq_vector(numbers, EMBQ_DTYPE_I64, count, embq_cpu());
}

static embq_view rows_of(const float *values, int64_t count) {
  return embq_matrix(values, EMBQ_DTYPE_F32, count, DIM, embq_cpu());
}

static embq_table *keyed_table(void) {
  const embq_view values = rows_of(*WEIGHTS, 3);
  const embq_table_options options = {
      .struct_size = sizeof options, .format = EMBQ_FORMAT_FP32, .capacity = CAPACITY};
  const embq_mapping mapping = {.struct_size = sizeof mapping,
                                .kind = EMBQ_MAPPING_KEYS,
                                .unknown = EMBQ_UNKNOWN_SKIP,
                                .keys = list_of(KEYS, 3)};
  embq_table *table;
  CALL(embq_table_quantize(&table, &values, &options, NULL));
  CALL(embq_table_set_mapping(table, &mapping, NULL));
  return table;
}

static embq_lookup *lookup_of(embq_table *table) {
  const embq_feature feature = {.struct_size = sizeof feature, .table = table};
  embq_lookup *lookup;
  CALL(embq_lookup_create(&lookup, &feature, 1, NULL));
  return lookup;
}

/* The caller frees its workspace. */
static embq_batch one_bag(const embq_lookup *lookup, const int64_t *key) {
  static const int64_t offsets[] = {0, 1};
  embq_batch batch = {
      .struct_size = sizeof batch, .indices = list_of(key, 1), .offsets = list_of(offsets, 2)};
  CALL(embq_lookup_batch_workspace_size(lookup, &batch, &batch.workspace_bytes));
  CALL(embq_memory_alloc(&batch.workspace, embq_cpu(), batch.workspace_bytes));
  return batch;
}

static float first_value(embq_lookup *lookup, int64_t key) {
  float row[DIM] = {0};
  embq_batch batch = one_bag(lookup, &key);
  batch.output = rows_of(row, 1);
  CALL(embq_lookup_run(lookup, &batch, NULL));
  embq_memory_free(batch.workspace, embq_cpu());
  return *row;
}

static void take_a_step(embq_table *table) {
  embq_lookup *lookup = lookup_of(table);
  const embq_optimizer_options options = {
      .struct_size = sizeof options, .kind = EMBQ_OPTIMIZER_SGD, .learning_rate = 0.5F};
  embq_batch batch = one_bag(lookup, &KEYS[2]);
  const embq_view gradient = rows_of(WEIGHTS[1], 1);
  embq_optimizer *optimizer;
  CALL(embq_optimizer_create(&optimizer, lookup, &options));
  CALL(embq_optimizer_reserve(optimizer, &batch, &gradient, NULL));
  CALL(embq_optimizer_step(optimizer, &batch, &gradient, NULL));
  CALL(embq_optimizer_check(optimizer, NULL, NULL));
  embq_memory_free(batch.workspace, embq_cpu());
  embq_optimizer_free(optimizer);
  embq_lookup_free(lookup);
}

static void change_keys(embq_table *table) {
  const embq_view added = list_of(&(int64_t){5}, 1);
  const embq_view erased = list_of(&KEYS[1], 1);
  const embq_view values = rows_of(WEIGHTS[1], 1);
  CALL(embq_table_upsert(table, &added, &values, NULL, NULL));
  CALL(embq_table_erase(table, &erased, NULL, NULL));
}

static int64_t publish(embq_table *table) {
  int64_t version = -1;
  const embq_save_options options = {
      .struct_size = sizeof options, .flags = EMBQ_SAVE_DELTA, .version = &version};
  embq_model *model;
  CALL(embq_model_create(&model, &(embq_named_table){"users", table}, 1));
  CALL(embq_checkpoint_save("live.embq", model, &options));
  embq_model_free(model);
  return version;
}

int main(void) {
  embq_table *table = keyed_table();
  EXPECT(publish(table) == 0);
  embq_follower *follower;
  CALL(embq_follower_create(&follower, "live.embq", NULL));
  embq_lookup *served = lookup_of(embq_model_table(embq_follower_model(follower), "users"));
  EXPECT(first_value(served, INT64_MAX) == 20 && first_value(served, 5) == 0);

  take_a_step(table);
  change_keys(table);
  EXPECT(publish(table) == 1);
  bool moved = false;
  CALL(embq_follower_advance(follower, &moved));
  EXPECT(moved && embq_follower_version(follower) == 1);
  EXPECT(first_value(served, INT64_MAX) == 15 && first_value(served, 5) == 10);
  EXPECT(first_value(served, -8) == 0);
  CALL(embq_verify("live.embq", NULL));
  embq_lookup_free(served);
  embq_follower_free(follower);
  embq_table_free(table);
  return puts("ok") < 0;
}

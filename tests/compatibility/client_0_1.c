/* A program written against embq 0.1. Every later release must build and run it unchanged. */
#include <embq/embq.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* No function's type mentions these, so the ABI baseline cannot hold them. */
_Static_assert(EMBQ_LOOKUP_TOLERATE_BAD_IDS == 1 && EMBQ_LOOKUP_WEIGHTED == 2, "lookup flags");
_Static_assert(EMBQ_SAVE_DISCARD_STORED_ROWS == 1 && EMBQ_SAVE_PARTLY_META_AS_META == 2, "saving");
_Static_assert(EMBQ_LOAD_GROW == 1 && EMBQ_LOAD_TRUNCATE == 2 && EMBQ_LOAD_MATERIALIZE == 4 &&
                   EMBQ_LOAD_IN_PLACE == 8 && EMBQ_LOAD_BIND == 16 && EMBQ_LOAD_MAP == 32 &&
                   EMBQ_LOAD_UNVERIFIED == 64,
               "load flags");
_Static_assert(EMBQ_PLAN_WEIGHTED == 1, "plan flags");
_Static_assert(EMBQ_MAX_DIM >= 65536, "a limit");
_Static_assert(EMBQ_MAX_TABLES >= 100000, "a limit");
_Static_assert(EMBQ_MAX_NAME_BYTES >= 4096, "a limit");
_Static_assert(EMBQ_MAX_SHARDS >= 65536, "a limit");
_Static_assert(EMBQ_MAX_RANKS >= 65536, "a limit");
_Static_assert(EMBQ_MAX_BATCH_LENGTH >= 2147483647, "a limit");

#define EXPECT(condition) expect(condition, #condition)
#define CALL(call) EXPECT((call) == EMBQ_OK)

static const float WEIGHTS[3][4] = {{0, 1, 2, 3}, {10, 11, 12, 13}, {20, 21, 22, 23}};

static void expect(bool holds, const char *text) {
  if (!holds) {
    (void)fprintf(stderr, "not true: %s; last error: %s\n", text, embq_last_error());
    exit(1);
  }
}

static embq_table *quantize(void) {
  const embq_view values = embq_matrix(WEIGHTS, EMBQ_DTYPE_F32, 3, 4, embq_cpu());
  const embq_table_options options = {
      .struct_size = sizeof options, .format = EMBQ_FORMAT_INT4, .name = "users"};
  embq_table *table;
  CALL(embq_table_quantize(&table, &values, &options, NULL));
  uint8_t row[6];
  const embq_view portable = embq_matrix(row, EMBQ_DTYPE_U8, 1, sizeof row, embq_cpu());
  CALL(embq_table_export(table, 1, EMBQ_LAYOUT_PACKED, &portable, NULL));
  EXPECT(memcmp(row, "\x50\xfa\x66\x32\x00\x49", sizeof row) == 0);
  return table;
}

/* The first column of the sum of rows 0 and `id`. */
static embq_status sum_with(embq_table *table, const embq_lookup_options *options, int64_t id,
                            float *first) {
  const embq_feature feature = {.struct_size = sizeof feature, .table = table, .ids_per_bag = 2};
  const int64_t ids[] = {0, id};
  const int32_t offsets[] = {0, 2};
  float sums[4] = {0};
  embq_lookup *lookup;
  CALL(embq_lookup_create(&lookup, &feature, 1, options));
  embq_batch batch = {.struct_size = sizeof batch,
                      .indices = embq_vector(ids, EMBQ_DTYPE_I64, 2, embq_cpu()),
                      .offsets = embq_vector(offsets, EMBQ_DTYPE_I32, 2, embq_cpu()),
                      .output = embq_matrix(sums, EMBQ_DTYPE_F32, 1, 4, embq_cpu())};
  CALL(embq_lookup_workspace_size(lookup, 1, 2, &batch.workspace_bytes));
  CALL(embq_memory_alloc(&batch.workspace, embq_cpu(), batch.workspace_bytes));
  const embq_status status = embq_lookup_run(lookup, &batch, NULL);
  embq_faults faults = {.struct_size = sizeof faults};
  CALL(embq_lookup_check(lookup, &faults, NULL));
  EXPECT(faults.bad_ids == (status == EMBQ_ERROR_INDEX));
  embq_memory_free(batch.workspace, embq_cpu());
  embq_lookup_free(lookup);
  *first = sums[0];
  return status;
}

static void update(embq_table *table) {
  const embq_observer_settings settings = {.struct_size = sizeof settings,
                                           .format = EMBQ_FORMAT_INT4};
  const embq_view ids = embq_vector(&(int32_t){2}, EMBQ_DTYPE_I32, 1, embq_cpu());
  const embq_view values = embq_matrix(WEIGHTS[1], EMBQ_DTYPE_F32, 1, 4, embq_cpu());
  embq_update_options options = {.struct_size = sizeof options};
  CALL(embq_observer_create(&options.observer, 0, 3, embq_cpu(), &settings));
  CALL(embq_observe(options.observer, &ids, &values, NULL));
  CALL(embq_table_update(table, &ids, &values, &options, NULL));
  embq_observer_free(options.observer);
}

static void save(embq_table *table) {
  const embq_named_table names[] = {{"users", table}, {"friends", table}};
  const embq_sharding files = {.struct_size = sizeof files, .kind = EMBQ_SHARD_COLUMN, .count = 2};
  const embq_save_options options = {.struct_size = sizeof options, .sharding = &files};
  embq_model *model;
  CALL(embq_model_create(&model, names, 2));
  CALL(embq_checkpoint_save("client.embq", model, &options));
  embq_model_free(model);
}

static void serve_sharded(void) {
  const embq_plan_table users = {.struct_size = sizeof users,
                                 .name = "users",
                                 .rows = 3,
                                 .dim = 4,
                                 .format = EMBQ_FORMAT_INT4,
                                 .placement = EMBQ_PLACE_ROW,
                                 .ids_per_bag = 2};
  const embq_plan_options planning = {.struct_size = sizeof planning, .ranks = 1, .batch = 4};
  embq_plan *plan;
  embq_checkpoint *checkpoint;
  embq_model *model;
  CALL(embq_plan_create(&plan, &users, 1, &planning));
  CALL(embq_checkpoint_open(&checkpoint, "client.embq"));
  const embq_load_options loading = {.struct_size = sizeof loading, .plan = plan};
  CALL(embq_model_load(&model, checkpoint, &loading));
  embq_lookup_options options = {.struct_size = sizeof options, .plan = plan};
  CALL(embq_communicator_create_threads(&options.communicator, 1, NULL));
  float sum;
  CALL(sum_with(embq_model_table(model, "users"), &options, 2, &sum));
  EXPECT(sum == 10);
  embq_communicator_free(options.communicator);
  embq_model_free(model);
  embq_checkpoint_free(checkpoint);
  embq_plan_free(plan);
}

int main(void) {
  embq_table *table = quantize();
  float sum;
  CALL(sum_with(table, NULL, 2, &sum));
  EXPECT(sum == 20);
  EXPECT(sum_with(table, NULL, 3, &sum) == EMBQ_ERROR_INDEX);
  update(table);
  save(table);
  embq_table_free(table);
  serve_sharded();
  return puts("ok") < 0;
}

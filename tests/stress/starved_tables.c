/* Running out of memory in the calls that take no file and no communicator. */
#include "tests/stress/starving.h"
#include "tests/support/observers.h"

enum { ROWS = 9, DIM = 12 };

static embq_view floats_at(const float *values, int64_t rows) {
  return embq_matrix(values, EMBQ_DTYPE_F32, rows, DIM, embq_cpu());
}

static const float *some_values(uint64_t seed) {
  return random_values(&(embq_random){seed}, ROWS, DIM);
}

static test_table some_table(embq_format format, uint64_t seed) {
  return owned_rows(table_of_values(format, some_values(seed), ROWS, DIM));
}

static void expect_and_free(embq_table *table, const test_table *expected) {
  expect_rows(table, expected);
  embq_table_free(table);
}

STRESS(making_tables) {
  const test_table expected = some_table(EMBQ_FORMAT_INT4, 1);
  const embq_view values = floats_at(some_values(1), ROWS);
  const embq_table_options *options = PLACING(EMBQ_FORMAT_INT4, .device = target, .name = "w");
  const embq_prepack_source source = {sizeof source, .dim = DIM,
                                      .data = embq_matrix(expected.packed, EMBQ_DTYPE_U8, ROWS,
                                                          embq_row_bytes(EMBQ_FORMAT_INT4, DIM),
                                                          embq_cpu())};
  embq_table *table;
  STARVE_MAKING(table, embq_table_quantize(&table, &values, options, NULL),
                expect_and_free(table, &expected));
  STARVE_MAKING(table, embq_table_prepack(&table, &source, options, NULL),
                expect_and_free(table, &expected));
  STARVE_MAKING(table, embq_table_create(&table, ROWS, DIM, options, NULL), embq_table_free(table));
  STARVE_MAKING(table, embq_table_to(&table, expected.handle, PLACING(.device = embq_cpu()), NULL),
                expect_and_free(table, &expected));

  embq_table_options borrowed = *options;
  OK(embq_table_memory_size(ROWS, DIM, options, &borrowed.memory_bytes, NULL));
  STARVE(embq_memory_alloc(&borrowed.memory, target, borrowed.memory_bytes), {},
         embq_memory_free(borrowed.memory, target));
  OK(embq_memory_alloc(&borrowed.memory, target, borrowed.memory_bytes));
  STARVE_MAKING(table, embq_table_to(&table, expected.handle, &borrowed, NULL),
                expect_and_free(table, &expected));
  STARVE_MAKING(table, embq_table_open(&table, ROWS, DIM, &borrowed),
                expect_and_free(table, &expected));
  embq_memory_free(borrowed.memory, target);

  void *made;
  STARVE_MAKING(made, embq_stream_create(&made, target), embq_stream_free(made, target));
  STARVE_MAKING(made, embq_event_record(&made, target, NULL), embq_event_free(made, target));
}

STRESS(making_tables_of_tables) {
  const test_table whole = some_table(EMBQ_FORMAT_INT2, 1);
  const test_table part = region_of(&whole, (embq_region){1, 7, 3, 5});
  embq_table *table;
  for (embq_shard_kind kind = EMBQ_SHARD_ROW; kind <= EMBQ_SHARD_TABLE; kind++) {
    const embq_sharding *sharding = SHARDS(kind, target, embq_cpu(), target);
    STARVE_MAKING(table, embq_table_shard(&table, whole.handle, sharding),
                  expect_and_free(table, &whole));
    embq_table *shards = sharded(whole.handle, sharding);
    STARVE_MAKING(table, embq_table_view(&table, shards, REGION(1, 7, 3, 5)),
                  expect_and_free(table, &part));
    embq_table *view = view_of(shards, REGION(1, 7, 3, 5));
    STARVE_MAKING(table, embq_table_to(&table, view, PLACING(.device = target), NULL),
                  expect_and_free(table, &part));

    float values[7 * 5];
    const embq_view output = embq_matrix(values, EMBQ_DTYPE_F32, 7, 5, embq_cpu());
    STARVE(embq_table_dequantize(view, 0, &output, NULL), {}, {});
    const int64_t row_bytes = embq_row_bytes(whole.format, DIM);
    const embq_view rows =
        embq_matrix(temporary(ROWS * row_bytes), EMBQ_DTYPE_U8, ROWS, row_bytes, embq_cpu());
    STARVE(embq_table_export(shards, 0, EMBQ_LAYOUT_TBE, &rows, NULL), {}, {});
    STARVE(embq_table_export(shards, 0, EMBQ_LAYOUT_PACKED, &rows, NULL), {},
           SAME_BYTES(rows.data, whole.packed, ROWS * row_bytes));
  }
  const embq_shard shards[] = {{whole.handle, 0, 0}, {moved(whole.handle, target), ROWS, 0}};
  STARVE_MAKING(table, embq_table_join(&table, shards, 2, "twice"), embq_table_free(table));
}

STRESS(giving_tables_values) {
  const test_table before = some_table(EMBQ_FORMAT_INT8, 1);
  const test_table after = some_table(EMBQ_FORMAT_INT8, 2);
  const embq_view values = floats_at(some_values(2), ROWS);
  const embq_view ids =
      embq_vector((int64_t[]){0, 1, 2, 3, 4, 5, 6, 7, 8}, EMBQ_DTYPE_I64, ROWS, embq_cpu());
  for (embq_shard_kind kind = EMBQ_SHARD_ROW; kind <= EMBQ_SHARD_TABLE; kind++) {
    embq_table *table = sharded(before.handle, SHARDS(kind, target, embq_cpu(), target));
    STARVE(embq_table_copy_from(table, after.handle), expect_rows(table, &before), {
      expect_rows(table, &after);
      OK(embq_table_copy_from(table, before.handle));
    });
    /* A table keeps its first update's memory. starved_keys.c refuses that. */
    OK(embq_table_update(table, &ids, &values, NULL, NULL));
    OK(embq_table_copy_from(table, before.handle));
    STARVE(embq_table_update(table, &ids, &values, NULL, NULL), expect_rows(table, &before), {
      expect_rows(table, &after);
      OK(embq_table_copy_from(table, before.handle));
    });
  }
}

/* An observer keeps the scratch memory of its first batch. */
static embq_status use_new_observer(const embq_fake_batch *batch, bool observes) {
  embq_observer *observer;
  embq_status status = embq_observer_create(&observer, 0, ROWS, target, NULL);
  if (status == EMBQ_OK)
    status = observes ? embq_observe(observer, &batch->ids, &batch->values, NULL)
                      : embq_fake_quantize(observer, batch, NULL);
  embq_observer_free(observer);
  return status;
}

STRESS(converting_and_observing_rows) {
  const test_table expected = some_table(EMBQ_FORMAT_INT4, 1);
  const int64_t row_bytes = embq_row_bytes(expected.format, DIM);
  guarded values = guard_input(some_values(1), EMBQ_DTYPE_F32, ROWS, DIM, (placement){0});
  guarded ids =
      guard_input((int32_t[]){8, 7, 6, 5, 4, 3, 2, 1, 0}, EMBQ_DTYPE_I32, ROWS, 1, (placement){0});
  guarded rows = guard_output(EMBQ_DTYPE_U8, ROWS, row_bytes, (placement){0});
  guarded output = guard_output(EMBQ_DTYPE_F32, ROWS, DIM, (placement){0});
  guarded mask = guard_output(EMBQ_DTYPE_U8, ROWS, DIM, (placement){0});
  const embq_observer_settings *settings = SETTINGS(.format = expected.format);
  embq_observer *observer;
  STARVE_MAKING(observer, embq_observer_create(&observer, 0, ROWS, target, settings),
                embq_observer_free(observer));

  const embq_fake_batch batch = {sizeof batch, ids.view, values.view, output.view,
                                 .mask = mask.view};
  STARVE(use_new_observer(&batch, true), {}, {});
  STARVE(use_new_observer(&batch, false), {}, {});
  observer = new_observer(0, ROWS, NULL, settings);
  STARVE(embq_observer_resize(observer, ROWS + 1),
         cr_assert(observer_info(observer).ranges.rows == ROWS),
         OK(embq_observer_resize(observer, ROWS)));
  embq_observer_free(observer);

  STARVE(embq_quantize(&values.view, &rows.view,
                       QUANTIZING(.format = expected.format, EMBQ_METHOD_MSE), NULL),
         {}, {});
  STARVE(embq_quantize(&values.view, &rows.view, QUANTIZING(.format = expected.format), NULL), {},
         {});
  STARVE(embq_dequantize(&rows.view, expected.format, &output.view, NULL), {}, {});
  SAME_BYTES(guard_release(&rows), expected.packed, ROWS * row_bytes);
  guard_release(&values);
  guard_release(&ids);
  guard_release(&output);
  guard_release(&mask);
}

STRESS(lookups_and_interactions) {
  const test_table table = some_table(EMBQ_FORMAT_INT4, 1);
  for (embq_pooling pooling = EMBQ_POOLING_SUM; pooling <= EMBQ_POOLING_NONE; pooling++) {
    const test_feature tested = {&table, .pooling = pooling};
    const scenario plan = {&tested, 1, NUMBERS(8, 0, 3), .offsets = NUMBERS(0, 2, 3)};
    staged_lookup staged = stage(&plan);
    const embq_feature feature = {sizeof feature, .table = table.handle, pooling};
    embq_lookup *lookup;
    STARVE_MAKING(lookup, embq_lookup_create(&lookup, &feature, 1, NULL), {
      TAKES_NOTHING(embq_lookup_batch_workspace_size(lookup, &staged.batch, &(size_t){0}));
      TAKES_NOTHING(embq_lookup_run(lookup, &staged.batch, NULL));
      TAKES_NOTHING(embq_lookup_check(lookup, NULL, NULL));
      embq_lookup_free(lookup);
    });
    expect_values(&plan, unstage(&staged));
  }
  embq_interaction *interaction;
  const embq_interaction_options options = {sizeof options, .device = target};
  STARVE_MAKING(interaction, embq_interaction_create(&interaction, 3, DIM, &options),
                embq_interaction_free(interaction));
}

typedef embq_status conversion(embq_model *model);

static embq_status quantize_model(embq_model *model) {
  return embq_model_quantize(model, NULL, QUANTIZING(.format = EMBQ_FORMAT_INT4));
}

static embq_status shard_model(embq_model *model) {
  return embq_model_shard(model, NULL, SHARDS(EMBQ_SHARD_COLUMN, target, embq_cpu()));
}

static embq_status shard_whole_tables(embq_model *model) {
  return embq_model_shard(model, NULL, SHARDS(EMBQ_SHARD_TABLE, embq_cpu(), target));
}

static embq_status convert(table_list tables, conversion *change) {
  embq_model *model;
  embq_status status = embq_model_create(&model, tables.at, tables.count);
  if (status != EMBQ_OK)
    return status;
  status = change(model);
  for (int64_t index = 0; status != EMBQ_OK && index < tables.count; index++)
    cr_assert(embq_model_table(model, tables.at[index].name) == tables.at[index].table);
  embq_model_free(model);
  return status;
}

STRESS(models_and_descriptors) {
  const test_table floats = some_table(EMBQ_FORMAT_FP32, 1);
  embq_table *shards = sharded(floats.handle, SHARDS(EMBQ_SHARD_ROW, target, embq_cpu()));
  const table_list tables = TABLES({"dense", floats.handle}, {"tied", floats.handle},
                                   {"a name that is longer than a small buffer", shards},
                                   {"view", view_of(shards, REGION(1, 7, 3, 5))});
  STARVE(convert(tables, quantize_model), {}, {});
  STARVE(convert(tables, shard_model), {}, {});
  STARVE(convert(tables, shard_whole_tables), {}, {});

  embq_model *model = model_of(tables);
  embq_descriptor *descriptors;
  int64_t count;
  STARVE_MAKING(descriptors, embq_model_describe(model, &descriptors, &count),
                embq_descriptors_free(descriptors));
  OK(embq_model_describe(model, &descriptors, &count));
  char *expected;
  char *json;
  OK(embq_descriptors_to_json(descriptors, count, &expected));
  STARVE_MAKING(json, embq_descriptors_to_json(descriptors, count, &json), {
    cr_assert_str_eq(json, expected);
    ledger_free(json);
  });
  STARVE_MAKING(model, embq_model_rebuild(&model, descriptors, count, NULL),
                embq_model_free(model));
  embq_descriptors_free(descriptors);
  STARVE_MAKING(descriptors, embq_descriptors_from_json(&descriptors, &count, expected), {
    OK(embq_descriptors_to_json(descriptors, count, &json));
    cr_assert_str_eq(json, expected);
    ledger_free(json);
    embq_descriptors_free(descriptors);
  });
  ledger_free(expected);
}

static void expect_plan(embq_plan *plan, const char *expected) {
  char *json;
  OK(embq_plan_to_json(plan, &json));
  cr_assert_str_eq(json, expected);
  ledger_free(json);
  embq_plan_free(plan);
}

Test(cpu, plans) {
  /* With its quotes, the first name just outgrows the JSON parser's first buffer. */
  const embq_plan_table tables[] = {
      {sizeof *tables, "fourteen bytes", 1 << 20, 64, EMBQ_FORMAT_INT4, .ids_per_bag = 20.5},
      {sizeof *tables, "b", 1000, 32, EMBQ_FORMAT_INT8, .placement = EMBQ_PLACE_COLUMN},
      {sizeof *tables, "c", 10, 8, .format = EMBQ_FORMAT_FP16}};
  const embq_plan_options *options = PLANNING(.ranks = 3, .batch = 16, .memory_bytes = 32 << 20);
  embq_plan *plan;
  char *expected;
  char *json;
  OK(embq_plan_create(&plan, tables, 3, options));
  OK(embq_plan_to_json(plan, &expected));
  STARVE_MAKING(json, embq_plan_to_json(plan, &json), {
    cr_assert_str_eq(json, expected);
    ledger_free(json);
  });
  embq_plan_free(plan);
  STARVE_MAKING(plan, embq_plan_create(&plan, tables, 3, options), expect_plan(plan, expected));
  STARVE_MAKING(plan, embq_plan_from_json(&plan, expected, NULL), expect_plan(plan, expected));
  ledger_free(expected);
}

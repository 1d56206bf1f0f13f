/* Meta tables and shards beside real ones on the target. */
#include "tests/support/files.h"
#include "tests/support/models.h"
#include "tests/support/scenario.h"

enum { HUGE_ROWS = 2000000000, HUGE_DIM = 128 };

static embq_table *huge_meta(embq_format format) {
  return owned(blank_table(format, HUGE_ROWS, HUGE_DIM, embq_meta()));
}

static int64_t huge_bytes(embq_format format) {
  return HUGE_ROWS * embq_row_bytes(format, HUGE_DIM);
}

CONFORMANCE(a_meta_table_has_a_size_and_no_storage) {
  counted();
  const embq_table_info info = info_of(huge_meta(EMBQ_FORMAT_INT4));
  cr_assert(info.rows == HUGE_ROWS && info.dim == HUGE_DIM && info.format == EMBQ_FORMAT_INT4);
  cr_assert(info.bytes == INT64_C(136000000000) && info.memory_bytes == 0 && !info.has_values);
  expect_only_skipped(0);
}

CONFORMANCE(copies_to_meta_are_skipped) {
  const test_table real = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  const float poisoned[12] = {__builtin_nanf("")}; /* reading it would be an error */
  guarded values = guard_input(poisoned, EMBQ_DTYPE_F32, 3, 4, (placement){0});
  const embq_view meta_values = embq_matrix(NULL, EMBQ_DTYPE_F32, 3, 4, embq_meta());
  const embq_view meta_rows = embq_matrix(NULL, EMBQ_DTYPE_U8, 3, 12, embq_meta());
  counted();
  embq_table *meta = moved(real.handle, embq_meta());
  expect_only_skipped(36);
  expect_devices(meta, text_of("meta>%s", target_name()));
  OK(embq_table_copy_from(meta, real.handle));
  OK(embq_table_copy_from(meta, moved(meta, embq_meta())));
  expect_only_skipped(108);
  for (const embq_view *const *source = (const embq_view *[]){&values.view, &meta_values, NULL};
       *source; source++) {
    OK(embq_table_quantize(&meta, *source, PLACING(.device = embq_meta()), NULL));
    OK(embq_quantize(*source, &meta_rows, NULL, NULL));
    OK(embq_copy(*source, &meta_values, NULL));
    OK(embq_table_export(owned(meta), 0, EMBQ_LAYOUT_PACKED, &meta_rows, NULL));
    expect_only_skipped(36 + 36 + 48 + 36);
  }
  OK(embq_table_dequantize(real.handle, 0, &meta_values, NULL));
  OK(embq_dequantize(&meta_rows, EMBQ_FORMAT_INT8, &meta_values, NULL));
  OK(embq_table_prepack(
      &meta, &(embq_prepack_source){sizeof(embq_prepack_source), .dim = 4, .data = meta_rows}, NULL,
      NULL));
  expect_devices(owned(meta), "meta");
  expect_only_skipped(48 + 48 + 36);

  moved(real.handle, target);
  const embq_counters gained = counted();
  cr_assert(gained.bytes_allocated >= 36 && gained.bytes_copied >= 36 && gained.bytes_skipped == 0);
  guard_release(&values);
}

CONFORMANCE(reading_values_from_meta_is_an_error) {
  const test_table real = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  embq_table *meta = moved(real.handle, embq_meta());
  guarded values = guard_input(SAMPLE, EMBQ_DTYPE_F32, 3, 4, (placement){0});
  guarded rows = guard_input(real.packed, EMBQ_DTYPE_U8, 3, 12, (placement){0});
  const embq_view meta_values = embq_matrix(NULL, EMBQ_DTYPE_F32, 3, 4, embq_meta());
  const embq_view meta_rows = embq_matrix(NULL, EMBQ_DTYPE_U8, 3, 12, embq_meta());
  embq_table *table;
  embq_lookup *lookup;
  REFUSED(
      embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = meta}, 1, NULL),
      "'users'", "on meta");
  REFUSED(embq_table_dequantize(meta, 0, &values.view, NULL), "'users'", "on meta");
  REFUSED(embq_table_export(meta, 0, EMBQ_LAYOUT_PACKED, &rows.view, NULL), "on meta");
  REFUSED(embq_table_to(&table, meta, PLACING(.device = target), NULL), "on meta");
  REFUSED(embq_table_copy_from(real.handle, meta), "on meta");
  REFUSED(embq_table_quantize(&table, &meta_values, PLACING(.device = target), NULL), "on meta");
  REFUSED(embq_quantize(&meta_values, &rows.view, NULL, NULL), "on meta", target_name());
  REFUSED(embq_dequantize(&meta_rows, EMBQ_FORMAT_INT8, &values.view, NULL), "on meta");
  REFUSED(embq_copy(&meta_values, &values.view, NULL), "on meta");
  expect_rows(real.handle, &real);
  guard_release(&values);
  guard_release(&rows);
}

/* Gives what quantizing, sharding, saving and loading moved. */
static embq_counters take_through_every_step(embq_model *model, const char *path) {
  counted();
  OK(embq_model_quantize(model, NULL, QUANTIZING(.format = EMBQ_FORMAT_INT4)));
  OK(embq_model_shard(model, NULL, SHARDS(EMBQ_SHARD_ROW, target, embq_cpu())));
  OK(embq_checkpoint_save(path, model, NULL));
  loaded_model(path, LOADING(.device = target));
  OK(embq_model_load_into(model, opened(path), NULL));
  return counted();
}

CONFORMANCE(a_meta_table_among_real_ones_stops_nothing_and_moves_no_bytes) {
  enter_scratch_folder();
  embq_table *floats = owned_rows(table_of_values(EMBQ_FORMAT_FP32, SAMPLE, 3, 4)).handle;
  take_through_every_step(model_of(TABLES({"real", floats})), "warm");
  const embq_counters alone = take_through_every_step(model_of(TABLES({"real", floats})), "alone");
  embq_model *model = model_of(TABLES({"huge", huge_meta(EMBQ_FORMAT_FP32)}, {"real", floats}));
  embq_counters mixed = take_through_every_step(model, "mixed");
  cr_assert(alone.bytes_read == 36 && alone.bytes_written == 18 && alone.bytes_skipped == 0);
  cr_assert(mixed.bytes_skipped == 5 * huge_bytes(EMBQ_FORMAT_INT4));
  mixed.bytes_skipped = 0;
  SAME_BYTES(&mixed, &alone, sizeof mixed);
  expect_devices(embq_model_table(model, "huge"), text_of("meta>%s meta>cpu", target_name()));

  const embq_model *again = loaded_model("mixed", LOADING(.device = target));
  const test_table expected = owned_rows(table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4));
  expect_rows(embq_model_table(again, "real"), &expected);
  expect_devices(embq_model_table(again, "huge"), text_of("meta>%s", target_name()));
  cr_assert(info_of(embq_model_table(again, "huge")).bytes == huge_bytes(EMBQ_FORMAT_INT4));
  embq_checkpoint_entry entry = {.struct_size = sizeof entry};
  OK(embq_checkpoint_get_entry(opened("mixed"), 0, &entry));
  cr_assert(entry.is_meta && entry.shard_count == 0 && entry.rows == HUGE_ROWS);
  OK(embq_checkpoint_verify(opened("mixed"), NULL));
}

CONFORMANCE(a_saved_meta_table_does_not_load_into_a_real_one) {
  enter_scratch_folder();
  const test_table real = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  OK(save_tables("model", TABLES({"users", moved(real.handle, embq_meta())}), NULL));
  cr_assert(strcmp(listing("model/*"), "model/manifest.json ") == 0);
  REFUSED(embq_table_load_into(real.handle, opened("model"), "users", NULL), "'users'",
          target_name(), "saved as meta");
  REFUSED(embq_table_load_into(owned(blank_table(0, 0, 0, target)), opened("model"), "users", NULL),
          "saved as meta");
  expect_rows(real.handle, &real);
}

CONFORMANCE(meta_replaces_stored_rows_only_when_asked_to) {
  enter_scratch_folder();
  const test_table real = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  embq_table *meta = moved(real.handle, embq_meta());
  OK(save_tables("model", TABLES({"users", real.handle}, {"tied", real.handle}), NULL));
  const char *before = listing("model/*");
  const table_list losses[] = {TABLES({"users", meta}, {"items", real.handle}),
                               TABLES({"tied", meta}, {"items", real.handle}),
                               TABLES({"other", meta})};
  for (int index = 0; index < EMBQ_COUNT_OF(losses); index++)
    REFUSED(save_tables("model", losses[index], NULL), "rows of table 'users'", "meta");
  OK(save_tables("shapes", TABLES({"users", meta}), NULL));
  OK(save_tables("shapes", TABLES({"users", meta}), NULL));
  REFUSED(embq_checkpoint_reshard("model", opened("shapes"), NULL), "rows of table 'users'");
  REFUSED(embq_checkpoint_resize("model", opened("shapes"), "users", 4, NULL), "rows of table");
  cr_assert(strcmp(listing("model/*"), before) == 0);

  OK(save_tables("model", TABLES({"users", real.handle}, {"new", meta}), NULL));
  OK(save_tables("model", losses[0], SAVING(.flags = EMBQ_SAVE_DISCARD_STORED_ROWS)));
  expect_devices(loaded("model", "users", NULL), "meta");
}

CONFORMANCE(a_partly_meta_table_holds_and_loads_only_its_real_shards) {
  enter_scratch_folder();
  const test_table table = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_FP16, 6, 4));
  OK(save_tables("model", TABLES({"users", table.handle}),
                 SAVING(.sharding = FILES(EMBQ_SHARD_ROW, 3))));
  counted();
  embq_table *part =
      loaded("model", "users",
             LOADING(.sharding = SHARDS(EMBQ_SHARD_ROW, embq_meta(), target, embq_meta())));
  const embq_counters gained = counted();
  cr_assert(gained.bytes_read == 16 && gained.bytes_skipped == 32);
  expect_devices(part, text_of("meta %s meta", target_name()));
  const test_table middle = region_of(&table, (embq_region){2, 2, 0, 4});
  expect_rows(view_of(part, REGION(2, 2, 0, 4)), &middle);
  embq_table *whole;
  REFUSED(embq_table_to(&whole, part, PLACING(.device = target), NULL), "rows 0 to 1 are on meta");
  REFUSED(embq_table_shard(&whole, part, SHARDS(EMBQ_SHARD_ROW, target, target)), "on meta");

  embq_model *model = model_of(TABLES({"users", part}));
  OK(embq_model_quantize(model, NULL, NULL));
  expect_devices(embq_model_table(model, "users"), text_of("meta %s meta", target_name()));
  REFUSED(embq_checkpoint_save("other", model, NULL), "'users'", "only some of its shards");
  cr_assert(!exists("other"));
  const embq_save_options *as_meta = SAVING(.flags = EMBQ_SAVE_PARTLY_META_AS_META);
  REFUSED(embq_checkpoint_save("model", model, as_meta), "rows of table 'users'");
  OK(embq_checkpoint_save("other", model, as_meta));
  expect_devices(loaded("other", "users", NULL), "meta");
}

CONFORMANCE(a_meta_model_is_materialized_onto_its_devices) {
  enter_scratch_folder();
  embq_random random = {2};
  const test_table users = owned_rows(random_table(&random, EMBQ_FORMAT_INT4, 7, 10));
  test_table items = owned_rows(random_table(&random, EMBQ_FORMAT_INT8, 5, 3));
  OK(save_tables("model",
                 TABLES({"users", users.handle}, {"items", items.handle}, {"tied", users.handle},
                        {"huge", huge_meta(EMBQ_FORMAT_INT2)}),
                 NULL));
  counted();
  embq_model *model = loaded_model("model", LOADING(.device = embq_meta()));
  expect_only_skipped(63 + 55 + huge_bytes(EMBQ_FORMAT_INT2));
  OK(embq_model_shard(model, "users", SHARDS(EMBQ_SHARD_ROW, embq_cpu(), target)));
  embq_table *view = view_of(embq_model_table(model, "users"), REGION(3, 2, 1, 5));
  counted();
  OK(embq_model_load_into(model, opened("model"), NULL));
  expect_only_skipped(63 + 55 + huge_bytes(EMBQ_FORMAT_INT2));

  OK(embq_model_load_into(model, opened("model"),
                          LOADING(.device = target, .flags = EMBQ_LOAD_MATERIALIZE)));
  expect_devices(embq_model_table(model, "tied"), text_of("cpu %s", target_name()));
  expect_devices(embq_model_table(model, "items"), target_name());
  expect_devices(embq_model_table(model, "huge"), "meta");
  expect_rows(embq_model_table(model, "tied"), &users);
  const test_table window = region_of(&users, (embq_region){3, 2, 1, 5});
  expect_rows(view, &window);
  items.handle = embq_model_table(model, "items");
  run_bags((test_feature){.table = &items}, NUMBERS(4, 1), NUMBERS(0, 2), NULL);
}

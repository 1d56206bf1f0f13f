/* Tables that a model reaches under several names, or through views. */
#include "tests/support/files.h"
#include "tests/support/models.h"

CONFORMANCE(a_tied_table_is_converted_once_stored_once_and_stays_shared) {
  enter_scratch_folder();
  embq_table *floats = owned_rows(table_of_values(EMBQ_FORMAT_FP32, SAMPLE, 3, 4)).handle;
  embq_table *hot = view_of(floats, REGION(1, 2, 1, 3));
  const embq_quantize_options *int4 = QUANTIZING(.format = EMBQ_FORMAT_INT4);
  OK(embq_model_quantize(model_of(TABLES({"warm", floats})), NULL, int4));
  counted();
  OK(embq_model_quantize(model_of(TABLES({"a", floats})), NULL, int4));
  const embq_counters once = counted();
  embq_model *model = model_of(TABLES({"hot", hot}, {"a", floats}, {"b", floats}, {"hot2", hot}));
  OK(embq_model_quantize(model, NULL, int4));
  const embq_counters tied = counted();
  SAME_BYTES(&tied, &once, sizeof once);
  embq_table *converted = embq_model_table(model, "a");
  cr_assert(converted == embq_model_table(model, "b"));
  cr_assert(embq_model_table(model, "hot") == embq_model_table(model, "hot2"));
  cr_assert(info_of(embq_model_table(model, "hot")).base == converted);
  const test_table expected = owned_rows(table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4));
  expect_rows(converted, &expected);
  expect_devices(converted, target_name());

  counted();
  OK(save_tables("model", TABLES({"a", converted}, {"b", converted}), NULL));
  cr_assert(counted().bytes_written == 18);
  const embq_model *again =
      loaded_model("model", LOADING(.sharding = SHARDS(EMBQ_SHARD_TABLE, target, embq_cpu())));
  cr_assert(counted().bytes_read == 18 && embq_model_count(again) == 2);
  cr_assert(embq_model_table(again, "a") == embq_model_table(again, "b"));
  expect_rows(embq_model_table(again, "b"), &expected);
}

CONFORMANCE(converting_a_second_time_changes_nothing) {
  embq_table *floats = owned_rows(table_of_values(EMBQ_FORMAT_BF16, SAMPLE, 3, 4)).handle;
  embq_model *model = model_of(
      TABLES({"a", floats}, {"b", moved(floats, target)}, {"c", moved(floats, embq_meta())}));
  const embq_sharding *halves = SHARDS(EMBQ_SHARD_COLUMN, target, embq_cpu());
  OK(embq_model_quantize(model, "b", QUANTIZING(.format = EMBQ_FORMAT_INT2)));
  OK(embq_model_quantize(model, NULL, NULL));
  OK(embq_model_shard(model, NULL, halves));
  embq_table *before[3];
  for (int index = 0; index < 3; index++)
    before[index] = embq_model_table(model, embq_model_name(model, index));
  counted();
  OK(embq_model_quantize(model, NULL, NULL));
  OK(embq_model_shard(model, NULL, halves));
  expect_only_skipped(0);
  for (int index = 0; index < 3; index++) {
    cr_assert(embq_model_table(model, embq_model_name(model, index)) == before[index]);
    cr_assert(info_of(before[index]).format == (index == 1 ? EMBQ_FORMAT_INT2 : EMBQ_FORMAT_INT8));
  }
}

CONFORMANCE(sharded_floats_are_quantized_to_the_unsharded_bytes) {
  embq_random random = {4};
  const float *values = random_values_for(&random, EMBQ_FORMAT_TQ4, 7, 11);
  const embq_table *floats = owned_rows(table_of_values(EMBQ_FORMAT_FP32, values, 7, 11)).handle;
  EACH_FORMAT(format) {
    const test_table expected = {format, 7, 11, oracle_quantize(format, values, 7, 11), NULL};
    for (embq_shard_kind kind = EMBQ_SHARD_ROW; kind <= kind_for(format, EMBQ_SHARD_COLUMN);
         kind++) {
      embq_model *model =
          model_of(TABLES({"a", sharded(floats, SHARDS(kind, target, embq_cpu(), target))}));
      OK(embq_model_quantize(model, NULL, QUANTIZING(.format = format)));
      expect_rows(embq_model_table(model, "a"), &expected);
      expect_devices(embq_model_table(model, "a"),
                     text_of("%s cpu %s", target_name(), target_name()));
    }
  }
}

CONFORMANCE(a_failed_conversion_leaves_the_model_as_it_was) {
  embq_table *fine = owned_rows(table_of_values(EMBQ_FORMAT_FP32, SAMPLE, 3, 4)).handle;
  const float large[] = {0, 1, 2, 3, 70000, 70001};
  embq_table *floats = owned_rows(table_of_values(EMBQ_FORMAT_FP32, large, 3, 2)).handle;
  embq_model *model =
      model_of(TABLES({"a", fine}, {"b", sharded(floats, SHARDS(EMBQ_SHARD_ROW, target, target))}));
  FAILS(embq_model_quantize(model, NULL, QUANTIZING(.format = EMBQ_FORMAT_INT4)), EMBQ_ERROR_VALUE,
        "'b'", "row 2 ", "int8 would hold it");
  cr_assert(embq_model_table(model, "a") == fine);
  REFUSED(embq_model_quantize(model, "c", NULL), "no table 'c'");
}

CONFORMANCE(tied_names_must_be_loaded_with_the_same_values) {
  enter_scratch_folder();
  float other[12];
  memcpy(other, SAMPLE, sizeof other);
  other[9] += 1;
  const test_table saved = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  embq_table *different = owned_rows(table_of_values(EMBQ_FORMAT_INT8, other, 3, 4)).handle;
  const test_table held = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_INT8, 3, 4));
  const embq_region *corner = REGION(1, 2, 1, 2);
  embq_model *model = model_of(
      TABLES({"hot", view_of(held.handle, corner)}, {"a", held.handle}, {"b", held.handle}));

  OK(save_tables("model", TABLES({"a", saved.handle}, {"b", different}), NULL));
  FAILS(embq_model_load_into(model, opened("model"), NULL), EMBQ_ERROR_VALUE, "'a'", "'b'",
        "row 2");
  OK(save_tables("model", TABLES({"a", saved.handle}, {"hot", view_of(different, corner)}), NULL));
  FAILS(embq_model_load_into(model, opened("model"), NULL), EMBQ_ERROR_VALUE, "'a'", "'hot'",
        "row 1");
  OK(save_tables("model", TABLES({"hot", view_of(different, corner)}), NULL));
  REFUSED(embq_model_load_into(model, opened("model"), NULL), "'hot'", "through its base");
  OK(save_tables("model", TABLES({"c", saved.handle}), NULL));
  REFUSED(embq_model_load_into(model, opened("model"), NULL), "no table 'hot'");
  expect_rows(held.handle, &held);

  OK(save_tables("model",
                 TABLES({"a", saved.handle}, {"b", moved(saved.handle, target)},
                        {"hot", view_of(saved.handle, corner)}),
                 NULL));
  OK(embq_model_load_into(model, opened("model"), NULL));
  expect_rows(held.handle, &saved);
  OK(save_tables("model", TABLES({"b", different}), NULL));
  OK(embq_model_load_into(model, opened("model"), NULL));
  SAME_BYTES(exported_rows(held.handle), exported_rows(different), 36);
}

CONFORMANCE(tables_that_share_only_a_shard_are_not_converted_apart) {
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_FP32, SAMPLE, 3, 4));
  embq_table *all = sharded(table.handle, SHARDS(EMBQ_SHARD_ROW, target, target));
  embq_shard head;
  OK(embq_table_get_shard(all, 0, &head));
  embq_model *model = model_of(TABLES({"all", all}, {"head", head.table}));
  REFUSED(embq_model_quantize(model, "head", NULL), "'all' and 'head'", "a view");
  cr_assert(embq_model_table(model, "head") == head.table);
}

/* Shards, views and copies between tables, with the target and the CPU as their devices. */
#include "tests/support/models.h"
#include "tests/support/scenario.h"

static embq_region random_region(embq_random *random, const test_table *table) {
  embq_region region = {random_between(random, 0, table->rows), 0,
                        random_between(random, 0, table->dim - 1), 0};
  region.rows = random_between(random, 0, table->rows - region.first_row);
  region.columns = random_between(random, 1, table->dim - region.first_column);
  return region_for(table, region);
}

CONFORMANCE(shards_and_views_hold_the_bytes_of_their_region) {
  for (uint64_t seed = 0; seed < 6 * (uint64_t)format_count(); seed++) {
    trying("seed %d", (int)seed);
    embq_random random = {seed};
    const test_table table =
        owned_rows(random_table(&random, (embq_format)(seed % format_count()),
                                random_between(&random, 0, 9), random_between(&random, 1, 40)));
    const embq_device devices[] = {target, embq_cpu(), target, target, embq_cpu()};
    embq_sharding sharding = {sizeof sharding,
                              kind_for(table.format, (embq_shard_kind)(seed / format_count() % 3)),
                              random_between(&random, 1, 5), devices};
    embq_table *first = sharded(table.handle, &sharding);
    expect_rows(first, &table);
    for (int64_t index = 0; index < info_of(first).shard_count; index++) {
      embq_shard shard;
      OK(embq_table_get_shard(first, index, &shard));
      const embq_table_info info = info_of(shard.table);
      const test_table expected = region_of(
          &table, (embq_region){shard.first_row, info.rows, shard.first_column, info.dim});
      expect_rows(shard.table, &expected);
      cr_assert(info.device.kind == devices[index].kind);
    }
    sharding.kind = kind_for(table.format, (embq_shard_kind)random_between(&random, 0, 1));
    sharding.count = random_between(&random, 1, 5);
    embq_table *second = sharded(first, &sharding);
    const embq_region outer = random_region(&random, &table);
    const test_table window = region_of(&table, outer);
    embq_table *view = view_of(second, &outer);
    expect_rows(moved(view, target), &window);
    const embq_region inner = random_region(&random, &window);
    const test_table smaller = region_of(&window, inner);
    expect_rows(view_of(view, &inner), &smaller);
    cr_assert(info_of(view_of(view, &inner)).base == second);
  }
}

CONFORMANCE(five_rows_over_four_leave_the_last_shard_empty) {
  const test_table table = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_INT2, 5, 6));
  const embq_table *by_row =
      sharded(table.handle, SHARDS(EMBQ_SHARD_ROW, target, target, target, target));
  const embq_table *by_column =
      sharded(table.handle, SHARDS(EMBQ_SHARD_COLUMN, target, target, target, target));
  for (int index = 0; index < 4; index++) {
    embq_shard shard;
    OK(embq_table_get_shard(by_row, index, &shard));
    cr_assert(info_of(shard.table).rows == ((int[]){2, 2, 1, 0})[index]);
    OK(embq_table_get_shard(by_column, index, &shard));
    cr_assert(info_of(shard.table).dim == ((int[]){2, 2, 1, 1})[index]);
  }
  REFUSED(embq_table_get_shard(by_row, 4, &(embq_shard){0}), "no shard 4");
}

CONFORMANCE(a_sharded_table_decodes_and_a_shard_serves_lookups) {
  const test_table table = owned_rows(random_table(&(embq_random){2}, EMBQ_FORMAT_INT4, 6, 7));
  embq_table *cut = sharded(table.handle, SHARDS(EMBQ_SHARD_COLUMN, embq_cpu(), target));
  guarded values = guard_output(EMBQ_DTYPE_F32, 4, 7, (placement){.gap = 2});
  OK(embq_table_dequantize(cut, 1, &values.view, NULL));
  SAME_BYTES(guard_release(&values), oracle_decode(table.format, table.packed, 6, 7) + 7, 112);

  embq_shard shard;
  OK(embq_table_get_shard(cut, 1, &shard));
  test_table right = region_of(&table, (embq_region){0, 6, 4, 3});
  right.handle = shard.table;
  run_bags((test_feature){.table = &right}, NUMBERS(5, 0, 6), NUMBERS(0, 3), NULL);
  embq_lookup *lookup;
  embq_feature feature = {sizeof feature, .table = cut};
  REFUSED(embq_lookup_create(&lookup, &feature, 1, NULL), "sharded", "embq_table_to");
  feature.table = view_of(table.handle, REGION(1, 2, 0, 7));
  REFUSED(embq_lookup_create(&lookup, &feature, 1, NULL), "a view");
}

CONFORMANCE(a_copy_keeps_the_targets_devices_and_views_show_it) {
  embq_random random = {3};
  const test_table first = owned_rows(random_table(&random, EMBQ_FORMAT_INT8H, 5, 9));
  const test_table second = owned_rows(random_table(&random, EMBQ_FORMAT_INT8H, 5, 9));
  embq_table *table = sharded(first.handle, SHARDS(EMBQ_SHARD_ROW, embq_cpu(), target));
  embq_table *view = view_of(table, REGION(2, 2, 3, 4));
  OK(embq_table_copy_from(table, second.handle));
  expect_devices(table, text_of("cpu %s", target_name()));
  const test_table window = region_of(&second, (embq_region){2, 2, 3, 4});
  expect_rows(view, &window);

  REFUSED(embq_table_copy_from(table, view), "int8h [2, 4]", "int8h [5, 9]");
  REFUSED(embq_table_copy_from(table, owned(blank_table(EMBQ_FORMAT_INT8, 5, 9, target))),
          "int8 [5, 9]");
  REFUSED(embq_table_copy_from(table, owned(blank_table(first.format, 5, 9, target))),
          "no values yet");
  REFUSED(embq_table_copy_from(view, moved(view, target)), "through its base");
  REFUSED(embq_table_copy_from(table, view_of(table, REGION(0, 5, 0, 9))), "share memory");
  expect_rows(table, &second);
}

CONFORMANCE(columns_that_were_quantized_apart_do_not_pass_for_one_row) {
  const test_table left = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 2));
  const test_table right = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE + 2, 3, 2));
  embq_table *joined;
  OK(embq_table_join(&joined, (embq_shard[]){{right.handle, 0, 2}, {left.handle, 0, 0}}, 2, "w"));
  const test_table kept = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  FAILS(embq_table_copy_from(kept.handle, owned(joined)), EMBQ_ERROR_VALUE, "row 0", "column 2");
  expect_rows(kept.handle, &kept);
}

CONFORMANCE(a_table_with_no_values_cannot_be_read) {
  test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4));
  embq_table *source = table.handle;
  table.handle = owned(blank_table(table.format, 3, 4, target));
  cr_assert(!info_of(table.handle).has_values && info_of(table.handle).memory_bytes > 0);
  const embq_view values = embq_matrix(temporary(48), EMBQ_DTYPE_F32, 3, 4, embq_cpu());
  REFUSED(embq_table_dequantize(table.handle, 0, &values, NULL), "'users'", "no values yet");
  const scenario plan = {&(test_feature){.table = &table}, 1, NUMBERS(2), .offsets = NUMBERS(0, 1)};
  staged_lookup staged = stage(&plan);
  REFUSED(embq_lookup_run(staged.lookup, &staged.batch, NULL), "'users'", "no values yet");
  OK(embq_table_copy_from(table.handle, source));
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  expect_values(&plan, unstage(&staged));
}

/* Loading with other shards, another size, or into a table that is in use. */
#include "tests/support/files.h"
#include "tests/support/models.h"
#include "tests/support/scenario.h"

CONFORMANCE(any_saved_shards_load_as_any_others) {
  enter_scratch_folder();
  const embq_device devices[] = {target, target, embq_cpu(), target, embq_cpu()};
  for (uint64_t seed = 0; seed < 3 * (uint64_t)format_count(); seed++) {
    embq_random random = {seed};
    const test_table table =
        owned_rows(random_table(&random, (embq_format)(seed % format_count()),
                                random_between(&random, 0, 9), random_between(&random, 1, 21)));
    const embq_sharding saved = {sizeof saved,
                                 kind_for(table.format, (embq_shard_kind)(seed / format_count())),
                                 random_between(&random, 1, 5), devices};
    if (seed % 2)
      OK(save_tables("model", TABLES({"w", table.handle}), SAVING(.sharding = &saved)));
    else
      OK(save_tables("model", TABLES({"w", sharded(table.handle, &saved)}), NULL));
    for (embq_shard_kind kind = EMBQ_SHARD_ROW; kind <= EMBQ_SHARD_TABLE; kind++) {
      trying("seed %d, loaded as kind %d", (int)seed, (int)kind);
      const embq_sharding wanted = {sizeof wanted, kind_for(table.format, kind),
                                    random_between(&random, 1, 5), devices};
      expect_rows(loaded("model", "w", LOADING(.sharding = &wanted)), &table);
    }
    const embq_region corner = region_for(
        &table, (embq_region){table.rows / 2, table.rows / 3, table.dim / 3, (table.dim + 1) / 2});
    const test_table expected = region_of(&table, corner);
    expect_rows(loaded("model", "w", LOADING(.device = target, .region = &corner)), &expected);
  }
}

/* The table's rows, and then `added` of the oracle's rows of zeros or of the mean. */
static test_table grown(const test_table *table, int64_t added, embq_fill fill) {
  const int64_t row_bytes = oracle_row_bytes(table->format, table->dim);
  const float *decoded = oracle_decode(table->format, table->packed, table->rows, table->dim);
  float *values = temporary(table->dim * 4);
  for (int64_t column = 0; column < table->dim && fill == EMBQ_FILL_MEAN; column++) {
    double sum = 0;
    for (int64_t row = 0; row < table->rows; row++)
      sum += decoded[row * table->dim + column];
    values[column] = (float)(sum / (double)table->rows);
  }
  uint8_t *packed = temporary((table->rows + added) * row_bytes);
  memcpy(packed, table->packed, (size_t)(table->rows * row_bytes));
  for (int64_t row = table->rows; row < table->rows + added; row++)
    memcpy(packed + row * row_bytes, oracle_quantize(table->format, values, 1, table->dim),
           (size_t)row_bytes);
  return (test_table){table->format, table->rows + added, table->dim, packed, NULL};
}

CONFORMANCE(a_larger_table_is_loaded_only_when_asked_to_grow) {
  enter_scratch_folder();
  embq_random random = {1};
  EACH_FORMAT(format) {
    const test_table saved = owned_rows(random_table(&random, format, 3, 7));
    const test_table held = owned_rows(random_table(&random, format, 5, 7));
    OK(save_tables("model", TABLES({"w", saved.handle}),
                   SAVING(.sharding = FILES(kind_for(format, EMBQ_SHARD_COLUMN), 2))));
    const embq_checkpoint *checkpoint = opened("model");
    REFUSED(embq_table_load_into(held.handle, checkpoint, "w", NULL), "[3, 7]", "[5, 7]", "GROW");
    REFUSED(
        embq_table_load_into(held.handle, checkpoint, "w", LOADING(.flags = EMBQ_LOAD_TRUNCATE)),
        "[3, 7]");
    embq_table *table;
    REFUSED(embq_table_load(&table, checkpoint, "w", LOADING(.region = REGION(0, 5, 0, 7))),
            "5 rows", "[3, 7]");
    expect_rows(held.handle, &held);
    for (embq_fill fill = EMBQ_FILL_ZERO; fill <= EMBQ_FILL_MEAN; fill++) {
      trying("%s, fill %d", embq_format_name(format), (int)fill);
      const test_table expected = grown(&saved, 2, fill);
      OK(embq_table_load_into(held.handle, checkpoint, "w",
                              LOADING(.flags = EMBQ_LOAD_GROW, .fill = fill)));
      expect_rows(held.handle, &expected);
      expect_rows(
          loaded("model", "w",
                 LOADING(.flags = EMBQ_LOAD_GROW, .fill = fill, .region = REGION(0, 5, 0, 7),
                         .sharding =
                             SHARDS(kind_for(format, EMBQ_SHARD_COLUMN), target, target, target))),
          &expected);
      OK(embq_checkpoint_resize("larger", checkpoint, "w", 5, RESIZING(.fill = fill)));
      expect_rows(loaded("larger", "w", NULL), &expected);
    }
  }
}

CONFORMANCE(any_other_mismatch_names_both_shapes_and_changes_nothing) {
  enter_scratch_folder();
  embq_random random = {2};
  const test_table saved = owned_rows(random_table(&random, EMBQ_FORMAT_INT4, 3, 4));
  const test_table fitting = owned_rows(random_table(&random, EMBQ_FORMAT_INT4, 3, 4));
  OK(save_tables("model", TABLES({"a", saved.handle}, {"b", saved.handle}), NULL));
  const test_table misfits[] = {
      random_table(&random, EMBQ_FORMAT_INT4, 3, 3), /* of the same bytes */
      random_table(&random, EMBQ_FORMAT_INT2, 3, 8), random_table(&random, EMBQ_FORMAT_INT8, 3, 4),
      random_table(&random, EMBQ_FORMAT_INT4, 2, 4)};
  const char *const shapes[] = {"int4 [3, 3]", "int2 [3, 8]", "int8 [3, 4]", "int4 [2, 4]"};
  for (int index = 0; index < EMBQ_COUNT_OF(misfits); index++) {
    embq_model *model =
        model_of(TABLES({"a", fitting.handle}, {"b", owned(misfits[index].handle)}));
    REFUSED(embq_model_load_into(model, opened("model"), LOADING(.flags = EMBQ_LOAD_GROW)), "'b'",
            "int4 [3, 4]", shapes[index]);
    expect_rows(fitting.handle, &fitting);
    expect_rows(misfits[index].handle, &misfits[index]);
  }
  OK(embq_table_load_into(misfits[3].handle, opened("model"), "b",
                          LOADING(.flags = EMBQ_LOAD_TRUNCATE)));
  const test_table head = region_of(&saved, (embq_region){0, 2, 0, 4});
  expect_rows(misfits[3].handle, &head);
}

CONFORMANCE(a_table_with_no_size_takes_the_checkpoints_and_keeps_its_device) {
  enter_scratch_folder();
  test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4));
  OK(save_tables("model",
                 TABLES({"w", table.handle}, {"short", view_of(table.handle, REGION(0, 2, 0, 4))}),
                 NULL));
  table.handle = owned(blank_table(EMBQ_FORMAT_INT8, 0, 0, target));
  embq_lookup *lookup;
  REFUSED(embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = table.handle},
                             1, NULL),
          "no size yet");
  REFUSED(save_tables("other", TABLES({"w", table.handle}), NULL), "no size yet");
  REFUSED(embq_model_load_into(model_of(TABLES({"w", table.handle}, {"short", table.handle})),
                               opened("model"), NULL),
          "tied", "[3, 4]", "[2, 4]");
  OK(embq_table_load_into(table.handle, opened("model"), "w", LOADING(.device = embq_meta())));
  expect_devices(table.handle, target_name());
  run_bags((test_feature){.table = &table}, NUMBERS(2, 3), NUMBERS(0, 2), NULL);
  REFUSED(embq_table_load_into(table.handle, opened("model"), "short", NULL), "[2, 4]", "[3, 4]");

  embq_table *meta = owned(blank_table(EMBQ_FORMAT_INT8, 0, 0, embq_meta()));
  counted();
  OK(embq_table_load_into(meta, opened("model"), "w", NULL));
  expect_only_skipped(18);
  cr_assert(info_of(meta).bytes == 18 && info_of(meta).format == EMBQ_FORMAT_INT4);
}

CONFORMANCE(a_damaged_checkpoint_leaves_every_target_as_it_was) {
  enter_scratch_folder();
  embq_random random = {3};
  test_table tables[4];
  for (int index = 0; index < 4; index++)
    tables[index] = owned_rows(random_table(&random, EMBQ_FORMAT_INT8, 4, 5));
  OK(save_tables(
      "model", TABLES({"meta", tables[0].handle}, {"a", tables[0].handle}, {"b", tables[1].handle}),
      NULL));
  embq_table *meta = moved(tables[0].handle, embq_meta());
  embq_model *model =
      model_of(TABLES({"meta", meta}, {"a", tables[2].handle}, {"b", tables[3].handle}));
  flip_bit(data_file_of("model"), -8);
  for (uint64_t flags = 0; flags <= EMBQ_LOAD_IN_PLACE; flags += EMBQ_LOAD_IN_PLACE) {
    FAILS(embq_model_load_into(model, opened("model"),
                               LOADING(.flags = flags | EMBQ_LOAD_MATERIALIZE)),
          EMBQ_ERROR_FILE, "'b'", "rows 0 to 3", "checksum");
    expect_devices(meta, text_of("meta>%s", target_name()));
    expect_rows(tables[2].handle, &tables[2]);
    expect_rows(tables[3].handle, &tables[3]);
  }
}

CONFORMANCE(a_prepared_lookup_sees_the_old_rows_before_a_load_and_the_new_after) {
  enter_scratch_folder();
  embq_random random = {4};
  void *stream;
  OK(embq_stream_create(&stream, target));
  for (uint64_t flags = 0; flags <= EMBQ_LOAD_IN_PLACE; flags += EMBQ_LOAD_IN_PLACE) {
    const test_table saved = owned_rows(random_table(&random, EMBQ_FORMAT_INT2, 4, 20));
    test_table held = owned_rows(random_table(&random, EMBQ_FORMAT_INT2, 4, 20));
    OK(save_tables("model", TABLES({"w", saved.handle}), NULL));
    const scenario plan = {&(test_feature){.table = &held}, 1, NUMBERS(3, 0),
                           .offsets = NUMBERS(0, 2)};
    staged_lookup before = stage(&plan);
    staged_lookup after = stage(&plan);
    OK(embq_lookup_run(before.lookup, &before.batch, stream));
    counted();
    OK(embq_table_load_into(held.handle, opened("model"), "w", LOADING(.flags = flags)));
    cr_assert(counted().bytes_read == (flags ? 72 : 36));
    OK(embq_lookup_run(after.lookup, &after.batch, stream));
    OK(embq_stream_wait(stream, target));
    expect_values(&plan, unstage(&before));
    held.packed = saved.packed;
    expect_values(&plan, unstage(&after));
  }
  embq_stream_free(stream, target);
}

/* A file's rows start on a cache line, so only whole lines of them can end with a page. */
enum { LINE_ROWS = 64 };

/* Gives the name whose length makes the file end with a page, so that a read past it would fault.
 */
static const char *save_to_end_of_page(embq_table *table) {
  int64_t bytes;
  OK(save_tables("model", TABLES({"w", table}), NULL));
  read_file(data_file_of("model"), &bytes);
  const char *name = text_of("%*s", (int)(1 + 4096 - bytes), "w");
  OK(save_tables("model", TABLES({name, table}), NULL));
  read_file(data_file_of("model"), &bytes);
  cr_assert(bytes == 4096);
  return name;
}

CONFORMANCE(a_mapped_table_serves_lookups_and_outlives_its_file) {
  enter_scratch_folder();
  embq_random random = {5};
  embq_table *table;
  EACH_FORMAT(format) {
    test_table saved = owned_rows(random_table(&random, format, LINE_ROWS, 5));
    const char *name = save_to_end_of_page(saved.handle);
    const embq_load_options *mapping = LOADING(.device = target, .flags = EMBQ_LOAD_MAP);
    if (target.kind != EMBQ_DEVICE_CPU) {
      REFUSED(embq_table_load(&table, opened("model"), name, mapping), "only a table on cpu");
      return;
    }
    test_table tail = region_of(&saved, (embq_region){LINE_ROWS - 3, 3, 0, 5});
    counted();
    tail.handle = loaded("model", name,
                         LOADING(.flags = EMBQ_LOAD_MAP | EMBQ_LOAD_UNVERIFIED,
                                 .region = REGION(LINE_ROWS - 3, 3, 0, 5)));
    expect_only_skipped(0);
    embq_table *source = saved.handle;
    saved.handle = loaded("model", name, mapping);
    cr_assert(info_of(saved.handle).is_mapped);
    REFUSED(embq_table_load_into(saved.handle, opened("model"), name, NULL), "mapped");
    REFUSED(embq_table_copy_from(saved.handle, source), "mapped");
    flip_bit(data_file_of("model"), -8);
    FAILS(embq_table_load(&table, opened("model"), name, mapping), EMBQ_ERROR_FILE, "checksum");
    flip_bit(data_file_of("model"), -8);
    OK(save_tables("model", TABLES({"w", saved.handle}),
                   SAVING(.sharding = FILES(EMBQ_SHARD_ROW, 2))));
    run_bags((test_feature){.table = &saved}, NUMBERS(LINE_ROWS - 1, 0, LINE_ROWS - 1),
             NUMBERS(0, 3), NULL);
    run_bags((test_feature){.table = &tail}, NUMBERS(2, 0), NUMBERS(0, 2), NULL);
    if (oracle_is_trellis(format))
      continue;
    OK(embq_checkpoint_reshard("model", opened("model"),
                               SAVING(.sharding = FILES(EMBQ_SHARD_COLUMN, 2))));
    REFUSED(embq_table_load(&table, opened("model"), "w", mapping), "embq_checkpoint_reshard");
  }
}

CPU_CASES(row_shards_are_served_from_their_files_with_the_bits_of_a_whole_table) {
  enter_scratch_folder();
  embq_random random = {7};
  EACH_FORMAT(format) {
    const int64_t rows = random_between(&random, 3, 40);
    test_table saved =
        owned_rows(random_table(&random, format, rows, format % 2 ? 300 : random_dim(&random)));
    OK(save_tables("model", TABLES({"w", saved.handle}),
                   SAVING(.sharding = FILES(EMBQ_SHARD_ROW, random_between(&random, 2, 7)))));
    counted();
    saved.handle = loaded("model", "w", LOADING(.flags = EMBQ_LOAD_MAP | EMBQ_LOAD_UNVERIFIED));
    expect_only_skipped(0);
    cr_assert(info_of(saved.handle).is_mapped && info_of(saved.handle).shard_count > 1);
    expect_rows(saved.handle, &saved);
    for (embq_pooling pooling = 0; pooling <= EMBQ_POOLING_NONE; pooling++) {
      const test_feature features[] = {{&saved, pooling, .has_padding_id = true, .padding_id = 1},
                                       {&saved, .pooling = pooling}};
      scenario plan = {features, 2, .wide_ids = format % 2, .tolerate_bad_ids = format % 3 == 0};
      draw_bags(&plan, &random, NUMBERS(0, 1, 200, 7, 3, 0));
      plan.weights = pooling == EMBQ_POOLING_SUM ? random_weights(&random, plan.ids.count) : NULL;
      run_scenario(&plan);
      run_bags(features[0], NUMBERS(rows - 1, rows, 1, -1, -2, 0), NUMBERS(0, 3, 6), NULL);
      run_bags(features[1], NUMBERS(2, 1, 0), NUMBERS(2, 3, -5, 0, 2, 9), NULL);
    }
  }
}

CPU_CASES(a_table_mapped_to_copy_on_write_changes_and_its_file_does_not) {
  enter_scratch_folder();
  embq_random random = {6};
  const test_table saved = owned_rows(random_table(&random, EMBQ_FORMAT_INT4, LINE_ROWS, 5));
  const test_table other = owned_rows(random_table(&random, EMBQ_FORMAT_INT4, LINE_ROWS, 5));
  const char *name = save_to_end_of_page(saved.handle);
  embq_table *table =
      loaded("model", name, LOADING(.flags = EMBQ_LOAD_MAP | EMBQ_LOAD_COPY_ON_WRITE));
  cr_assert(info_of(table).is_mapped);
  SAME_BYTES(info_of(table).memory, saved.packed, info_of(table).bytes);
  OK(embq_table_copy_from(table, other.handle));
  expect_rows(table, &other);
  expect_rows(loaded("model", name, NULL), &saved);
  REFUSED(embq_table_load(&table, opened("model"), name, LOADING(.flags = EMBQ_LOAD_COPY_ON_WRITE)),
          "only for EMBQ_LOAD_MAP");
}

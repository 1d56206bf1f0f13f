/* Updating rows of a live table. */
#include "tests/support/files.h"
#include "tests/support/observers.h"
#include "tests/support/ranks.h"

static void try_an_update(embq_random *random, embq_format format, int layout) {
  const int64_t rows = random_between(random, 1, 30);
  const int64_t dim = random_dim(random);
  const int64_t count = random_between(random, 1, 40);
  test_table expected = random_table(random, format, rows, dim);
  embq_table *table = expected.handle;
  if (layout > 0) {
    OK(embq_table_shard(
        &table, expected.handle,
        SHARDS(kind_for(format, (embq_shard_kind)(layout - 1)), embq_cpu(), target, target)));
    embq_table_free(expected.handle);
  }
  const float *values = random_values_for(random, format, count, dim);
  const uint8_t *new_rows = oracle_quantize(format, values, count, dim);
  const int64_t row_bytes = oracle_row_bytes(format, dim);
  uint8_t *packed =
      memcpy(temporary(rows * row_bytes), expected.packed, (size_t)(rows * row_bytes));
  int64_t *ids = temporary(8 * count);
  for (int64_t at = 0; at < count; at++) {
    ids[at] = random_between(random, 0, rows - 1);
    memcpy(packed + ids[at] * row_bytes, new_rows + at * row_bytes, (size_t)row_bytes);
  }
  OK(update_rows(table, (numbers){ids, count}, values, NULL));
  expected.packed = packed;
  expect_rows(table, &expected);
  embq_table_free(table);
}

CONFORMANCE(update_requantizes_its_rows_alone_and_the_last_of_an_id_wins) {
  for (int layout = 0; layout < 4; layout++) {
    EACH_FORMAT(format) {
      trying("layout %d, format %d", layout, format);
      try_an_update(&(embq_random){(uint64_t)layout * 10 + format}, format, layout);
      forget_temporaries();
    }
  }
}

CONFORMANCE(update_with_a_bad_id_or_row_changes_nothing) {
  const test_table before = owned_rows(table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4));
  embq_table *table = sharded(before.handle, SHARDS(EMBQ_SHARD_ROW, target, embq_cpu()));
  float values[12] = {5, 5, 5, 5};
  FAILS(update_rows(table, NUMBERS(0, 3), values, NULL), EMBQ_ERROR_INDEX, "id 3 at ids[1]");
  FAILS(update_rows(table, NUMBERS(0, -1), values, NULL), EMBQ_ERROR_INDEX, "id -1");
  FAILS(update_rows(table, NUMBERS(0, INT64_C(1) << 32), values, NULL), EMBQ_ERROR_INDEX,
        "4294967296");
  values[5] = NAN;
  FAILS(update_rows(table, NUMBERS(0, 2, 2), values, NULL), EMBQ_ERROR_VALUE, "row 2 has a NaN");
  OK(update_rows(table, (numbers){0}, values, NULL));
  REFUSED(update_rows(view_of(table, REGION(0, 1, 0, 4)), NUMBERS(0), values, NULL), "view");
  REFUSED(update_rows(owned(blank_table(EMBQ_FORMAT_INT4, 3, 4, target)), NUMBERS(0), values, NULL),
          "no values");
  expect_rows(table, &before);

  enter_scratch_folder();
  OK(save_tables("model", TABLES({"w", before.handle}), NULL));
  REFUSED(
      update_rows(loaded("model", "w", LOADING(.flags = EMBQ_LOAD_MAP)), NUMBERS(0), values, NULL),
      "mapped");
}

CONFORMANCE(update_takes_an_observers_ranges_and_rows_from_the_cpu) {
  embq_table *table = owned_rows(table_of_values(EMBQ_FORMAT_INT2, SAMPLE, 3, 4)).handle;
  embq_observer *observer = new_observer(0, 3, (float[]){UNOBSERVED, UNOBSERVED, 0, 3},
                                         SETTINGS(.format = EMBQ_FORMAT_INT2));
  OK(update_rows(table, NUMBERS(2), (float[]){-7, 1, 2, 70},
                 &(embq_update_options){sizeof(embq_update_options), .observer = observer}));
  const embq_view ids = embq_vector((int32_t[]){1}, EMBQ_DTYPE_I32, 1, embq_cpu());
  const embq_view values = embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 1, 4, embq_cpu());
  OK(embq_table_update(table, &ids, &values, NULL, NULL));
  const uint8_t *first_row = oracle_quantize(EMBQ_FORMAT_INT2, SAMPLE, 1, 4);
  for (int64_t row = 0; row < 3; row++)
    SAME_BYTES(exported_rows(table) + 5 * row, first_row, 5);
  embq_observer_free(observer);
}

CONFORMANCE(update_comes_between_the_lookups_of_a_stream) {
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  const test_feature feature = {.table = &table};
  const scenario plan = {&feature, 1, NUMBERS(1), NUMBERS(0, 1), .wide_ids = true};
  staged_lookup before = stage(&plan);
  staged_lookup after = stage(&plan);
  guarded values = guard_input(SAMPLE + 8, EMBQ_DTYPE_F32, 1, 4, (placement){0});
  void *stream;
  OK(embq_stream_create(&stream, target));
  OK(embq_lookup_run(before.lookup, &before.batch, stream));
  OK(embq_table_update(table.handle, &before.batch.indices, &values.view, NULL, stream));
  OK(embq_lookup_run(after.lookup, &after.batch, stream));
  OK(embq_stream_wait(stream, target));
  cr_assert(*unstage(&before) == 10 && *unstage(&after) == 20);
  guard_release(&values);
  embq_stream_free(stream, target);
}

static void update_and_serve(test_rank *self) {
  const embq_plan *placing = sample_plan(2, "", self->argument);
  const test_feature feature = placed_feature(self, placing, 0, sample_table());
  const scenario plan = sharded_bags(self, placing, &feature, NUMBERS(0, 2), NUMBERS(0, 2));
  staged_lookup staged = stage(&plan);
  OK(update_rows(feature.table->handle, NUMBERS(2, 0), (float[]){7, 7, 7, 7, 1, 1, 1, 1}, NULL));
  OK(embq_communicator_agree(self->communicator, EMBQ_OK));
  OK(run_and_check(&staged, NULL));
  meet();
  SAME_BYTES(unstage(&staged), ((float[]){8, 8, 8, 8}), 16);
}

CONFORMANCE(sharded_ranks_each_update_what_they_hold) {
  for (const char *const *kind = WORDS("'kind': 'row'", "'kind': 'column'", "'kind': 'table'");
       *kind; kind++)
    run_on_ranks(2, update_and_serve, *kind);
}

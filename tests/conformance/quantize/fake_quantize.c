/* Observers and the fake quantizer. */
#include "tests/support/observers.h"

typedef struct faked {
  embq_status status;
  uint8_t *output;
  uint8_t *mask;
  uint8_t *rows;
} faked;

static faked fake(embq_observer *observer, embq_format format, const guarded *values,
                  const embq_view *ids, placement place) {
  const embq_view *shape = &values->view;
  guarded output = guard_output(shape->dtype, shape->rows, shape->columns, place);
  guarded mask = guard_output(EMBQ_DTYPE_U8, shape->rows, shape->columns, place);
  guarded rows =
      guard_output(EMBQ_DTYPE_U8, shape->rows, oracle_row_bytes(format, shape->columns), place);
  embq_fake_batch batch = {sizeof batch, ids ? *ids : (embq_view){0}, *shape, .rows = rows.view};
  embq_status status = embq_fake_quantize(observer, &batch, NULL);
  batch = (embq_fake_batch){sizeof batch, batch.ids, *shape, output.view, .mask = mask.view};
  if (status == EMBQ_OK)
    status = embq_fake_quantize(observer, &batch, NULL);
  return (faked){status, guard_release(&output), guard_release(&mask), guard_release(&rows)};
}

static void expect_backward(const float *gradient, const uint8_t *mask, const embq_view *shape,
                            placement place) {
  const int64_t count = shape->rows * shape->columns;
  guarded given = guard_input(oracle_narrow(gradient, count, shape->dtype), shape->dtype,
                              shape->rows, shape->columns, place);
  guarded marks = guard_input(mask, EMBQ_DTYPE_U8, shape->rows, shape->columns, place);
  guarded output = guard_output(shape->dtype, shape->rows, shape->columns, place);
  OK(embq_fake_quantize_backward(&given.view, &marks.view, &output.view, NULL));
  OK(embq_fake_quantize_backward(&output.view, &marks.view, &output.view, NULL));
  float *expected = temporary(4 * count);
  for (int64_t index = 0; index < count; index++)
    expected[index] = mask[index] ? gradient[index] : 0;
  SAME_BYTES(guard_release(&output), oracle_narrow(expected, count, shape->dtype),
             count * embq_dtype_bytes(shape->dtype));
  guard_release(&given);
  guard_release(&marks);
}

static int64_t try_a_shape(embq_random *random, embq_format format, embq_dtype dtype) {
  const int64_t rows = random_between(random, 1, 40);
  const int64_t dim = random_dim(random);
  const int64_t count = rows * dim;
  const placement place = random_placement(random);
  const void *narrow = oracle_narrow(random_values(random, rows, dim), count, dtype);
  const float *values = oracle_widen(narrow, count, dtype);
  const float *ranges = random_ranges(random, values, rows, dim);
  embq_observer *observer = new_observer(7, rows, ranges, SETTINGS(.format = format));
  guarded given = guard_input(narrow, dtype, rows, dim, place);
  const faked result = fake(observer, format, &given, NULL, place);
  OK(result.status);
  uint8_t *mask = temporary(count);
  const uint8_t *packed = oracle_quantize_within(format, values, ranges, rows, dim, mask);
  SAME_BYTES(result.rows, packed, rows * oracle_row_bytes(format, dim));
  SAME_BYTES(result.output, oracle_narrow(oracle_decode(format, packed, rows, dim), count, dtype),
             count * embq_dtype_bytes(dtype));
  SAME_BYTES(result.mask, mask, count);
  expect_backward(values, mask, &given.view, place);

  embq_table *table;
  OK(embq_table_quantize(&table, &given.view, PLACING(format, .first_row = 7, .observer = observer),
                         NULL));
  expect_rows(table, &(test_table){format, rows, dim, packed, NULL});
  embq_table_free(table);
  OK(embq_observe(observer, NULL, &given.view, NULL));
  expect_ranges(observer, oracle_ranges(values, rows, dim), rows);
  guard_release(&given);
  embq_observer_free(observer);
  return memchr(mask, 0, (size_t)count) != NULL;
}

CONFORMANCE(fake_quantizing_is_the_quantizer_within_the_ranges_and_then_the_decoder) {
  int64_t clipping = 0;
  for (uint64_t seed = 0; seed < 3; seed++) {
    EACH_FORMAT(format) {
      if (oracle_is_trellis(format))
        continue;
      EACH_FLOAT_DTYPE(dtype) {
        trying("seed %d, format %d, dtype %d", (int)seed, format, dtype);
        clipping += try_a_shape(&(embq_random){(seed * 10 + format) * 10 + dtype}, format, dtype);
        forget_temporaries();
      }
    }
  }
  cr_assert(clipping > 20);
}

CONFORMANCE(fake_quantizing_masks_what_would_round_past_the_codes) {
  embq_observer *observer =
      new_observer(0, 2, (float[]){UNOBSERVED, 0, 3}, SETTINGS(.format = EMBQ_FORMAT_INT2));
  guarded values = guard_input((float[]){-0.51F, -0.5F, 1.5F, 3.49F, 3.5F}, EMBQ_DTYPE_F32, 1, 5,
                               (placement){0});
  guarded ids = guard_input((int32_t[]){1}, EMBQ_DTYPE_I32, 1, 1, (placement){0});
  faked result = fake(observer, EMBQ_FORMAT_INT2, &values, &ids.view, (placement){0});
  SAME_BYTES(result.output, ((float[]){0, 0, 2, 3, 3}), 20);
  SAME_BYTES(result.mask, "\0\1\1\1\0", 5);
  OK(embq_observer_set_settings(observer, SETTINGS(EMBQ_FORMAT_INT2, .is_off = true)));
  result = fake(observer, EMBQ_FORMAT_INT2, &values, &ids.view, (placement){0});
  SAME_BYTES(result.output, guard_release(&values), 20);
  SAME_BYTES(result.mask, "\1\1\1\1\1", 5);
  guard_release(&ids);
  embq_observer_free(observer);
}

CONFORMANCE(a_moving_average_starts_at_the_row_moves_once_and_can_be_frozen) {
  embq_observer_settings settings =
      *SETTINGS(.scheme = EMBQ_SCHEME_MOVING_AVERAGE, .averaging = 0.25F);
  embq_observer *observer = new_observer(10, 3, NULL, &settings);
  OK(observe_rows(observer, (float[]){0, 8}, 1, 2, NUMBERS(11)));
  OK(observe_rows(observer, (float[]){4, 16, 5, 1, 4, 16}, 3, 2, NUMBERS(11, 12, 11)));
  EXPECT_RANGES(observer, UNOBSERVED, 1, 10, 1, 5);
  settings.is_frozen = true;
  OK(embq_observer_set_settings(observer, &settings));
  OK(observe_rows(observer, (float[]){70, 80}, 1, 2, NUMBERS(11)));
  OK(embq_observer_resize(observer, 2));
  OK(embq_observer_resize(observer, 3));
  EXPECT_RANGES(observer, UNOBSERVED, 1, 10, UNOBSERVED);
  embq_observer_free(observer);
}

CONFORMANCE(an_observer_names_the_first_of_several_bad_ids) {
  enum { IDS = 400 };
  embq_observer *observer = new_observer(0, 3, NULL, NULL);
  int64_t ids[IDS] = {0};
  for (int at = 70; at < IDS; at++)
    ids[at] = at;
  FAILS(observe_rows(observer, (const float[IDS]){0}, IDS, 1, (numbers){ids, IDS}),
        EMBQ_ERROR_INDEX, "id 70 at ids[70]");
  embq_observer_free(observer);
}

CONFORMANCE(a_bad_row_or_id_is_named_and_the_observer_recovers) {
  embq_observer *observer = new_observer(
      0, 3, NULL, SETTINGS(EMBQ_FORMAT_INT4, EMBQ_SCHEME_MOVING_AVERAGE, .averaging = 0.5F));
  OK(observe_rows(observer, (float[]){0, 2, 0, 2, 0, 2}, 3, 2, (numbers){0}));
  FAILS(observe_rows(observer, (float[]){7, 9, NAN, 1}, 2, 2, NUMBERS(0, 2)), EMBQ_ERROR_VALUE,
        "row 2 has a NaN");
  FAILS(observe_rows(observer, (float[]){0, 1e30F}, 1, 2, NUMBERS(1)), EMBQ_ERROR_VALUE, "row 1",
        "overflows int4");
  for (const int64_t *id = (const int64_t[]){3, -1, INT64_C(1) << 32, INT64_MIN, 0}; *id; id++)
    FAILS(observe_rows(observer, (float[]){7, 9, 0, 1}, 2, 2, NUMBERS(0, *id)), EMBQ_ERROR_INDEX,
          text_of("id %lld at ids[1]", (long long)*id));
  OK(observe_rows(observer, (float[]){2, 4}, 1, 2, NUMBERS(2)));
  EXPECT_RANGES(observer, 0, 2, 0, 2, 1, 3);

  guarded values = guard_input((float[]){1, INFINITY}, EMBQ_DTYPE_F32, 1, 2, (placement){0});
  guarded ids = guard_input((int32_t[]){2}, EMBQ_DTYPE_I32, 1, 1, (placement){0});
  FAILS(fake(observer, EMBQ_FORMAT_INT4, &values, &ids.view, (placement){0}).status,
        EMBQ_ERROR_VALUE, "row 2 has an infinity");
  guard_release(&values);
  guard_release(&ids);
  embq_observer_free(observer);
}

CONFORMANCE(an_observer_refuses_what_is_not_its_own) {
  embq_observer *observer =
      new_observer(0, 2, (float[]){0, 1, 0, 1e9F}, SETTINGS(.format = EMBQ_FORMAT_INT4));
  guarded values = guard_input(SAMPLE, EMBQ_DTYPE_F32, 2, 4, (placement){0});
  guarded rows = guard_output(EMBQ_DTYPE_U8, 2, 6, (placement){0});
  FAILS(embq_quantize(&values.view, &rows.view, QUANTIZING(EMBQ_FORMAT_INT4, .observer = observer),
                      NULL),
        EMBQ_ERROR_VALUE, "row 1 runs from 0 to 1e+09");
  REFUSED(embq_quantize(&values.view, &rows.view,
                        QUANTIZING(EMBQ_FORMAT_INT4, .first_row = 1, .observer = observer), NULL),
          "lacks some of the 2 from row 1");
  embq_table *table;
  REFUSED(embq_table_quantize(&table, &values.view, PLACING(.observer = observer), NULL),
          "the observer is for int4, not int8");
  REFUSED(embq_observer_set_settings(observer, NULL), "is for int4, not int8");
  REFUSED(embq_observer_set_settings(observer, SETTINGS(.averaging = NAN)), "averaging is");
  REFUSED(observe_rows(observer, SAMPLE, 3, 4, (numbers){0}), "values", "[2, 4]");
  REFUSED(observe_rows(observer, SAMPLE, 3, 4, NUMBERS(0)), "ids");
  const embq_fake_batch in_place = {sizeof in_place, .values = values.view, .output = values.view};
  REFUSED(embq_fake_quantize(observer, &in_place, NULL), "overlaps");
  const embq_view on_meta = embq_matrix(NULL, EMBQ_DTYPE_F32, 2, 4, embq_meta());
  REFUSED(embq_observe(observer, NULL, &on_meta, NULL), "on meta", target_name());
  guard_release(&values);
  guard_release(&rows);
  embq_observer_free(observer);
}

/* What is particular to the trellis formats. The tests of every format cover the rest. */
#include "tests/support/files.h"
#include "tests/support/observers.h"
#include "tests/support/ranks.h"

#include <math.h>

static embq_status encode(embq_table **table, embq_format format, const float *values, int64_t rows,
                          int64_t dim) {
  const embq_view source = embq_matrix(values, EMBQ_DTYPE_F32, rows, dim, embq_cpu());
  const embq_table_options options = options_for(format);
  return embq_table_quantize(table, &source, &options, NULL);
}

static const uint8_t *encoded(embq_format format, const float *values, int64_t rows, int64_t dim) {
  embq_table *table;
  OK(encode(&table, format, values, rows, dim));
  const uint8_t *packed = oracle_quantize(format, values, rows, dim);
  expect_rows(owned(table), &(test_table){format, rows, dim, packed, NULL});
  return packed;
}

CONFORMANCE(trellis_rows_have_their_fixed_bytes) {
  const uint8_t *example = encoded(EMBQ_FORMAT_TQ4, (const float[]){1, -2, 3, -4}, 1, 4);
  SAME_BYTES(example, "\x59\x2e\x02\x01\x01\x01\x00\x01", 8);
  SAME_BYTES(oracle_decode(EMBQ_FORMAT_TQ4, example, 1, 4),
             ((const float[]){0.984375F, -1.7578125F, 2.8125F, -4.0078125F}), 16);
  float values[40];
  for (int column = 0; column < 40; column++)
    values[column] = (float)(column * column * 37 % 101 - 50) / 64;
  SAME_BYTES(encoded(EMBQ_FORMAT_TQ4, values, 1, 40),
             "\x62\x56\x2e\xf0\x96\x78\xdc\x7d\x8f\x68\x97\xc7"
             "\xf1\xca\x30\x1b\xe3\xc0\xbd\x3c\x02\x01\x00\x01",
             24);
  SAME_BYTES(encoded(EMBQ_FORMAT_TQ2, values, 1, 40),
             "\xc4\x0f\x29\x3d\x92\xe1\x3e\x5d\xd7\x68\x09\x00\x00\x01\x00\x01", 16);
  EACH_TRELLIS_FORMAT(format) {
    SAME_BYTES(encoded(format, (const float[3]){0, -0.0F}, 1, 3), temporary(8), 8);
  }
}

/* Few distinct values, and the columns past the dim, make many paths cost the same. */
CONFORMANCE(trellis_ties_go_to_the_lowest_window_at_every_dim_of_a_word) {
  enum { ROWS = 17 };
  embq_random random = {1};
  EACH_TRELLIS_FORMAT(format) for (int64_t dim = 1; dim <= 35; dim++) {
    trying("%s, dim %d", embq_format_name(format), (int)dim);
    float *values = temporary(ROWS * dim * 4);
    for (int64_t at = 0; at < ROWS * dim; at++)
      values[at] = (float)random_between(&random, -at / dim % 3, at / dim % 5);
    encoded(format, values, ROWS, dim);
  }
}

CONFORMANCE(trellis_scales_stop_at_both_ends_of_their_range) {
  enum { DIM = 33 };
  const float sizes[] = {1e-45F, 1e-30F, 1e-8F, 3e-7F, 1e-6F, 300, 590};
  embq_random random = {2};
  float values[EMBQ_COUNT_OF(sizes)][DIM];
  for (int at = 0; at < EMBQ_COUNT_OF(sizes) * DIM; at++)
    values[at / DIM][at % DIM] = sizes[at / DIM] * embq_random_bell(&random);
  const float greatest = nextafterf(2048, 0);
  EACH_TRELLIS_FORMAT(format) {
    encoded(format, (const float *)values, EMBQ_COUNT_OF(sizes), DIM);
    encoded(format, (const float[]){greatest, -greatest, greatest, 0}, 2, 2);
  }
}

CONFORMANCE(a_row_past_a_trellis_names_a_format_that_holds_it) {
  enum { ROWS = 200, DIM = 3 };
  EACH_TRELLIS_FORMAT(format) {
    float values[ROWS][DIM] = {[150] = {NAN}, [77] = {1, -2048, 0}};
    embq_table *table;
    FAILS(encode(&table, format, (float *)values, ROWS, DIM), EMBQ_ERROR_VALUE, "'users'",
          "row 77 runs from -2048 to 1", embq_format_name(format), "under 2048",
          format == EMBQ_FORMAT_TQ4 ? "int4 would hold it" : "int2 would hold it");
    values[20][2] = -1e9F;
    FAILS(encode(&table, format, (float *)values, ROWS, DIM), EMBQ_ERROR_VALUE, "row 20 ",
          "int8 would hold it");
  }
}

GPU_CASE(a_trellis_row_takes_only_its_own_bytes) {
  EACH_TRELLIS_FORMAT(format) for (int64_t dim = 1; dim <= 300; dim++) {
    const embq_table_options options = options_for(format);
    size_t few;
    size_t more;
    OK(embq_table_memory_size(1, dim, &options, &few, NULL));
    OK(embq_table_memory_size(1001, dim, &options, &more, NULL));
    cr_assert((int64_t)(more - few) == 1000 * oracle_row_bytes(format, dim));
  }
}

#define NO_COLUMNS(status) REFUSED(status, "tq2 cannot be cut by column", "scale", "by row")

CONFORMANCE(a_trellis_table_is_never_cut_by_column) {
  enter_scratch_folder();
  embq_random random = {3};
  const test_table table = owned_rows(random_table(&random, EMBQ_FORMAT_TQ2, 4, 64));
  const embq_sharding *columns = SHARDS(EMBQ_SHARD_COLUMN, target, target);
  embq_table *made;
  NO_COLUMNS(embq_table_shard(&made, table.handle, columns));
  NO_COLUMNS(embq_table_view(&made, table.handle, REGION(0, 4, 32, 32)));
  embq_table *other = owned_rows(random_table(&random, EMBQ_FORMAT_TQ2, 4, 64)).handle;
  NO_COLUMNS(
      embq_table_join(&made, (const embq_shard[]){{table.handle, 0, 0}, {other, 0, 64}}, 2, "w"));
  NO_COLUMNS(save_tables("model", TABLES({"w", table.handle}), SAVING(.sharding = columns)));
  cr_assert(!exists("model"));

  OK(save_tables("model", TABLES({"w", table.handle}), NULL));
  const embq_checkpoint *checkpoint = opened("model");
  NO_COLUMNS(embq_checkpoint_reshard("model", checkpoint, SAVING(.sharding = columns)));
  NO_COLUMNS(embq_table_load(&made, checkpoint, "w", LOADING(.sharding = columns)));
  NO_COLUMNS(embq_table_load(&made, checkpoint, "w", LOADING(.region = REGION(0, 4, 0, 32))));
  expect_rows(loaded("model", "w", NULL), &table);

  embq_table *floats =
      sharded(owned_rows(random_table(&random, EMBQ_FORMAT_FP32, 4, 64)).handle, columns);
  embq_model *model = model_of(TABLES({"w", floats}));
  NO_COLUMNS(embq_model_quantize(model, NULL, QUANTIZING(.format = EMBQ_FORMAT_TQ2)));
  cr_assert(embq_model_table(model, "w") == floats);

  const embq_plan_table wanted = {
      sizeof wanted, "w", 4, 64, EMBQ_FORMAT_TQ2, .placement = EMBQ_PLACE_COLUMN};
  embq_plan *plan;
  NO_COLUMNS(embq_plan_create(&plan, &wanted, 1, PLANNING(.ranks = 2)));
}

CONFORMANCE(a_trellis_takes_no_observer_and_no_other_layout) {
  embq_observer *observer;
  REFUSED(embq_observer_create(&observer, 0, 3, target, SETTINGS(.format = EMBQ_FORMAT_TQ4)),
          "tq4 takes no observer", "search", "int4");
  OK(embq_observer_create(&observer, 0, 3, target, SETTINGS(.format = EMBQ_FORMAT_INT4)));
  const embq_view values = embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 3, 4, embq_cpu());
  embq_table *table;
  REFUSED(embq_table_quantize(&table, &values,
                              PLACING(EMBQ_FORMAT_TQ4, .device = target, .observer = observer),
                              NULL),
          "tq4 takes no observer");
  embq_observer_free(observer);

  const embq_view rows = embq_matrix(temporary(48), EMBQ_DTYPE_U8, 3, 16, embq_cpu());
  for (embq_layout layout = EMBQ_LAYOUT_TBE; layout <= EMBQ_LAYOUT_BITSTREAM; layout++) {
    const embq_prepack_source source = {sizeof source, layout, .dim = 16, .data = rows};
    REFUSED(embq_table_prepack(&table, &source, PLACING(EMBQ_FORMAT_TQ4, .device = target), NULL),
            "tq4 has only the packed layout", "PyTorch and FBGEMM");
  }
}

/* Making tables from each kind of source, and reading them back. */
#include "tests/support/scenario.h"

#include <math.h>

static embq_view on_cpu(const void *data, embq_dtype dtype, int64_t rows, int64_t columns) {
  return embq_matrix(data, dtype, rows, columns, embq_cpu());
}

static embq_prepack_source codes_source(const void *codes, const float *scale,
                                        const float *zero_point, int64_t rows, int64_t dim) {
  return (embq_prepack_source){sizeof(embq_prepack_source),
                               EMBQ_LAYOUT_CODES,
                               dim,
                               on_cpu(codes, EMBQ_DTYPE_U8, rows, dim),
                               on_cpu(scale, EMBQ_DTYPE_F32, rows, 1),
                               on_cpu(zero_point, EMBQ_DTYPE_F32, rows, 1)};
}

static embq_prepack_source rows_source(embq_layout layout, const void *data, int64_t rows,
                                       int64_t columns, int64_t dim) {
  return (embq_prepack_source){sizeof(embq_prepack_source), layout, dim,
                               .data = on_cpu(data, EMBQ_DTYPE_U8, rows, columns)};
}

/* Gives the table's portable rows, unless `packed` is NULL. */
static embq_status try_prepack(embq_prepack_source source, embq_format format, uint8_t **packed) {
  const embq_table_options options = options_for(format);
  embq_table *table;
  const embq_status status = embq_table_prepack(&table, &source, &options, NULL);
  cr_assert((status == EMBQ_OK) == (table != NULL));
  if (table && packed)
    *packed = exported_rows(table);
  embq_table_free(table);
  return status;
}

/* Prepacks from the CPU, and again from guarded memory on the target. */
static void expect_prepack(embq_prepack_source source, embq_format format, const uint8_t *expected,
                           int64_t rows, placement place) {
  const int64_t bytes = rows * oracle_row_bytes(format, source.dim);
  uint8_t *packed = NULL;
  OK(try_prepack(source, format, &packed));
  SAME_BYTES(packed, expected, bytes);
  embq_view *views[] = {&source.data, &source.scale, &source.zero_point};
  const int count = source.scale.dtype ? 3 : 1;
  guarded placed[3];
  place.gap *= source.layout != EMBQ_LAYOUT_BITSTREAM;
  for (int index = 0; index < count; index++) {
    embq_view *view = views[index];
    placed[index] = guard_input(view->data, view->dtype, view->rows, view->columns, place);
    *view = placed[index].view;
  }
  OK(try_prepack(source, format, &packed));
  SAME_BYTES(packed, expected, bytes);
  for (int index = 0; index < count; index++)
    guard_release(&placed[index]);
}

static uint8_t *to_tbe(const test_table *table, int64_t columns, int padding) {
  const int64_t row_bytes = oracle_row_bytes(table->format, table->dim);
  const int64_t code_bytes = oracle_code_bytes(table->format, table->dim);
  uint8_t *tbe = memset(temporary(table->rows * columns), padding, (size_t)(table->rows * columns));
  for (int64_t row = 0; row < table->rows; row++)
    for (int64_t byte = 0; byte < row_bytes; byte++)
      tbe[row * columns + byte] = table->packed[row * row_bytes + (byte + code_bytes) % row_bytes];
  return tbe;
}

CONFORMANCE(tables_round_trip_on_random_shapes) {
  for (int seed = 0; seed < 30 * format_count(); seed++) {
    trying("seed %d", seed);
    embq_random random = {(uint64_t)seed};
    const embq_format format = (embq_format)(seed % format_count());
    const int64_t rows = random_between(&random, 1, oracle_is_trellis(format) ? 4 : 20);
    const int64_t dim = seed < format_count() ? EMBQ_MAX_DIM / 16 + 1 : random_dim(&random);
    const int64_t row_bytes = oracle_row_bytes(format, dim);
    const placement place = random_placement(&random);
    const float *values = random_values_for(&random, format, rows, dim);
    test_table table = {format, rows, dim, oracle_quantize(format, values, rows, dim), NULL};

    guarded placed = guard_input(values, EMBQ_DTYPE_F32, rows, dim, place);
    const embq_view source = seed % 2 ? placed.view : on_cpu(values, EMBQ_DTYPE_F32, rows, dim);
    const embq_table_options options = options_for(format);
    OK(embq_table_quantize(&table.handle, &source, &options, NULL));
    guard_release(&placed);
    SAME_BYTES(exported_rows(table.handle), table.packed, rows * row_bytes);
    expect_prepack(rows_source(EMBQ_LAYOUT_PACKED, table.packed, rows, row_bytes, dim), format,
                   table.packed, rows, place);

    const int64_t first = embq_random_below(&random, rows);
    const embq_dtype dtype = (embq_dtype)(EMBQ_DTYPE_F32 + seed / format_count() % 3);
    guarded decoded = guard_output(dtype, rows - first, dim, place);
    OK(embq_table_dequantize(table.handle, first, &decoded.view, NULL));
    SAME_BYTES(guard_release(&decoded),
               oracle_narrow(oracle_decode(format, table.packed, rows, dim) + first * dim,
                             (rows - first) * dim, dtype),
               (rows - first) * dim * embq_dtype_bytes(dtype));

    const bool has_f32_scale = row_bytes - oracle_code_bytes(format, dim) == 8;
    for (int alignment = 1; alignment <= 16 && !has_f32_scale && !oracle_is_trellis(format);
         alignment *= 16) {
      const int64_t columns = embq_round_up(row_bytes, alignment);
      guarded tbe = guard_output(EMBQ_DTYPE_U8, rows - first, columns, place);
      OK(embq_table_export(table.handle, first, EMBQ_LAYOUT_TBE, &tbe.view, NULL));
      SAME_BYTES(guard_release(&tbe), to_tbe(&table, columns, 0) + first * columns,
                 (rows - first) * columns);
      expect_prepack(
          rows_source(EMBQ_LAYOUT_TBE, to_tbe(&table, columns, 0xee), rows, columns, dim), format,
          table.packed, rows, place);
    }
    embq_table_free(table.handle);
    forget_temporaries();
  }
}

CONFORMANCE(codes_are_kept_and_their_zero_point_becomes_a_bias) {
  for (int seed = 0; seed < 120; seed++) {
    trying("seed %d", seed);
    embq_random random = {(uint64_t)seed};
    const embq_format format = (embq_format)(seed % 4);
    const int bits = oracle_bits(format);
    const int64_t rows = random_between(&random, 1, 20);
    const int64_t dim = random_dim(&random);
    const int64_t row_bytes = oracle_row_bytes(format, dim);
    uint8_t *codes = temporary(rows * dim);
    uint8_t *stream = temporary(rows * dim);
    for (int64_t at = 0; at < rows * dim; at++) {
      codes[at] = (uint8_t)embq_random_below(&random, 1 << bits);
      stream[at * bits / 8] |= (uint8_t)(codes[at] << (at * bits % 8));
    }
    const float *scale = random_weights(&random, rows);
    const float *zero_point = random_weights(&random, rows);
    uint8_t *expected = temporary(rows * row_bytes);
    for (int64_t row = 0; row < rows; row++)
      oracle_pack(format, codes + row * dim, dim, scale[row], -(zero_point[row] * scale[row]),
                  expected + row * row_bytes);
    embq_prepack_source source = codes_source(codes, scale, zero_point, rows, dim);
    expect_prepack(source, format, expected, rows, random_placement(&random));
    source.layout = EMBQ_LAYOUT_BITSTREAM;
    source.data = on_cpu(stream, EMBQ_DTYPE_U8, (rows * dim * bits + 7) / 8, 1);
    expect_prepack(source, format, expected, rows, random_placement(&random));
    forget_temporaries();
  }
}

CONFORMANCE(prepack_names_what_is_wrong_with_codes) {
  const uint8_t codes[8] = {0, 1, 2, 3, 3, 2, 16, 0};
  const float ones[2] = {1, 1};
  const embq_prepack_source good = codes_source(codes, ones, ones, 2, 4);
  OK(try_prepack(good, EMBQ_FORMAT_INT8, NULL));
  FAILS(try_prepack(good, EMBQ_FORMAT_INT4, NULL), EMBQ_ERROR_VALUE, "'users'", "row 1 ", "code 16",
        "column 2");
  FAILS(try_prepack(good, EMBQ_FORMAT_INT2, NULL), EMBQ_ERROR_VALUE, "row 1 ", "end at 3");
  REFUSED(try_prepack(good, EMBQ_FORMAT_FP16, NULL), "integer format");

  embq_prepack_source bad = good;
  bad.data = on_cpu(SAMPLE, EMBQ_DTYPE_I32, 2, 4);
  REFUSED(try_prepack(bad, EMBQ_FORMAT_INT8, NULL), "I32", "U8");
  bad.data.dtype = EMBQ_DTYPE_F32;
  REFUSED(try_prepack(bad, EMBQ_FORMAT_INT8, NULL), "F32", "U8");
  bad = good;
  bad.scale.rows = 1;
  REFUSED(try_prepack(bad, EMBQ_FORMAT_INT8, NULL), "scale has shape [1, 1]");
  bad = good;
  bad.zero_point.dtype = EMBQ_DTYPE_I32;
  REFUSED(try_prepack(bad, EMBQ_FORMAT_INT8, NULL), "zero_point", "I32");
  bad = good;
  bad.dim = 3;
  REFUSED(try_prepack(bad, EMBQ_FORMAT_INT8, NULL), "data has shape [2, 4]");

  FAILS(
      try_prepack(codes_source(codes, (const float[]){1, NAN}, ones, 2, 4), EMBQ_FORMAT_INT8, NULL),
      EMBQ_ERROR_VALUE, "row 1 ", "finite");
  FAILS(try_prepack(codes_source(codes, ones, (const float[]){INFINITY}, 1, 4), EMBQ_FORMAT_INT8,
                    NULL),
        EMBQ_ERROR_VALUE, "row 0 ", "finite");
  FAILS(try_prepack(codes_source(codes, ones, (const float[]){1e5F}, 1, 4), EMBQ_FORMAT_INT4, NULL),
        EMBQ_ERROR_VALUE, "row 0 ", "int8 would hold it");
}

CONFORMANCE(prepack_names_what_is_wrong_with_rows) {
  const embq_layout packed = EMBQ_LAYOUT_PACKED;
  const char *int4 = "\x50\xfa\x66\x32\x00\x49"
                     "\x50\xfa\x00\x7c\x00\x49";
  OK(try_prepack(rows_source(packed, int4, 1, 6, 4), EMBQ_FORMAT_INT4, NULL));
  FAILS(try_prepack(rows_source(packed, int4, 2, 6, 4), EMBQ_FORMAT_INT4, NULL), EMBQ_ERROR_VALUE,
        "row 1 ", "scale inf");
  FAILS(try_prepack(rows_source(packed, int4, 1, 6, 3), EMBQ_FORMAT_INT4, NULL), EMBQ_ERROR_VALUE,
        "row 0 ", "check the dim");
  REFUSED(try_prepack(rows_source(packed, int4, 1, 6, 5), EMBQ_FORMAT_INT4, NULL), "6 bytes",
          "takes 7");
  REFUSED(try_prepack(rows_source(EMBQ_LAYOUT_TBE, int4, 1, 12, 4), EMBQ_FORMAT_INT8, NULL),
          "int8h");
  FAILS(try_prepack(rows_source(packed, (const float[]){1, 2, 3, NAN}, 2, 8, 2), EMBQ_FORMAT_FP32,
                    NULL),
        EMBQ_ERROR_VALUE, "row 1 ", "NaN");
}

CONFORMANCE(prepack_names_the_first_bad_row_among_many) {
  enum { ROWS = 30000, DIM = 4 };
  float(*values)[DIM] = temporary(sizeof(float[ROWS][DIM]));
  const embq_layout packed = EMBQ_LAYOUT_PACKED;
  values[5][1] = 3e38F; /* valid, though a quick screen would doubt it */
  OK(try_prepack(rows_source(packed, values, ROWS, sizeof *values, DIM), EMBQ_FORMAT_FP32, NULL));
  values[ROWS - 1][3] = values[20001][0] = INFINITY;
  FAILS(try_prepack(rows_source(packed, values, ROWS, sizeof *values, DIM), EMBQ_FORMAT_FP32, NULL),
        EMBQ_ERROR_VALUE, "row 20001 ");
}

CONFORMANCE(the_spare_bits_of_a_tbe_row_are_dropped) {
  uint8_t *packed = NULL;
  OK(try_prepack(rows_source(EMBQ_LAYOUT_TBE, "\x66\x32\x00\x49\x50\xfa", 1, 6, 3),
                 EMBQ_FORMAT_INT4, &packed));
  SAME_BYTES(packed, "\x50\x0a\x66\x32\x00\x49", 6);
}

CONFORMANCE(export_refuses_what_it_cannot_write) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const embq_view rows = on_cpu(temporary(24), EMBQ_DTYPE_U8, 2, 12);
  REFUSED(embq_table_export(table.handle, 0, EMBQ_LAYOUT_TBE, &rows, NULL), "int8h");
  REFUSED(embq_table_export(table.handle, 0, EMBQ_LAYOUT_CODES, &rows, NULL), "layout");
  REFUSED(embq_table_export(table.handle, 2, EMBQ_LAYOUT_PACKED, &rows, NULL), "2 rows from row 2");
  REFUSED(embq_table_export(table.handle, -1, EMBQ_LAYOUT_PACKED, &rows, NULL), "from row -1");
  embq_table_free(table.handle);
}

CONFORMANCE(a_table_lives_in_lent_memory_and_opens_over_a_copy_of_it) {
  EACH_FORMAT(format) {
    embq_table_options options = options_for(format);
    size_t alignment;
    OK(embq_table_memory_size(3, 4, &options, &options.memory_bytes, &alignment));
    guarded first = guard_output(EMBQ_DTYPE_U8, 1, (int64_t)options.memory_bytes, (placement){0});
    options.memory = first.view.data;
    cr_assert((uintptr_t)options.memory % alignment == 0);
    const embq_view values = on_cpu(SAMPLE, EMBQ_DTYPE_F32, 3, 4);
    test_table table = {format, 3, 4, oracle_quantize(format, SAMPLE, 3, 4), NULL};
    OK(embq_table_quantize(&table.handle, &values, &options, NULL));
    embq_table_free(table.handle);

    guarded second = guard_input(guard_release(&first), EMBQ_DTYPE_U8, 1,
                                 (int64_t)options.memory_bytes, (placement){.tight = true});
    options.memory = second.view.data;
    OK(embq_table_open(&table.handle, 3, 4, &options));
    run_bags((test_feature){.table = &table}, NUMBERS(2, 7, 0), NUMBERS(0, 3), NULL);
    embq_table_free(table.handle);
    options.memory_bytes--;
    REFUSED(embq_table_open(&table.handle, 3, 4, &options), "the memory has", "needs");
    guard_release(&second);
  }
}

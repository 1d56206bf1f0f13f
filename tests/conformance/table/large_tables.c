/* Rows past byte 2^31 and 2^32. Only the marked rows are touched, so little memory is used. */
#include "tests/support/scenario.h"

#include <stdlib.h>

enum { DIM = 32, MARKS = 6 };

static int64_t memory_for(embq_format format, int64_t rows) {
  const embq_table_options options = options_for(format);
  size_t bytes;
  OK(embq_table_memory_size(rows, DIM, &options, &bytes, NULL));
  return (int64_t)bytes;
}

static void copy_bytes(const char *from, char *to, int64_t bytes) {
  const embq_view source = embq_vector(from, EMBQ_DTYPE_U8, bytes, target);
  const embq_view place = embq_vector(to, EMBQ_DTYPE_U8, bytes, target);
  OK(embq_copy(&source, &place, NULL));
}

/* A row's private bytes do not depend on its number, so a small table's can be moved anywhere. */
static embq_table *spread_rows(embq_format format, const float *values, const int64_t *marks,
                               void **memory) {
  const int64_t stride = memory_for(format, 1) - memory_for(format, 0);
  const int64_t start = target.kind == EMBQ_DEVICE_CPU ? 0 : memory_for(format, 0);
  embq_table_options options = options_for(format);
  options.memory_bytes = (size_t)memory_for(format, MARKS);
  OK(embq_memory_alloc(&options.memory, target, options.memory_bytes));
  char *small = options.memory;
  const embq_view source = embq_matrix(values, EMBQ_DTYPE_F32, MARKS, DIM, embq_cpu());
  embq_table *table;
  OK(embq_table_quantize(&table, &source, &options, NULL));
  embq_table_free(table);

  const int64_t rows = marks[MARKS - 1] + 1;
  options.memory_bytes = (size_t)memory_for(format, rows);
  OK(embq_memory_alloc(memory, target, options.memory_bytes));
  options.memory = *memory;
  copy_bytes(small, *memory, start);
  for (int mark = 0; mark < MARKS; mark++)
    copy_bytes(small + start + mark * stride, (char *)*memory + start + marks[mark] * stride,
               stride);
  embq_memory_free(small, target);
  OK(embq_table_open(&table, rows, DIM, &options));
  return table;
}

static void expect_marked_rows(const test_table *marked, embq_table *table, const int64_t *marks) {
  const int64_t row_bytes = oracle_row_bytes(marked->format, DIM);
  for (int mark = 0; mark < MARKS; mark++) {
    const embq_view row =
        embq_matrix(temporary(row_bytes), EMBQ_DTYPE_U8, 1, row_bytes, embq_cpu());
    OK(embq_table_export(table, marks[mark], EMBQ_LAYOUT_PACKED, &row, NULL));
    SAME_BYTES(row.data, marked->packed + mark * row_bytes, row_bytes);
  }
  enum { IDS = 600 }; /* a bag for each mark, and then a long one */
  int64_t near_ids[IDS];
  int64_t far_ids[IDS];
  for (int at = 0; at < IDS; at++) {
    near_ids[at] = at % MARKS;
    far_ids[at] = marks[at % MARKS];
  }
  test_table large = *marked;
  large.handle = table;
  for (int kind = 0; kind < 4; kind++) {
    const test_feature feature = {&large,
                                  .pooling = kind < 2 ? EMBQ_POOLING_SUM : EMBQ_POOLING_NONE};
    scenario plan = {&feature,
                     1,
                     {far_ids, IDS},
                     NUMBERS(0, 1, 2, 3, 4, 5, 6, IDS),
                     .wide_ids = kind % 2 || marks[MARKS - 1] > INT32_MAX};
    staged_lookup staged = stage(&plan);
    OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
    OK(embq_lookup_check(staged.lookup, NULL, NULL));
    plan.ids.at = near_ids;
    expect_values(&plan, unstage(&staged));
  }
}

CONFORMANCE(rows_past_4_gib_are_looked_up_and_exported) {
  EACH_FORMAT(format) {
    trying("%s", embq_format_name(format));
    const int64_t stride = memory_for(format, 1) - memory_for(format, 0);
    const int64_t at_2_gib = (INT64_C(1) << 31) / stride;
    const int64_t at_4_gib = (INT64_C(1) << 32) / stride;
    const int64_t marks[MARKS] = {0,        at_2_gib,     at_2_gib + 1,
                                  at_4_gib, at_4_gib + 1, embq_max(at_4_gib + 2, 1 << 26)};
    const float *values = random_values_for(&(embq_random){format}, format, MARKS, DIM);
    const test_table marked = {format, MARKS, DIM, oracle_quantize(format, values, MARKS, DIM),
                               NULL};
    void *memory;
    embq_table *table = spread_rows(format, values, marks, &memory);
    expect_marked_rows(&marked, table, marks);
    embq_table_free(table);
    embq_memory_free(memory, target);
  }
}

Test(cuda, rows_past_row_2_to_the_32_are_looked_up) {
  setenv("CUDASIM_MEMORY", text_of("%lld", 80LL << 30), 1);
  use_gpu();
  if (!target_is_simulated())
    cr_skip_test("the table takes 64 GiB");
  const int64_t marks[MARKS] = {
      0, INT32_MAX, INT32_MAX + INT64_C(1), UINT32_MAX - 1, UINT32_MAX, UINT32_MAX + INT64_C(2)};
  const embq_format format = EMBQ_FORMAT_INT2;
  const float *values = random_values(&(embq_random){1}, MARKS, DIM);
  void *memory;
  const test_table marked = {format, MARKS, DIM, oracle_quantize(format, values, MARKS, DIM),
                             spread_rows(format, values, marks, &memory)};
  expect_marked_rows(&marked, marked.handle, marks);

  /* A negative int32 id is no row, though the table has one with its bits. */
  const test_feature feature = {&marked, .pooling = EMBQ_POOLING_MEAN};
  scenario plan = {&feature, 1, NUMBERS(INT32_MIN, INT32_MAX, -2, 0), NUMBERS(0, 4),
                   .tolerate_bad_ids = true};
  staged_lookup staged = stage(&plan);
  embq_faults faults = {.struct_size = sizeof faults};
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  OK(embq_lookup_check(staged.lookup, &faults, NULL));
  cr_assert(faults.bad_ids == 2);
  plan.ids = NUMBERS(-1, 1, -1, 0);
  expect_values(&plan, unstage(&staged));
  embq_table_free(marked.handle);
  embq_memory_free(memory, target);
}

static embq_view far_apart(embq_dtype dtype, int64_t columns) {
  embq_view view = {NULL, 3, columns, (INT64_C(1) << 31) + 64, dtype, target};
  OK(embq_memory_alloc(&view.data, target,
                       (size_t)(2 * view.row_stride_bytes + columns * embq_dtype_bytes(dtype))));
  return view;
}

static void *fetch(const embq_view *view) {
  const embq_view copy = embq_matrix(temporary(view->rows * view->columns * 4), view->dtype,
                                     view->rows, view->columns, embq_cpu());
  OK(embq_copy(view, &copy, NULL));
  return copy.data;
}

CONFORMANCE(rows_2_gib_apart_are_converted_and_written) {
  const uint8_t *expected = oracle_quantize(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const embq_view given = embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 3, 4, embq_cpu());
  const embq_view values = far_apart(EMBQ_DTYPE_F32, 4);
  const embq_view rows = far_apart(EMBQ_DTYPE_U8, 12);
  OK(embq_copy(&given, &values, NULL));
  OK(embq_quantize(&values, &rows, NULL, NULL));
  SAME_BYTES(fetch(&rows), expected, 36);
  OK(embq_dequantize(&rows, EMBQ_FORMAT_INT8, &values, NULL));
  SAME_BYTES(fetch(&values), oracle_decode(EMBQ_FORMAT_INT8, expected, 3, 4), 48);

  test_table table = {EMBQ_FORMAT_INT8, 3, 4, expected, NULL};
  const embq_prepack_source source = {sizeof source, .dim = 4, .data = rows};
  OK(embq_table_prepack(&table.handle, &source, NULL, NULL));
  for (int kind = 0; kind < 2; kind++) {
    const test_feature feature = {&table, .pooling = kind ? EMBQ_POOLING_NONE : EMBQ_POOLING_SUM};
    const scenario plan = {&feature, 1, NUMBERS(2, kind, 1 - kind), .offsets = NUMBERS(0, 1, 2, 3)};
    staged_lookup staged = stage(&plan);
    staged.batch.output = values;
    OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
    expect_values(&plan, fetch(&values));
    unstage(&staged);
  }
  embq_table_free(table.handle);
  embq_memory_free(values.data, target);
  embq_memory_free(rows.data, target);
}

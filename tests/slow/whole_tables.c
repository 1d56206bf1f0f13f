/* Tables that are really filled: over several staging pieces, and past 4 GiB. */
#include "tests/support/scenario.h"

#include <math.h>
#include <sys/mman.h>

enum { DIM = 32, MARKS = 4 };

/* Unmarked rows are zeros, which take no memory in the source. */
static void quantize_marked(embq_format format, const int64_t marks[MARKS]) {
  const int64_t rows = marks[MARKS - 1] + 1;
  const size_t bytes = (size_t)rows * DIM * sizeof(float);
  float *values =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  cr_assert(values != MAP_FAILED);
  (void)madvise(values, bytes, MADV_HUGEPAGE);
  const float *marked = random_values(&(embq_random){1}, MARKS, DIM);
  for (int64_t mark = 0; mark < MARKS; mark++)
    memcpy(values + marks[mark] * DIM, marked + mark * DIM, DIM * sizeof(float));
  const embq_view source = embq_matrix(values, EMBQ_DTYPE_F32, rows, DIM, embq_cpu());
  const embq_table_options options = options_for(format);
  test_table table = {format, MARKS, DIM, oracle_quantize(format, marked, MARKS, DIM), NULL};
  OK(embq_table_quantize(&table.handle, &source, &options, NULL));

  const test_feature feature = {.table = &table};
  scenario plan = {&feature, 1, {marks, MARKS}, .offsets = NUMBERS(0, 1, 2, 3, 4)};
  staged_lookup staged = stage(&plan);
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  OK(embq_lookup_check(staged.lookup, NULL, NULL));
  plan.ids = NUMBERS(0, 1, 2, 3);
  expect_values(&plan, unstage(&staged));
  embq_table_free(table.handle);

  values[(rows - 1) * DIM] = NAN;
  FAILS(embq_table_quantize(&table.handle, &source, &options, NULL), EMBQ_ERROR_VALUE,
        text_of("row %lld ", (long long)rows - 1));
  cr_assert(munmap(values, bytes) == 0);
}

/* The simulator would take hours over the whole table, so it gets two staging pieces. */
CONFORMANCE(a_huge_table_is_quantized_to_its_last_row) {
  if (target_is_simulated())
    quantize_marked(EMBQ_FORMAT_INT8, (const int64_t[]){0, 233023, 233024, 240000});
  else
    quantize_marked(EMBQ_FORMAT_INT8,
                    (const int64_t[]){(INT64_C(1) << 31) / 40, 1 << 26, (INT64_C(1) << 32) / 40,
                                      (INT64_C(1) << 32) / 40 + 9});
}

CONFORMANCE(a_table_of_several_pieces_is_prepacked_and_read_back) {
  enum { ROWS = 140, WIDE = EMBQ_MAX_DIM - 1 };
  const test_table table = random_table(&(embq_random){2}, EMBQ_FORMAT_INT2, ROWS, WIDE);
  SAME_BYTES(exported_rows(table.handle), table.packed,
             ROWS * oracle_row_bytes(table.format, WIDE));
  const int64_t bytes = (int64_t)ROWS * WIDE * 4;
  const embq_view values = embq_matrix(temporary(bytes), EMBQ_DTYPE_F32, ROWS, WIDE, embq_cpu());
  OK(embq_table_dequantize(table.handle, 0, &values, NULL));
  SAME_BYTES(values.data, oracle_decode(table.format, table.packed, ROWS, WIDE), bytes);
  embq_table_free(table.handle);
}

/* Copies between the CPU and a device. */
#include "tests/support/tables.h"

CONFORMANCE(strided_rows_are_copied_in_every_direction) {
  enum { ROWS = 5, COLUMNS = 7, STRIDE = 9 };
  uint8_t given[ROWS * STRIDE];
  uint8_t returned[ROWS * STRIDE] = {0};
  for (int at = 0; at < ROWS * STRIDE; at++)
    given[at] = (uint8_t)(at % STRIDE < COLUMNS ? at + 1 : 0);
  const embq_view source = {given, ROWS, COLUMNS, STRIDE, EMBQ_DTYPE_U8, embq_cpu()};
  const embq_view back = {returned, ROWS, COLUMNS, STRIDE, EMBQ_DTYPE_U8, embq_cpu()};
  guarded first = guard_output(EMBQ_DTYPE_U8, ROWS, COLUMNS, (placement){.shift = 1, .gap = 4});
  guarded second = guard_output(EMBQ_DTYPE_U8, ROWS, COLUMNS, (placement){.shift = 3, .gap = 6});
  OK(embq_copy(&source, &first.view, NULL));
  OK(embq_copy(&first.view, &second.view, NULL));
  OK(embq_copy(&second.view, &back, NULL));
  SAME_BYTES(returned, given, sizeof given);
  guard_release(&first);
  guard_release(&second);
}

CONFORMANCE(strided_rows_on_the_cpu_make_a_table) {
  const embq_view left = {(void *)SAMPLE, 3, 2, 16, EMBQ_DTYPE_F32, embq_cpu()};
  const embq_table_options options = options_for(EMBQ_FORMAT_FP32);
  embq_table *table;
  OK(embq_table_quantize(&table, &left, &options, NULL));
  const float expected[] = {0, 1, 10, 11, 20, 21};
  SAME_BYTES(exported_rows(table), expected, sizeof expected);
  embq_table_free(table);
}

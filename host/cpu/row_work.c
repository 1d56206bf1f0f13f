#include "host/cpu/row_work.h"

#include "host/base/error.h"
#include "host/base/float_mode.h"
#include "host/cpu/operations.h"
#include "host/threads/thread_pool.h"

#include <stdatomic.h>

typedef struct row_work {
  embq_row_step *step;
  const void *context;
  const embq_cpu_kernels *kernels;
  _Atomic int64_t bad_row;
} row_work;

static void run_range(void *context, int64_t begin, int64_t end) {
  row_work *work = context;
  const embq_float_mode mode = embq_float_mode_enter();
  const int64_t bad_row = work->step(work->kernels, work->context, begin, end);
  embq_float_mode_leave(mode);
  int64_t known = work->bad_row;
  while (bad_row < known && !atomic_compare_exchange_weak(&work->bad_row, &known, bad_row)) {
  }
}

embq_status embq_cpu_for_rows(embq_row_step *step, const void *context, int64_t rows, int64_t dim,
                              int64_t *bad_row) {
  row_work work = {step, context, .bad_row = EMBQ_NO_BAD_ROW};
  EMBQ_TRY(embq_cpu_select_kernels(&work.kernels));
  EMBQ_TRY(embq_parallel_for(rows, EMBQ_CPU_GRAIN_ELEMENTS / dim, run_range, &work));
  if (bad_row)
    *bad_row = work.bad_row;
  return EMBQ_OK;
}

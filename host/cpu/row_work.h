/* Spreading work on rows over threads. */
#ifndef EMBQ_CPU_ROW_WORK_H
#define EMBQ_CPU_ROW_WORK_H

#include "host/cpu/kernels.h"

/* Gives the first bad row in [begin, end), or EMBQ_NO_BAD_ROW. */
typedef int64_t embq_row_step(const embq_cpu_kernels *kernels, const void *context, int64_t begin,
                              int64_t end);

/* Steps run in the default floating-point mode. `bad_row` may be NULL. */
embq_status embq_cpu_for_rows(embq_row_step *step, const void *context, int64_t rows, int64_t dim,
                              int64_t *bad_row);

#endif

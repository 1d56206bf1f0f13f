/* The shape of MLPerf's DLRM-DCNv2. */
#ifndef EMBQ_CLI_MLPERF_H
#define EMBQ_CLI_MLPERF_H

#include <stdint.h>

enum { MLPERF_TABLES = 26, MLPERF_DIM = 128 };

static const int64_t mlperf_rows[MLPERF_TABLES] = {
    40000000, 39060,    17295,    7424,     20265,  3,     7122, 1543, 63,
    40000000, 3067956,  405282,   10,       2209,   11938, 155,  4,    976,
    14,       40000000, 40000000, 40000000, 590152, 12973, 108,  36};
static const int mlperf_ids_per_bag[MLPERF_TABLES] = {3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                                                      6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};

#endif

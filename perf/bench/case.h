/* A case: one operation on one shape. Its name says all that sets it apart. */
#ifndef EMBQ_PERF_CASE_H
#define EMBQ_PERF_CASE_H

#include "embq/embq.h"
#include "host/base/error.h"

typedef enum perf_operation {
  PERF_LOOKUP,
  PERF_QUANTIZE,
  PERF_PREPACK,
  PERF_LOAD,
  PERF_HOT_LOOKUP,
  PERF_STEP
} perf_operation;

typedef enum perf_tables { PERF_ONE_TABLE, PERF_MLPERF, PERF_USERS_OWN } perf_tables;

/* What a GPU's L2 holds when a timed call starts. */
typedef enum perf_l2 { PERF_L2_UNSAID, PERF_L2_COLD, PERF_L2_WARM } perf_l2;

typedef struct perf_case {
  char name[160];
  perf_operation operation;
  embq_format format;
  int32_t dim;
  int64_t bytes;    /* of the tables, or of the source */
  embq_dtype dtype; /* of a lookup's output, or of the values to quantize */
  perf_l2 l2;

  perf_tables tables;
  int64_t first_feature; /* these two among a user's own */
  int64_t end_feature;
  int64_t samples;
  int32_t ids_per_bag;
  bool is_cached;
  bool is_ragged;
  bool is_weighted;
  bool is_zipf;
  int32_t hot_percent; /* of the table's bytes, which the GPU holds */
  bool is_sharded;
  embq_placement placement;
  int64_t rank_memory_bytes; /* what the planner may fill; 0 for no limit */

  embq_method method;       /* to quantize by */
  embq_layout layout;       /* of the rows to prepack */
  embq_shard_kind saved_by; /* how the checkpoint to load is cut */
} perf_case;

EMBQ_PRINTF(2) void perf_extend_name(perf_case *next, const char *format, ...);

#endif

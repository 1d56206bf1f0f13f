/* The names and numbers in a model's configuration, for the command that writes it and the backend
 * that reads it. docs/serving.md explains them. */
#ifndef EMBQ_TRITON_PARAMETERS_H
#define EMBQ_TRITON_PARAMETERS_H

#include <stdint.h>

#define TRITON_POOLED "pooled"
#define TRITON_VERSION "checkpoint_version"

enum {
  TRITON_IDS,
  TRITON_OFFSETS,
  TRITON_WEIGHTS,
  TRITON_BATCH_SIZES,
  TRITON_INVERSE,
  TRITON_INPUTS
};

static const char *const triton_input_names[TRITON_INPUTS] = {"ids", "offsets", "weights",
                                                              "batch_sizes", "inverse_indices"};

enum {
  TRITON_MAX_SAMPLES,
  TRITON_MAX_IDS,
  TRITON_POLL_MS,
  TRITON_TIMEOUT_SECONDS,
  TRITON_THREADS,
  TRITON_HOT_BYTES,
  TRITON_HOT_REFRESH_MS,
  TRITON_MAP,
  TRITON_PREFETCH,
  TRITON_NUMBERS
};

typedef struct triton_number {
  const char *key;
  int64_t usual;
  int64_t least;
  int64_t most;
} triton_number;

static const triton_number triton_numbers[TRITON_NUMBERS] = {
    [TRITON_MAX_SAMPLES] = {"max_samples", 1024, 1, 1 << 24},
    [TRITON_MAX_IDS] = {"max_ids", 1 << 18, 1, 1 << 30},
    [TRITON_POLL_MS] = {"poll_ms", 500, 1, INT32_MAX},
    [TRITON_TIMEOUT_SECONDS] = {"timeout", 30, 1, INT32_MAX},
    [TRITON_THREADS] = {"threads", 0, 0, 1024},
    [TRITON_HOT_BYTES] = {"hot_bytes", 0, 0, INT64_C(1) << 60},
    [TRITON_HOT_REFRESH_MS] = {"hot_refresh_ms", 1000, 1, INT32_MAX},
    [TRITON_MAP] = {"map", 0, 0, 1},
    [TRITON_PREFETCH] = {"prefetch", 0, 0, 1}};

#endif

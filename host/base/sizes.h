/* Arithmetic on sizes, which are signed 64-bit numbers throughout. */
#ifndef EMBQ_BASE_SIZES_H
#define EMBQ_BASE_SIZES_H

#include <stdbool.h>
#include <stdint.h>

#define EMBQ_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define EMBQ_MIB INT64_C(1048576)

enum { EMBQ_CACHE_LINE_BYTES = 64 };

/* These two return false on overflow. */
static inline bool embq_checked_mul(int64_t a, int64_t b, int64_t *product) {
  return !__builtin_mul_overflow(a, b, product);
}

static inline bool embq_checked_add(int64_t a, int64_t b, int64_t *sum) {
  return !__builtin_add_overflow(a, b, sum);
}

/* For totals of sizes that are only shown, which meta tables can make absurd. */
static inline int64_t embq_capped_add(int64_t a, int64_t b) {
  return embq_checked_add(a, b, &a) ? a : INT64_MAX;
}

static inline int64_t embq_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static inline int64_t embq_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static inline int64_t embq_ceil_div(int64_t size, int64_t unit) {
  return size / unit + (size % unit != 0);
}

static inline int64_t embq_round_up(int64_t size, int64_t unit) {
  return embq_ceil_div(size, unit) * unit;
}

#endif

/* SplitMix64: seeded numbers that are the same on every machine, for made-up data. */
#ifndef EMBQ_BASE_RANDOM_H
#define EMBQ_BASE_RANDOM_H

#include "host/base/splitmix.h"

typedef struct embq_random {
  uint64_t state;
} embq_random;

static inline uint64_t embq_random_bits(embq_random *random) {
  uint64_t bits = random->state += EMBQ_SPLITMIX_STEP;
  return EMBQ_MIX_BITS(bits);
}

/* `limit` is positive. */
static inline int64_t embq_random_below(embq_random *random, int64_t limit) {
  return (int64_t)(embq_random_bits(random) % (uint64_t)limit);
}

/* Close to a standard normal: the sum of four uniform numbers. */
static inline float embq_random_bell(embq_random *random) {
  const uint64_t bits = embq_random_bits(random);
  const uint64_t sum =
      (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
  return ((float)sum - 131070.0F) / 37837.2F;
}

#endif

/* The dot products of one vector with several, for the interaction. */
#ifndef EMBQ_CPU_VECTOR_DOT_H
#define EMBQ_CPU_VECTOR_DOT_H

#include "host/cpu/vector/set.h"

INLINE floats load_unaligned(const float *at) {
  floats vector;
  memcpy(&vector, at, sizeof vector);
  return vector;
}

/* Several sums at once hide each one's latency, and share the loads of `vector`. */
INLINE void dot_some(int count, const float *vector, const float *others, int64_t length,
                     float *products) {
  floats sums[4] = {0};
  for (int64_t at = 0; at < length; at += LANES) {
    const floats own = load_unaligned(vector + at);
    _Pragma("GCC unroll 4") for (int other = 0; other < count; other++) {
      sums[other] = fused(own, load_unaligned(others + other * length + at), sums[other]);
    }
  }
  _Pragma("GCC unroll 4") for (int other = 0; other < count; other++) {
    typedef float quad __attribute__((vector_size(16)));
    quad quads[LANES / 4];
    memcpy(quads, &sums[other], sizeof quads);
    for (int part = 1; part < LANES / 4; part++)
      quads[0] += quads[part];
    products[other] = (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
  }
}

static void dot_rows(const float *vector, const float *others, int64_t count, int64_t length,
                     float *products) {
  int64_t done = 0;
  for (; done + 4 <= count; done += 4)
    dot_some(4, vector, others + done * length, length, products + done);
  for (; done < count; done++)
    dot_some(1, vector, others + done * length, length, products + done);
}

#endif

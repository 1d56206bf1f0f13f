/* SplitMix64's two parts, as macros, so that kernels and vectors can take them too. */
#ifndef EMBQ_BASE_SPLITMIX_H
#define EMBQ_BASE_SPLITMIX_H

#include <stdint.h>

#define EMBQ_SPLITMIX_STEP UINT64_C(0x9e3779b97f4a7c15)

/* The finalizer, in which every bit reaches every other. It overwrites `bits`. */
#define EMBQ_MIX_BITS(bits)                                                                        \
  ((bits) = ((bits) ^ (bits) >> 30) * UINT64_C(0xbf58476d1ce4e5b9),                                \
   (bits) = ((bits) ^ (bits) >> 27) * UINT64_C(0x94d049bb133111eb), (bits) ^ (bits) >> 31)

#endif

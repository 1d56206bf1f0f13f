/* A running hash, by which ranks check that they were given the same things. */
#ifndef EMBQ_BASE_FINGERPRINT_H
#define EMBQ_BASE_FINGERPRINT_H

#include "host/base/random.h"

static inline void embq_mix(uint64_t *fingerprint, int64_t value) {
  embq_random mixer = {*fingerprint ^ (uint64_t)value};
  *fingerprint = embq_random_bits(&mixer);
}

static inline void embq_mix_text(uint64_t *fingerprint, const char *text) {
  do
    embq_mix(fingerprint, *text);
  while (*text++);
}

#endif

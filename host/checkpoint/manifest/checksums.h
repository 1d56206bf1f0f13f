/* Checking stored bytes, with the fastest kernels that this CPU has. */
#ifndef EMBQ_CHECKPOINT_MANIFEST_CHECKSUMS_H
#define EMBQ_CHECKPOINT_MANIFEST_CHECKSUMS_H

#include "host/file/file.h"
#include "host/format/formats.h"

uint64_t embq_hash_bytes(const void *data, int64_t bytes, uint64_t seed);

/* Mixes a whole file into *hash. */
embq_status embq_hash_file(const embq_file *file, uint64_t *hash);

static inline uint64_t embq_hash_block(const void *data, int64_t bytes) {
  return embq_hash_bytes(data, bytes, 0);
}

/* As embq_find_invalid_row, at the speed of the cache. */
int64_t embq_screen_block(const uint8_t *data, const embq_row_shape *shape, int64_t rows);

#endif

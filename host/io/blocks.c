#include "host/io/blocks.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t embq_hash_block(const void *data, int64_t bytes) {
  return XXH3_64bits(data, (size_t)bytes);
}

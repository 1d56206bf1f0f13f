#include "host/checkpoint/manifest/checksums.h"

#include "host/base/error.h"
#include "host/base/sizes.h"
#include "host/cpu/kernels.h"
#include "host/format/portable.h"

/* A bad EMBQ_CPU is reported where the CPU is used as a device. */
static const embq_cpu_kernels *kernels(void) {
  const embq_cpu_kernels *selected;
  return embq_cpu_select_kernels(&selected) == EMBQ_OK ? selected : &embq_reference_kernels;
}

uint64_t embq_hash_bytes(const void *data, int64_t bytes, uint64_t seed) {
  return kernels()->hash(data, bytes, seed);
}

embq_status embq_hash_file(const embq_file *file, uint64_t *hash) {
  uint8_t piece[1 << 15];
  for (int64_t at = 0; at < file->bytes; at += (int64_t)sizeof piece) {
    const int64_t bytes = embq_min(sizeof piece, file->bytes - at);
    EMBQ_TRY(embq_file_read(file, at, piece, bytes));
    *hash = embq_hash_bytes(piece, bytes, *hash);
  }
  return EMBQ_OK;
}

int64_t embq_screen_block(const uint8_t *data, const embq_row_shape *shape, int64_t rows) {
  return kernels()->are_plainly_valid(data, shape, rows) ? -1
                                                         : embq_find_invalid_row(data, shape, rows);
}

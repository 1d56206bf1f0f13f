/* A panel is as many columns as fit in registers, and has a pooling kernel for each format and
 * width. Those take most of the build, so each family of formats has a file of its own. */
#ifndef EMBQ_CPU_VECTOR_PANEL_H
#define EMBQ_CPU_VECTOR_PANEL_H

#include "host/cpu/lookahead.h"
#include "host/cpu/vector/set.h"

/* AVX2 keeps a few of 16 vectors on the stack, which costs less than a second pass over the ids. */
enum { MAX_PANEL_VECTORS = 16, MAX_PANEL_COLUMNS = MAX_PANEL_VECTORS * LANES };

/* The kernels store sums into fp32 themselves. */
typedef enum panel_ending { STORE_SUMS, STREAM_SUMS, FINISH_APART } panel_ending;

/* Some columns of some of a piece's bags. */
typedef struct panel_job {
  const embq_pool_piece *piece;
  const int32_t *borders;
  int32_t count;
  int32_t column; /* from the piece's first */
  int32_t columns;
  panel_ending ending;
  int64_t elements_offset; /* in a row */
  int64_t params_offset;
  const floats *start; /* each bag's vectors before its first row */
  uint8_t *output;
} panel_job;

INLINE int64_t panel_rows_ahead(embq_encoding encoding, int vectors, bool is_far) {
  return embq_rows_ahead_of(element_bytes(encoding, vectors), VECTORS_AHEAD / vectors, is_far);
}

typedef void panel_kernel(const panel_job *panel);

enum { PACKED_FAMILY, BYTE_FAMILY, FLOAT_FAMILY, TRELLIS_FAMILY };
#define PANEL_FAMILY_OF(bits, family)                                                              \
  ((family) == EMBQ_FAMILY_TRELLIS ? TRELLIS_FAMILY                                                \
   : (bits) < 8                    ? PACKED_FAMILY                                                 \
   : (bits) == 8                   ? BYTE_FAMILY                                                   \
                                   : FLOAT_FAMILY)

/* A panel of such rows has a multiple of this many vectors. */
#define VECTOR_STEP_OF(bits, family)                                                               \
  ((family) == EMBQ_FAMILY_TRELLIS ? GROUP_VECTORS : CODE_STEP(bits))

/* By format, by width, and then a sum or a maximum. Other families' formats have NULL, as do
 * widths between a format's steps. */
typedef panel_kernel *const panel_table[EMBQ_FORMAT_COUNT][MAX_PANEL_VECTORS][2];

extern panel_table OF_SET(packed_panels), OF_SET(byte_panels), OF_SET(float_panels),
    OF_SET(trellis_panels);

#endif

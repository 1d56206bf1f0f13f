/* A panel is as many columns as fit in registers, and has a pooling kernel for each format and
 * width. Those take most of the build, so each family of formats has a file of its own. */
#ifndef EMBQ_CPU_VECTOR_PANEL_H
#define EMBQ_CPU_VECTOR_PANEL_H

#include "host/cpu/lookahead.h"
#include "host/cpu/vector/set.h"

/* AVX2 keeps a few of 16 vectors on the stack, which costs less than a second pass over the ids. */
enum { MAX_PANEL_VECTORS = 16 };

typedef struct panel_span {
  int32_t first_column;
  int32_t columns;
  embq_lookahead lookahead;
} panel_span;

typedef bool panel_kernel(const embq_bag_run *run, const panel_span *panel);

enum { PACKED_FAMILY, BYTE_FAMILY, FLOAT_FAMILY, TRELLIS_FAMILY };
#define PANEL_FAMILY_OF(bits, family)                                                              \
  ((family) == EMBQ_FAMILY_TRELLIS ? TRELLIS_FAMILY                                                \
   : (bits) < 8                    ? PACKED_FAMILY                                                 \
   : (bits) == 8                   ? BYTE_FAMILY                                                   \
                                   : FLOAT_FAMILY)

/* A panel of the family has a multiple of this many vectors. */
#define VECTOR_STEP_OF(family) ((family) == EMBQ_FAMILY_TRELLIS ? GROUP_VECTORS : 1)

/* By format, by width, and then a sum or a maximum. Other families' formats have NULL, as do
 * widths between a family's steps. */
typedef panel_kernel *const panel_table[EMBQ_FORMAT_COUNT][MAX_PANEL_VECTORS][2];

extern panel_table OF_SET(packed_panels), OF_SET(byte_panels), OF_SET(float_panels),
    OF_SET(trellis_panels);

#endif

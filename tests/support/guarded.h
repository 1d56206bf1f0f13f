/* Matrices on the target device, with guard bytes around and between their rows. */
#ifndef EMBQ_TESTS_GUARDED_H
#define EMBQ_TESTS_GUARDED_H

#include "tests/support/target.h"

typedef struct placement {
  int64_t shift; /* elements by which the start is off alignment */
  int64_t gap;   /* elements between rows */
  bool tight;    /* no guards at the ends, so that a sanitizer sees even a stray read */
} placement;

typedef struct guarded {
  embq_view view;
  uint8_t *memory;
  uint8_t *before; /* on the host: what the memory held at first */
  int64_t bytes;
  bool is_input;
} guarded;

/* `data` is contiguous. */
guarded guard_input(const void *data, embq_dtype dtype, int64_t rows, int64_t columns,
                    placement place);

/* It starts full of NaNs. */
guarded guard_output(embq_dtype dtype, int64_t rows, int64_t columns, placement place);

/* Checks that the guards, and all of an input, are unchanged. Frees the matrix, and gives its
 * elements as a contiguous temporary. */
void *guard_release(guarded *matrix);

#endif

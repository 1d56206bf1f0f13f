/* What the commands ask of the list of formats. */
#ifndef EMBQ_CLI_FORMATS_H
#define EMBQ_CLI_FORMATS_H

#include "embq/format.h"

enum { CLI_FORMATS = EMBQ_FORMAT_FP32 + 1 };

static inline bool cli_has_codes(embq_format format) {
  return embq_format_dtype(format) == EMBQ_DTYPE_U8;
}

/* The float format that stores `dtype`. If there is none, it has no name. */
static inline embq_format cli_format_of_floats(embq_dtype dtype) {
  embq_format format = 0;
  while (embq_format_name(format) && (cli_has_codes(format) || embq_format_dtype(format) != dtype))
    format++;
  return format;
}

#endif

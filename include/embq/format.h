/* The formats that a table's rows can have. docs/formats.md gives their bytes and arithmetic. */
#ifndef EMBQ_FORMAT_H
#define EMBQ_FORMAT_H

#include "embq/view.h"

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EMBQ_MAX_DIM 65536

/* The limits of a checkpoint or a plan. */
#define EMBQ_MAX_TABLES 100000
#define EMBQ_MAX_NAME_BYTES 4096

typedef enum embq_format {
  EMBQ_FORMAT_INT8 = 0,  /* 8-bit codes, fp32 scale and bias */
  EMBQ_FORMAT_INT8H = 1, /* 8-bit codes, fp16 scale and bias */
  EMBQ_FORMAT_INT4 = 2,  /* 4-bit codes, fp16 scale and bias */
  EMBQ_FORMAT_INT2 = 3,  /* 2-bit codes, fp16 scale and bias */
  EMBQ_FORMAT_FP16 = 4,
  EMBQ_FORMAT_BF16 = 5,
  EMBQ_FORMAT_FP32 = 6,
  EMBQ_FORMAT_TQ4 = 7, /* a trellis of 4 bits a value, with the scale inside */
  EMBQ_FORMAT_TQ2 = 8  /* the same at 2 bits */
} embq_format;

/* How a row's scale and bias are chosen. It makes no difference to the float formats, or to the
 * trellis ones. */
typedef enum embq_method {
  EMBQ_METHOD_MINMAX = 0, /* from the row's least and greatest value, as PyTorch does */
  EMBQ_METHOD_MSE = 1     /* by a search for the least squared error; it takes no observer */
} embq_method;

/* How a format's bytes become values. */
typedef enum embq_format_family {
  EMBQ_FAMILY_AFFINE = 0, /* integer codes, each row with a scale and a bias: scale * code + bias */
  EMBQ_FAMILY_FLOAT = 1,  /* each element is a floating-point number */
  EMBQ_FAMILY_TRELLIS = 2 /* overlapping windows of a row's bits pick fixed levels: scale * level */
} embq_format_family;

/* What a format is, and what it can be used for. */
typedef struct embq_format_traits {
  size_t struct_size;
  const char *name;
  embq_format_family family;
  int32_t bits;            /* of an element */
  embq_dtype stored_dtype; /* of the tensor that holds its rows in a checkpoint */
  embq_dtype scale_dtype;  /* of the scale and bias that follow a row's codes, or NONE */
  uint32_t layouts;      /* bit `1 << layout` is set for each embq_layout that its rows can have */
  bool has_methods;      /* the embq_method makes a difference to its rows */
  bool uses_ranges;      /* so do an observer's ranges */
  bool splits_by_column; /* a table can have shards, and views, of only some of its columns */
  bool takes_observer;   /* a table can be trained for it with an observer */
} embq_format_traits;

/* Describes a format. Formats are numbered from 0 with no gaps, so a program can list them all by
 * counting up until embq_format_name gives NULL.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_format_get_traits(embq_format format, embq_format_traits *traits);

/* Reads a name such as "int4", in any letter case.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_format_parse(const char *text, embq_format *format);

/* The static name of a format, or NULL if `format` is not one.
 * Lends; no wait; thread-safe. */
EMBQ_API const char *embq_format_name(embq_format format);

/* The dtype of a float format's elements, U8 for a format that has codes, or NONE if `format` is
 * not one.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_dtype embq_format_dtype(embq_format format);

/* The size of one portable row, or 0 if `format` or `dim` is invalid.
 * Borrows; no wait; thread-safe. */
EMBQ_API int64_t embq_row_bytes(embq_format format, int64_t dim);

#ifdef __cplusplus
}
#endif
#endif

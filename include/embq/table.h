/* Tables: quantized rows on one device, prepacked into the layout that its lookups read fastest.
 * Any number of threads may read one table at once. */
#ifndef EMBQ_TABLE_H
#define EMBQ_TABLE_H

#include "embq/format.h"
#include "embq/view.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_table embq_table;

typedef struct embq_table_options {
  size_t struct_size;
  embq_format format;
  embq_method method; /* for embq_table_quantize */
  embq_device device; /* by default, where the source lies */
  const char *name;   /* what messages call the table; copied */
  int64_t first_row;  /* what messages call row 0, where the source is a piece of a table */
  /* Memory on the device for the table to live in, as embq_table_memory_size describes. The caller
   * keeps it alive as long as the table and its lookups. By default the table allocates its own. */
  void *memory;
  size_t memory_bytes;
} embq_table_options;

/* How rows that are already quantized are laid out. */
typedef enum embq_layout {
  /* Portable rows, U8 [rows, row_bytes]: codes, scale, bias. PyTorch's prepacked weights. */
  EMBQ_LAYOUT_PACKED = 0,
  /* FBGEMM's and TorchRec's rows: scale, bias, codes. U8 [rows, row_bytes], or with row_bytes
   * rounded up to 16. It has no room for int8's fp32 parameters: use int8h. */
  EMBQ_LAYOUT_TBE = 1,
  /* One code to a byte, U8 [rows, dim], with a scale and a zero point for each row. */
  EMBQ_LAYOUT_CODES = 2,
  /* The same with the codes packed from the low bits across the whole table, as in PyTorch's
   * quint4x2: a U8 vector of ceil(rows * dim * bits / 8) bytes. */
  EMBQ_LAYOUT_BITSTREAM = 3
} embq_layout;

typedef struct embq_prepack_source {
  size_t struct_size;
  embq_layout layout;
  int64_t dim;
  embq_view data;
  embq_view scale;      /* F32 [rows], for CODES and BITSTREAM alone */
  embq_view zero_point; /* likewise; a value is (code - zero_point) * scale */
} embq_prepack_source;

typedef struct embq_table_info {
  size_t struct_size;
  const char *name; /* lives as long as the table; "" if it has none */
  int64_t rows;
  int64_t dim;
  int64_t row_bytes;    /* of a portable row */
  int64_t memory_bytes; /* what the table takes on its device */
  embq_device device;
  embq_format format;
} embq_table_info;

/* The next three functions each make a table, which the caller frees with embq_table_free. On
 * failure *table is NULL. The first two take a source on the CPU or on the table's device, block
 * until the table is complete, and give EMBQ_ERROR_VALUE for the first row that cannot be held. */

/* Quantizes `values` (F32, F16 or BF16, [rows, dim]). */
EMBQ_API embq_status embq_table_quantize(embq_table **table, const embq_view *values,
                                         const embq_table_options *options, void *stream);

/* Copies rows that are already quantized as options->format. The codes are kept unchanged. */
EMBQ_API embq_status embq_table_prepack(embq_table **table, const embq_prepack_source *source,
                                        const embq_table_options *options, void *stream);

/* Opens a table over options->memory, without reading it. That memory holds, or is a copy of, a
 * table of the same shape and format that this version of embq made on the same kind of device. */
EMBQ_API embq_status embq_table_open(embq_table **table, int64_t rows, int64_t dim,
                                     const embq_table_options *options);

/* The memory that a table of options->format needs on options->device. `alignment` may be NULL. */
EMBQ_API embq_status embq_table_memory_size(int64_t rows, int64_t dim,
                                            const embq_table_options *options, size_t *bytes,
                                            size_t *alignment);

/* Gives up the caller's handle; NULL is accepted. The table lives on while a lookup uses it.
 * Releasing its GPU memory waits for the device. */
EMBQ_API void embq_table_free(embq_table *table);

EMBQ_API embq_status embq_table_get_info(const embq_table *table, embq_table_info *info);

/* The next two functions fill an output on the CPU or on the table's device with as many rows as it
 * has, starting at `first_row`. They block until done. */

/* Writes quantized rows in the PACKED or the TBE layout; padding is zeroed. */
EMBQ_API embq_status embq_table_export(const embq_table *table, int64_t first_row,
                                       embq_layout layout, const embq_view *rows, void *stream);

/* Writes decoded values: F32, F16 or BF16, [n, dim]. */
EMBQ_API embq_status embq_table_dequantize(const embq_table *table, int64_t first_row,
                                           const embq_view *values, void *stream);

#ifdef __cplusplus
}
#endif
#endif

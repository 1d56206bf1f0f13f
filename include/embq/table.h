/* Tables: quantized rows, prepacked into the layout that their device's lookups read fastest.
 * Any number of threads may read one table at once, and a load or a copy into it waits its turn. */
#ifndef EMBQ_TABLE_H
#define EMBQ_TABLE_H

#include "embq/observer.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_table embq_table;

typedef enum embq_table_kind {
  EMBQ_TABLE_DENSE = 0,   /* all on one device; the kind that a lookup takes */
  EMBQ_TABLE_SHARDED = 1, /* made of dense tables: see shard.h */
  EMBQ_TABLE_VIEW = 2,    /* a range of another table's rows and columns */
  EMBQ_TABLE_ALIAS = 3    /* only in descriptors: another name for a table */
} embq_table_kind;

/* How a table turns the ids of a lookup into row numbers: see mapping.h. */
typedef enum embq_mapping_kind {
  EMBQ_MAPPING_NONE = 0,         /* they are row numbers */
  EMBQ_MAPPING_MODULO = 1,       /* the id, taken as unsigned, modulo the rows */
  EMBQ_MAPPING_FLOOR_MODULO = 2, /* the same, but a negative id goes where Python's % puts it */
  EMBQ_MAPPING_ARRAY = 3,        /* array[id], as in a pruned table */
  EMBQ_MAPPING_KEYS = 4          /* the row of an int64 key; any value may be one */
} embq_mapping_kind;

typedef struct embq_region {
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
} embq_region;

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
  embq_device home; /* for a table on meta: where EMBQ_LOAD_MATERIALIZE puts it */
  /* For embq_table_quantize, on the table's device: its ranges, from first_row on, are used. */
  embq_observer *observer;
  /* For a table that is made from a source: its rows, if it is to have more than that. The rest are
   * zeros, and are free for new keys. */
  int64_t capacity;
  /* On a GPU: the most of its memory that the table takes. If its rows need more, they lie in host
   * memory, and this holds the hot ones: see hot.h. `memory` is then for those. */
  int64_t hot_bytes;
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
  int64_t bytes;        /* of all its portable rows, also on meta */
  int64_t memory_bytes; /* what it takes on its devices; 0 on meta, and for a view */
  embq_device device;   /* unset if it lies on several */
  embq_device home;     /* of a dense table on meta */
  embq_format format;
  embq_table_kind kind;
  bool has_values; /* not if any of it is on meta, or has yet to be given values */
  bool is_mapped;
  int64_t shard_count; /* of a sharded table */
  embq_table *base;    /* of a view, which keeps it alive */
  embq_region region;  /* of a view, within its base */
  void *memory;        /* of a dense table with no hot rows, as embq_table_open takes it */
  embq_mapping_kind mapping;
} embq_table_info;

/* The next five functions each make a dense table. The first two take a source on the CPU or on
 * the table's device, and give EMBQ_ERROR_VALUE for the first row that cannot be held. */

/* Quantizes `values` (F32, F16 or BF16, [rows, dim]).
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_table_quantize(embq_table **table, const embq_view *values,
                                         const embq_table_options *options, void *stream);

/* Copies rows that are already quantized as options->format. The codes are kept unchanged.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_table_prepack(embq_table **table, const embq_prepack_source *source,
                                        const embq_table_options *options, void *stream);

/* Makes a table with memory and no values: reading it is an error until a load or a copy gives it
 * some. With `rows` and `dim` both 0 it has no size yet, and takes that of its first load.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_table_create(embq_table **table, int64_t rows, int64_t dim,
                                       const embq_table_options *options, void *stream);

/* Copies a table of any kind to options->device, with or without peer access. It keeps the source's
 * format and mapping, and by default its name. Freeing the source completes a move.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_table_to(embq_table **table, const embq_table *source,
                                   const embq_table_options *options, void *stream);

/* Opens a table over options->memory, without reading it. That memory holds, or is a copy of, a
 * table of the same shape, format and embq_table_layout_id.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_table_open(embq_table **table, int64_t rows, int64_t dim,
                                     const embq_table_options *options);

/* The memory that a table of options->format needs on options->device. `alignment` may be NULL.
 * With options->hot_bytes it is exactly what the table will take there. The alignment is the one
 * that makes lookups fastest. The CPU accepts any, and a GPU 16 bytes.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_table_memory_size(int64_t rows, int64_t dim,
                                            const embq_table_options *options, size_t *bytes,
                                            size_t *alignment);

/* Names the private layout of tables on a device, and is 0 for meta. It differs between kinds of
 * device, and changes whenever a release changes the layout.
 * Borrows; no wait; thread-safe. */
EMBQ_API int32_t embq_table_layout_id(embq_device device);

/* Gives the caller one more hold on a table, for embq_table_free to give up. It returns `table`.
 * Gives; no wait; thread-safe. */
EMBQ_API embq_table *embq_table_retain(embq_table *table);

/* The table lives on while anything else uses it.
 * Frees; blocks; thread-safe. */
EMBQ_API void embq_table_free(embq_table *table);

/* Lends; no wait; thread-safe. */
EMBQ_API embq_status embq_table_get_info(const embq_table *table, embq_table_info *info);

/* Gives `table` the values of `source`, which has the same shape and format, and its mapping as
 * embq_table_set_mapping would. A table that has a mapping refuses a source that has none. The
 * table keeps its devices and shards, and is as it was if this fails.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_copy_from(embq_table *table, const embq_table *source);

typedef struct embq_random_options {
  size_t struct_size;
  uint64_t seed;
  float low;
  float high;
} embq_random_options;

/* Gives a dense or sharded table values that are spread evenly between the two ends, and quantized.
 * A value depends only on the seed, its row and its column, so any devices and shards give the same
 * bytes. They are drawn where the table lies, with about 32 MiB of floats at a time.
 *
 * A shard on meta gets memory if it has a home, as a plan gives it, and is otherwise skipped. No
 * other thread may then use the table. If the call is interrupted, the table has no values.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_fill_random(embq_table *table, const embq_random_options *options);

typedef struct embq_update_options {
  size_t struct_size;
  embq_method method;
  embq_observer *observer; /* where the values lie: its ranges are used */
  bool by_row;             /* the ids are row numbers, though the table has a mapping */
} embq_update_options;

/* Quantizes `values` (F32, F16 or BF16, [n, dim]) into the rows that `ids` (I32 or I64, [n]) have
 * in a lookup of a dense or sharded table. Both lie on one device, which may be any, and `stream`
 * is that device's. The last of a repeated id wins, and shards on meta are skipped. An id with no
 * row of its own (EMBQ_ERROR_INDEX) or a row that cannot be held (EMBQ_ERROR_VALUE) changes
 * nothing.
 *
 * A lookup sees all of an update or none: one that was queued before it, in any stream, none. On a
 * GPU, events see to that, and other work goes on. No thread may meanwhile replay a graph that
 * reads the table. Once any lookup has been captured on that GPU, the call first waits for the
 * whole GPU, and no thread may capture a graph there meanwhile.
 *
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_update(embq_table *table, const embq_view *ids,
                                       const embq_view *values, const embq_update_options *options,
                                       void *stream);

/* The next two functions fill an output on the CPU or on the table's device with as many rows as
 * it has, starting at `first_row`. */

/* Writes quantized rows in the PACKED or the TBE layout; padding is zeroed.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_export(const embq_table *table, int64_t first_row,
                                       embq_layout layout, const embq_view *rows, void *stream);

/* Writes decoded values: F32, F16 or BF16, [n, dim].
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_table_dequantize(const embq_table *table, int64_t first_row,
                                           const embq_view *values, void *stream);

#ifdef __cplusplus
}
#endif
#endif

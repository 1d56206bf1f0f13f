/* Sources: a model's tensors as they are before embq has converted them. */
#ifndef EMBQ_SOURCE_H
#define EMBQ_SOURCE_H

#include "embq/format.h"
#include "embq/view.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_source embq_source;

/* Opens a safetensors or .npy file, a folder of them, or an embq checkpoint. It reads only headers.
 * Where a folder holds both a model's files and a checkpoint, name one of the files, or the
 * checkpoint's manifest.json.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_source_open(embq_source **source, const char *path);

/* The same for a caller that has readers of its own. For a kind that only the Python package reads
 * it gives no source, and the static text "npz", "torch", "distributed", "parquet" or "vectors".
 * Otherwise *kind is NULL.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_source_open_or_identify(embq_source **source, const char *path,
                                                  const char **kind);

/* The files of a distributed checkpoint record neither a table's shape nor the number of ranks, so
 * a lost last shard is only noticed by one of the next two functions. This one fails unless the
 * source's table has that shape.
 * Borrows; no wait; one thread. */
EMBQ_API embq_status embq_source_expect_shape(embq_source *source, const char *name, int64_t rows,
                                              int64_t dim);

/* Fails unless the source is the files of exactly that many ranks.
 * Borrows; no wait; one thread. */
EMBQ_API embq_status embq_source_expect_ranks(embq_source *source, int32_t ranks);

/* Its strings live as long as the source. */
typedef struct embq_source_entry {
  size_t struct_size;
  const char *name;
  const char *const *aliases;
  int64_t alias_count;
  int64_t rank;
  int64_t rows;     /* its first extent, or 1 */
  int64_t columns;  /* the product of the others */
  bool has_floats;  /* it is a vector or a matrix of them, which embq_source_read takes */
  bool has_mapping; /* other tensors give its keys or its pruning, as embq_convert would find */
} embq_source_entry;

/* The number of its tensors. It is 0 for an embq checkpoint, which checkpoint.h reads.
 * Borrows; no wait; thread-safe. */
EMBQ_API int64_t embq_source_count(const embq_source *source);

/* Lends; no wait; thread-safe. */
EMBQ_API embq_status embq_source_get_entry(const embq_source *source, int64_t index,
                                           embq_source_entry *entry);

/* Fills `values` (F32, on the CPU) with as many of a tensor's rows as it has, from `first_row`.
 * Borrows; blocks; one thread. */
EMBQ_API embq_status embq_source_read(const embq_source *source, int64_t index, int64_t first_row,
                                      const embq_view *values);

/* One tensor of a source that a caller supplies. The matrices of floats can become tables, and
 * other tensors are only listed as left out. */
typedef struct embq_source_tensor {
  size_t struct_size;
  const char *name;
  const char *const *aliases; /* its other names */
  int64_t alias_count;
  /* As safetensors spells it. The floats are "F64", "F32", "F16", "BF16", "F8_E4M3" and "F8_E5M2",
   * and the last two with "FNUZ". An FP8 matrix is multiplied by a tensor such as NAME_scale. */
  const char *dtype;
  const int64_t *shape;
  int64_t rank;
  bool is_meta; /* it has no values, and becomes a meta table */
  /* It is a table already, whose bytes are kept. Its shape is [rows, dim], its dtype is ignored,
   * and reading it gives portable rows of `format`. */
  bool is_quantized;
  embq_format format;
} embq_source_tensor;

typedef struct embq_source_reader {
  size_t struct_size;
  void *context;
  const char *origin; /* what messages call the source, such as its path */
  /* Writes whole rows of tensor `index` to `data` in host memory, with no gaps. It is asked for
   * tens of MiB at most, in rising order within each pass over a tensor. It returns NULL, or else a
   * message that lives until its next call, and then the conversion gives EMBQ_ERROR_IO. */
  const char *(*read)(void *context, int64_t index, int64_t first_row, int64_t rows, void *data);
  const char *const
      *warnings; /* for the user of a conversion, such as what the reader leaves out */
  int64_t warning_count;
} embq_source_reader;

/* Makes a source whose rows come from a callback. It copies the descriptions, and keeps the
 * reader's context. The array is stepped through by its first struct_size.
 *
 * Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_source_create(embq_source **source, const embq_source_tensor *tensors,
                                        int64_t count, const embq_source_reader *reader);

/* Closes a source.
 * Frees; no wait; thread-safe. */
EMBQ_API void embq_source_free(embq_source *source);

#ifdef __cplusplus
}
#endif
#endif

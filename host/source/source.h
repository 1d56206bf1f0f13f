/* The tensors of a model as users have it: a safetensors or .npy file, or a folder of them, in
 * which a tensor may lie in shards; a caller's own; or a checkpoint. docs/sources.md gives the
 * rules. */
#ifndef EMBQ_SOURCE_SOURCE_H
#define EMBQ_SOURCE_SOURCE_H

#include "embq/checkpoint.h"
#include "embq/source.h"
#include "host/base/name_index.h"
#include "host/base/notes.h"
#include "host/file/tensor.h"
#include "host/plan/regions.h"

typedef struct embq_source_file {
  embq_file file;
  bool is_npy;
  bool is_column_major;
  bool is_big_endian;
} embq_source_file;

/* The part of a tensor that one file holds. None is empty. */
typedef struct embq_source_shard {
  embq_region region;
  int64_t tensor;
  int64_t file;
  int64_t offset;
} embq_source_shard;

typedef struct embq_assembly {
  const embq_source_shard *shards; /* in order of their first row */
  int64_t shard_count;
  int64_t first_file;
  bool is_distributed;      /* its shape is only what its shards come to */
  bool is_confirmed;        /* by embq_source_expect_shape */
  int64_t first_shared_row; /* shards overlap only in these rows */
  int64_t end_of_shared_rows;
} embq_assembly;

typedef struct embq_tensor_aliases {
  const char **aliases;
  int64_t alias_count;
  bool is_alias; /* the metadata ties it to another tensor, though it is stored too */
} embq_tensor_aliases;

/* What a caller, or a module's state, says of a tensor. A quantized one is listed as a U8 matrix of
 * its rows. */
typedef struct embq_given_tensor {
  bool is_meta;
  bool is_quantized;
  embq_format format;
  int64_t dim;
  const char *table_name;    /* if that is not the tensor's own */
  bool is_companion;         /* it only says what such a table is, or scales one */
  const embq_tensor *scales; /* an FP8 matrix's, or NULL */
  int64_t block_rows;        /* these two share a scale; one is 0 if the scales do not fit */
  int64_t block_columns;
  bool has_scales_across; /* they are a vector with one for each column */
} embq_given_tensor;

/* Its files stay open. */
struct embq_source {
  char *path;
  embq_checkpoint *checkpoint;  /* if it is one, it has nothing below */
  char *rival;                  /* but a model's file in its folder, or NULL */
  embq_tensor *tensors;         /* whole; their offsets mean nothing */
  embq_assembly *assemblies;    /* for each tensor */
  embq_tensor_aliases *aliases; /* likewise */
  const char **alias_names;     /* what those point into */
  int64_t count;
  embq_name_index names;
  json_t *metadata; /* the strings of all its files */
  embq_notes warnings;
  embq_source_file *files;
  int64_t file_count;
  embq_source_shard *shards;
  int64_t shard_count;
  int64_t rank_count;        /* whose files it has, if it is a folder of those */
  int64_t last_rank;         /* counted from 1 */
  bool has_all_ranks;        /* by embq_source_expect_ranks */
  json_t *kept;              /* what the tensors point to */
  embq_source_reader reader; /* a caller's source's, which has no files */
  embq_given_tensor *given;  /* for each tensor, or NULL */
};

/* One with no tensors yet. The caller frees it also after a failure. */
embq_status embq_new_source(embq_source **source, const char *path);

/* Passes `status` through, and on failure frees *source and sets it to NULL. */
embq_status embq_source_keep_if_ok(embq_source **source, embq_status status);

/* Not if its dtype is unknown, or if it has over two axes and is in distributed shards. */
bool embq_source_can_read(const embq_source *source, const embq_tensor *tensor);

/* The tensor called `name` followed by `suffix`, or NULL. */
embq_status embq_source_find(const embq_source *source, const char *name, const char *suffix,
                             const embq_tensor **tensor);

static inline const char *embq_source_metadata(const embq_source *source, const char *key) {
  return json_string_value(json_object_get(source->metadata, key));
}

static inline const embq_assembly *embq_assembly_of(const embq_source *source,
                                                    const embq_tensor *tensor) {
  return &source->assemblies[tensor - source->tensors];
}

static inline const embq_tensor_aliases *embq_aliases_of(const embq_source *source,
                                                         const embq_tensor *tensor) {
  return &source->aliases[tensor - source->tensors];
}

static inline embq_given_tensor embq_given_as(const embq_source *source,
                                              const embq_tensor *tensor) {
  return source->given ? source->given[tensor - source->tensors] : (embq_given_tensor){0};
}

/* Reads rows of a tensor of one or two axes, row-major and little-endian. */
embq_status embq_source_read_rows(const embq_source *source, const embq_tensor *tensor,
                                  int64_t first_row, int64_t rows, void *data);

/* Reads the rows in which such a tensor's shards overlap, and fails if they differ there. */
embq_status embq_source_check_overlaps(const embq_source *source, const embq_tensor *tensor);

#endif

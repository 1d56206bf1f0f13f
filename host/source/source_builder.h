/* Putting a source together from its files. */
#ifndef EMBQ_SOURCE_SOURCE_BUILDER_H
#define EMBQ_SOURCE_SOURCE_BUILDER_H

#include "host/base/error.h"
#include "host/file/file_kind.h"
#include "host/source/source.h"

enum { EMBQ_MAX_SOURCE_FILES = 100000, EMBQ_MAX_SOURCE_SHARDS = 10000000 };

typedef struct embq_source_builder {
  embq_source *source;
  const json_t *weight_map;  /* an index's file for each tensor, or NULL */
  embq_file_kind for_python; /* what the path is, if the Python package must read it */
  int64_t kept_bytes;        /* of names and metadata */
  int64_t tensor_capacity;
  int64_t assembly_capacity;
  int64_t file_capacity;
  int64_t shard_capacity;
} embq_source_builder;

/* `listed_name` is what the weight map calls the file. It sets *is_distributed if the file holds
 * shards. */
embq_status embq_source_add_file(embq_source_builder *builder, const char *path,
                                 const char *listed_name, bool *is_distributed);

/* Keeps the strings of an object, or of NULL, whose keys are new. */
embq_status embq_source_add_metadata(embq_source_builder *builder, json_t *metadata);

/* Adds the files of the folder that make up its model. */
embq_status embq_source_add_folder(embq_source_builder *builder, const char *path);

/* Whether `path` is a folder that embq has saved into, rather than a source. */
embq_status embq_path_is_checkpoint(const char *path, bool *is_checkpoint);

/* A file that cannot be opened, such as a subfolder, is of unknown kind unless it `must_open`. */
embq_status embq_identify_path(const char *path, bool must_open, embq_file_kind *kind);

/* Sorts the shards, and checks that they cover their tensors. */
embq_status embq_source_assemble(embq_source *source);

#endif

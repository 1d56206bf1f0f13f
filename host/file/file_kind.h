/* Telling what a file is from its first bytes, whatever it is called. */
#ifndef EMBQ_FILE_FILE_KIND_H
#define EMBQ_FILE_FILE_KIND_H

#include "host/file/file.h"

typedef enum embq_file_kind {
  EMBQ_FILE_UNKNOWN,
  EMBQ_FILE_SAFETENSORS,
  EMBQ_FILE_NPY,
  EMBQ_FILE_TOO_SHORT,
  EMBQ_FILE_ZEROS,
  EMBQ_FILE_LFS_POINTER,
  EMBQ_FILE_NPZ,
  EMBQ_FILE_TORCH,
  EMBQ_FILE_DISTRIBUTED, /* the metadata of a native distributed checkpoint */
  EMBQ_FILE_PARQUET,
  EMBQ_FILE_WORD_VECTORS, /* GloVe's, fastText's or word2vec's */
  EMBQ_FILE_FASTTEXT_MODEL,
  EMBQ_FILE_WIDE_TEXT,
  EMBQ_FILE_PICKLE,
  EMBQ_FILE_ARCHIVE,
  EMBQ_FILE_FOREIGN,
  EMBQ_FILE_WEB_PAGE,
  EMBQ_FILE_JSON
} embq_file_kind;

embq_status embq_identify_file(const embq_file *file, embq_file_kind *kind);

/* A kind of source that the Python package reads. */
typedef struct embq_python_kind {
  const char *name;        /* as embq_source_open_or_identify gives it */
  const char *description; /* such as "an .npz archive" */
  const char *package;     /* that its reader needs, or NULL */
} embq_python_kind;

/* NULL for any other kind. */
const embq_python_kind *embq_python_kind_of(embq_file_kind kind);

/* Fails, saying what the file is and what to do with it. `wanted` is such as "a safetensors file".
 */
embq_status embq_refuse_file(embq_file_kind kind, const char *wanted);

/* Fails, since `what` ends at byte `end`, which is past the file's. */
embq_status embq_refuse_cut_file(const embq_file *file, const char *what, uint64_t end);

#endif

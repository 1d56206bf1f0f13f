/* Descriptors: a model's structure as plain data, with no values. docs/models.md shows their
 * JSON. */
#ifndef EMBQ_DESCRIPTOR_H
#define EMBQ_DESCRIPTOR_H

#include "embq/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_shard_descriptor {
  int64_t table; /* the index of an earlier, dense descriptor */
  int64_t first_row;
  int64_t first_column;
} embq_shard_descriptor;

/* A descriptor refers to others by their index, and only to earlier ones. */
typedef struct embq_descriptor {
  embq_table_kind kind;
  embq_format format;
  const char *name; /* NULL for a table that is reached only through others */
  int64_t rows;
  int64_t dim;
  embq_device device;                  /* DENSE */
  embq_device home;                    /* DENSE on meta; it may be unset */
  int64_t base;                        /* VIEW and ALIAS */
  int64_t first_row;                   /* VIEW */
  int64_t first_column;                /* VIEW */
  const embq_shard_descriptor *shards; /* SHARDED */
  int64_t shard_count;
  int64_t reserved[6]; /* zero; later fields go here, so that arrays keep their stride */
} embq_descriptor;

/* Describes the model's tables, in an array that the caller may edit.
 * Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_model_describe(const embq_model *model, embq_descriptor **descriptors,
                                         int64_t *count);

/* Reads such an array from JSON.
 * Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_descriptors_from_json(embq_descriptor **descriptors, int64_t *count,
                                                const char *json);

/* It frees the names and shards that came with the array, whatever its fields now point to.
 * Frees; no wait; thread-safe. */
EMBQ_API void embq_descriptors_free(embq_descriptor *descriptors);

/* Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_descriptors_to_json(const embq_descriptor *descriptors, int64_t count,
                                              char **json);

/* Makes the described tables as embq_table_create does: with memory and no values. Each lies on its
 * recorded device unless `device` is given, which then holds for every shard and every view's base.
 * A table that is so put on meta has its recorded device as its home.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_model_rebuild(embq_model **model, const embq_descriptor *descriptors,
                                        int64_t count, const embq_device *device);

#ifdef __cplusplus
}
#endif
#endif

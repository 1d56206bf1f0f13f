/* Models: tables by name. Names that lead to one table are tied, and stay so through every
 * function that takes a model. */
#ifndef EMBQ_MODEL_H
#define EMBQ_MODEL_H

#include "embq/rows.h"
#include "embq/shard.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_model embq_model;

typedef struct embq_named_table {
  const char *name; /* UTF-8 */
  embq_table *table;
} embq_named_table;

/* Copies the names and keeps the tables alive.
 * Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_model_create(embq_model **model, const embq_named_table *tables,
                                       int64_t count);

/* Frees; blocks; thread-safe. */
EMBQ_API void embq_model_free(embq_model *model);

/* The number of names.
 * Borrows; no wait; thread-safe. */
EMBQ_API int64_t embq_model_count(const embq_model *model);

/* It lives as long as the model. NULL if there is no such index.
 * Lends; no wait; thread-safe. */
EMBQ_API const char *embq_model_name(const embq_model *model, int64_t index);

/* The table is borrowed until the model is converted or freed; embq_table_retain keeps it longer.
 * If there is no such name it gives NULL, and embq_last_error() says so.
 * Lends; no wait; thread-safe. */
EMBQ_API embq_table *embq_model_table(const embq_model *model, const char *name);

/* Has saves store an observer beside the table, under all its names, and keeps it alive. NULL takes
 * it away. In a collective save every rank has one, and together they cover the table's rows.
 * Borrows; blocks; one thread for each model. */
EMBQ_API embq_status embq_model_set_observer(embq_model *model, const char *name,
                                             embq_observer *observer);

/* The next two functions convert the table called `name`, or with NULL every table. They put a
 * new table in the place of the old one under all its names, and views follow their base. A meta
 * table stays meta. They need room for both versions, and change nothing if they fail. */

/* Quantizes fp32, fp16 and bf16 tables where they lie, keeping their shards. A table that already
 * has codes or options->format is left as it is, so a second call changes nothing. Only the
 * options' format and method apply, and a table that has an observer is refused.
 * Borrows; blocks; one thread for each model. */
EMBQ_API embq_status embq_model_quantize(embq_model *model, const char *name,
                                         const embq_quantize_options *options);

/* As embq_table_shard, but a table that already lies so is left as it is. EMBQ_SHARD_TABLE with one
 * device moves the model there.
 * Borrows; blocks; one thread for each model. */
EMBQ_API embq_status embq_model_shard(embq_model *model, const char *name,
                                      const embq_sharding *sharding);

#ifdef __cplusplus
}
#endif
#endif

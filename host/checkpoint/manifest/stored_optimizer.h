/* How a manifest holds an optimizer's state: see docs/optimizers.md. A table has its settings as
 * attributes, and its sums of squares as a row tensor. Its remainder is an int8h table. Those come
 * after all the others, so that whoever serves a checkpoint can leave them out. */
#ifndef EMBQ_CHECKPOINT_MANIFEST_STORED_OPTIMIZER_H
#define EMBQ_CHECKPOINT_MANIFEST_STORED_OPTIMIZER_H

#include "embq/optimizer.h"
#include "host/checkpoint/manifest/manifest.h"

#define EMBQ_SUMS_TENSOR "optimizer.sum_of_squares"
#define EMBQ_REMAINDER_SUFFIX ".remainder"

/* A scale of 1 and a bias of -128, as they end each row of a remainder. */
#define EMBQ_REMAINDER_PARAMS ((const uint8_t[]){0x00, 0x3c, 0x00, 0xd8})
enum { EMBQ_REMAINDER_PARAM_BYTES = 4 };

typedef struct embq_stored_optimizer {
  embq_optimizer_kind kind;
  float eps;
  uint64_t seed;
  int64_t steps;
} embq_stored_optimizer;

/* It ends with NULL. */
extern const char *const embq_optimizer_names[];

/* These two give NULL if memory runs out. */
json_t *embq_optimizer_to_attributes(const embq_stored_optimizer *settings);
json_t *embq_remainder_attributes(const embq_stored_table *owner);

bool embq_names_optimizer(const json_t *attributes);
bool embq_has_stored_optimizer(const embq_stored_table *table);
embq_status embq_read_stored_optimizer(const embq_stored_table *table,
                                       embq_stored_optimizer *settings);

/* Fails unless it was saved beside a table of that format. */
embq_status embq_check_remainder(const embq_stored_table *remainder, embq_format format);

/* Once all the tables have been read: sets their links, and the manifest's remainder_count. */
void embq_link_remainders(embq_manifest *manifest);

#endif

/* Optimizers: training a lookup's tables in place, in the bytes that are served.
 *
 * The same batch and gradient give the same bytes on any device, plan and number of ranks, if the
 * samples are dealt to the ranks in order. docs/optimizers.md has the arithmetic. */
#ifndef EMBQ_OPTIMIZER_H
#define EMBQ_OPTIMIZER_H

#include "embq/lookup.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_optimizer embq_optimizer;

typedef enum embq_optimizer_kind {
  EMBQ_OPTIMIZER_SGD = 0,
  EMBQ_OPTIMIZER_ROWWISE_ADAGRAD = 1 /* keeps one sum of squares for each row */
} embq_optimizer_kind;

typedef enum embq_optimizer_flag {
  /* Rows that a bad gradient leaves as they were are counted, but are no error. */
  EMBQ_OPTIMIZER_TOLERATE_BAD_GRADIENTS = 1
} embq_optimizer_flag;

/* As a number of remainder rows: all of the table's. */
#define EMBQ_ALL_ROWS INT64_C(-1)

typedef struct embq_optimizer_options {
  size_t struct_size;
  embq_optimizer_kind kind;
  float learning_rate;
  float eps;               /* for Adagrad; by default 1e-8 */
  embq_wire gradient_wire; /* to which each is rounded: FP32 by default, FP16 or BF16 */
  /* For stochastic rounding. The first feature's table takes it, and each further table the next
   * number. */
  uint64_t seed;
  uint64_t flags; /* embq_optimizer_flag values, ORed together */
  /* The most samples in a batch, and the most ids that a feature has in one, padding included. By
   * default they are a sharded lookup's own. On one device the features share their room for ids,
   * and by default there is none until embq_optimizer_reserve makes some. */
  int64_t batch;
  int64_t id_capacity;
  /* These three may be NULL, or have an entry for each feature. In the first two, an entry that is
   * not 0 takes the place of `batch` as that feature's most bags, or of `id_capacity`. */
  const int64_t *batches;
  const int64_t *id_capacities;
  /* How many of the first rows of the feature's table keep a remainder: one hidden byte an element,
   * which holds what quantizing lost. By default all do in a format with codes, as int4's must. */
  const int64_t *remainder_rows;
} embq_optimizer_options;

/* Makes one for all of a lookup's tables, and keeps the lookup alive. It does all the allocating
 * and waiting that steps need. The tables are fp32, bf16, fp16, int8, int8h or int4, are not
 * mapped from files, and have no hot rows. No feature has max pooling.
 *
 * For a sharded lookup it is collective, and fails on every rank unless all have the same options.
 * The plan has one group, as EMBQ_PLAN_TRAINING sees to.
 *
 * Gives; blocks; thread-safe unless it is sharded. */
EMBQ_API embq_status embq_optimizer_create(embq_optimizer **optimizer, embq_lookup *lookup,
                                           const embq_optimizer_options *options);

/* Frees; blocks; thread-safe. */
EMBQ_API void embq_optimizer_free(embq_optimizer *optimizer);

/* Updates the rows that a batch uses. `gradient` (F32, F16 or BF16) is that of the lookup's output,
 * and takes the place of batch->output, which is ignored. The batch has the workspace that a lookup
 * into `gradient` would need. Nothing is kept from an earlier lookup, and none need have run.
 *
 * On a GPU it neither allocates nor waits, except while another thread saves or changes the tables.
 * It is ordered by its stream alone, so wait for that before you read or save them by other means.
 * A lookup in another stream may see a row half written.
 *
 * A fault never stops the work, and is returned as by embq_lookup_run. Bad ids and bad bags add
 * nothing. A row whose gradient is not finite, or whose new values the format cannot hold, stays as
 * it was with its state. That is EMBQ_ERROR_VALUE, on the rank that holds the row.
 *
 * A sharded step is collective, and must not overlap the lookup's runs on the GPU. It adds up the
 * ranks' gradients, and does not average them. If a rank's batch is refused, it still takes the
 * others' step. After EMBQ_ERROR_PEER its shards are as the last whole step left them, which need
 * not be the same step on every rank. For that, abort embq's communicator before an NCCL
 * communicator that it has adopted.
 *
 * Borrows; queues; one thread. */
EMBQ_API embq_status embq_optimizer_step(embq_optimizer *optimizer, const embq_batch *batch,
                                         const embq_view *gradient, void *stream);

/* As embq_lookup_check, for the steps.
 * Borrows; blocks; one thread. */
EMBQ_API embq_status embq_optimizer_check(embq_optimizer *optimizer, embq_faults *faults,
                                          void *stream);

/* Sets it for the stream's later steps, also those that a graph replays. Every rank sets the same,
 * or else its steps give EMBQ_ERROR_VALUE.
 * Borrows; queues; one thread. */
EMBQ_API embq_status embq_optimizer_set_learning_rate(embq_optimizer *optimizer,
                                                      float learning_rate, void *stream);

/* On one device: makes room for a step with these arguments, with some to spare. It returns at once
 * if there is enough. Graphs that captured earlier steps stay valid.
 * Borrows; blocks; one thread. */
EMBQ_API embq_status embq_optimizer_reserve(embq_optimizer *optimizer, const embq_batch *batch,
                                            const embq_view *gradient, void *stream);

/* The functions below first wait for the steps that are queued. */

typedef struct embq_optimizer_info {
  size_t struct_size;
  embq_optimizer_kind kind;
  float learning_rate;
  float eps;
  int64_t steps;        /* that it has taken */
  int64_t state_bytes;  /* of the sums of squares and remainders on this rank's device */
  int64_t buffer_bytes; /* of its messages and scratch memory there */
} embq_optimizer_info;

/* Borrows; blocks; one thread. */
EMBQ_API embq_status embq_optimizer_get_info(embq_optimizer *optimizer, embq_optimizer_info *info);

/* For restoring it from elsewhere than a checkpoint. Each step rounds by its own number.
 * Borrows; blocks; one thread. */
EMBQ_API embq_status embq_optimizer_set_steps(embq_optimizer *optimizer, int64_t steps);

typedef struct embq_trained_info {
  size_t struct_size;
  uint64_t seed;
  int64_t remainder_rows;
} embq_trained_info;

/* In the next four functions, `table` is that of one of the lookup's features.
 * Borrows; no wait; one thread. */
EMBQ_API embq_status embq_optimizer_get_table(const embq_optimizer *optimizer,
                                              const embq_table *table, embq_trained_info *info);

/* Borrows; blocks; one thread. */
EMBQ_API embq_status embq_optimizer_set_seed(embq_optimizer *optimizer, const embq_table *table,
                                             uint64_t seed);

/* Some rows of a table, as an optimizer sees them. The views lie on the CPU. Any may be left out,
 * and each may have its own number of rows. */
typedef struct embq_trained_rows {
  size_t struct_size;
  int64_t first_row;
  int64_t first_column;
  embq_view values;    /* F32: the decoded elements plus their remainders */
  embq_view sums;      /* F32 [n]: Adagrad's sums of squares */
  embq_view remainder; /* U8: in 254ths of the row's scale, plus 128 */
} embq_trained_rows;

/* Fills the views. This rank holds all that they cover.
 * Borrows; blocks; one thread. */
EMBQ_API embq_status embq_optimizer_read(embq_optimizer *optimizer, const embq_table *table,
                                         const embq_trained_rows *rows);

/* Stores as much of them as this rank holds, or if any is bad nothing. `values` are whole rows. It
 * quantizes them and keeps their remainders, so training can start from floats with little loss.
 * Borrows; blocks; one thread. */
EMBQ_API embq_status embq_optimizer_write(embq_optimizer *optimizer, embq_table *table,
                                          const embq_trained_rows *rows);

#ifdef __cplusplus
}
#endif
#endif

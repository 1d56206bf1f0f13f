/* Lookups: pooled rows for a batch of bags, over many tables in one call. */
#ifndef EMBQ_LOOKUP_H
#define EMBQ_LOOKUP_H

#include "embq/communicator.h"
#include "embq/mapping.h"
#include "embq/plan.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most ids, and the most bags, that one call takes; and the most values in the results of
 * an uneven batch, before they are expanded. */
#define EMBQ_MAX_BATCH_LENGTH INT32_MAX

typedef struct embq_lookup embq_lookup;

typedef enum embq_pooling {
  EMBQ_POOLING_SUM = 0,
  EMBQ_POOLING_MEAN = 1,
  EMBQ_POOLING_MAX = 2, /* refuses weights */
  EMBQ_POOLING_NONE = 3 /* a row per id; for all features or none, of one dim; refuses weights */
} embq_pooling;

/* One input of the model. Several features may share a table. */
typedef struct embq_feature {
  size_t struct_size;
  embq_table *table;
  embq_pooling pooling;
  bool has_padding_id;
  /* It adds nothing and is not counted. It need not be a row, so -1 works. It is compared with the
   * ids before any mapping. */
  int64_t padding_id;
  double ids_per_bag; /* on average; a hint, by which a GPU chooses its kernels */
  /* Sharded: the most ids that it has in one batch, padding included; by default as the plan has
   * it. A replicated table may take more. */
  int64_t id_capacity;
  /* Sharded: the most bags that it has in one batch; by default options.batch. Messages are sized
   * by it, so give 1 for a feature of which a batch has only one bag. */
  int64_t batch;
} embq_feature;

typedef enum embq_lookup_flag {
  /* Ids outside their table are counted for embq_lookup_check, but are no error. */
  EMBQ_LOOKUP_TOLERATE_BAD_IDS = 1,
  /* Sharded: batches may have weights, as they also may if the plan says so. */
  EMBQ_LOOKUP_WEIGHTED = 2,
  /* For mapped tables on the CPU: it first asks the system for all of a batch's pages, so that they
   * are read from the file together. That costs a system call for each, even if it is in memory. */
  EMBQ_LOOKUP_PREFETCH_PAGES = 4
} embq_lookup_flag;

typedef struct embq_lookup_options {
  size_t struct_size;
  uint64_t flags; /* embq_lookup_flag values, ORed together */
  /* These two make it a sharded lookup, in which every rank brings its own batch and gets its own
   * output. Each table is this rank's part of the plan's table of the same name. */
  embq_communicator *communicator;
  const embq_plan *plan;
  int64_t batch; /* sharded: the most samples that a rank brings; by default the plan's */
} embq_lookup_options;

/* How a batch says where its bags lie. The last two are nn.EmbeddingBag's other forms. They need
 * pooling, and do not go with batch_sizes or first_bags. */
typedef enum embq_bag_form {
  EMBQ_BAGS_BOUNDED = 0, /* offsets has each bag's start, and then the end of the last */
  EMBQ_BAGS_STARTED = 1, /* offsets has only the starts, and the last bag ends with the ids */
  EMBQ_BAGS_EQUAL = 2 /* no offsets: the bags that the output has room for share the ids evenly */
} embq_bag_form;

/* Bag `i` holds indices[offsets[i]] up to, but not including, indices[offsets[i + 1]]. Bags are
 * feature-major: that of feature `f` and sample `s` is `f * samples + s`. Everything lies on the
 * tables' device, and the vectors are contiguous.
 *
 * A lookup of one feature with no pooling may leave `offsets` zeroed. All the ids are then one bag,
 * it needs no workspace, and on a GPU it saves a launch.
 *
 * With `batch_sizes` the batch is uneven: each feature has its own number of bags, and its bags
 * follow those of the feature before it. Each bag is pooled once. The output is then a vector that
 * holds each feature's [bags, dim] results in turn. With `inverse_indices` as well, it is the usual
 * [samples, sum of dims], and sample `s` gets the result of feature `f`'s bag
 * inverse_indices[f][s]. With no pooling the output is unchanged, and nothing is expanded.
 *
 * With `first_bags`, the bags of feature `f` start at bag first_bags[f]. So a batch may have the
 * features in any order, features may share bags, and other bags may lie between. It needs pooling.
 * Without `batch_sizes`, each feature has as many bags as the output has rows. Like an uneven
 * batch, it needs the workspace of embq_lookup_batch_workspace_size.
 *
 * If any of the lookup's tables has a mapping or hot rows, every batch needs a workspace, also on
 * the CPU. One bad offset then makes all the batch's bags give zeros. */
typedef struct embq_batch {
  size_t struct_size;
  embq_view indices; /* I32 or I64 [ids] */
  embq_view offsets; /* I32 or I64 [bags + 1] */
  embq_view weights; /* F32 [ids], optional */
  embq_view output;  /* F32, F16 or BF16: [samples, sum of dims], or [ids, dim] with no pooling */
  void *workspace;   /* aligned to 16 bytes; its contents need not be set or kept */
  size_t workspace_bytes;
  embq_view batch_sizes; /* I32 or I64 [features], optional; always on the CPU, and read at once */
  embq_view inverse_indices; /* I32 or I64 [features, samples], optional */
  embq_view first_bags; /* I32 or I64 [features], optional; always on the CPU, and read at once */
  embq_bag_form bag_form;
} embq_batch;

typedef struct embq_faults {
  size_t struct_size;
  int64_t bad_ids;      /* outside their table; each added nothing */
  int64_t bad_bags;     /* with bad offsets, or named by a bad inverse index; each gave zeros */
  int64_t feature;      /* where one fault that is an error lies, or -1 if there is none */
  int64_t sample;       /* that fault's bag, or its inverse index's sample; -1 for an unpooled id */
  int64_t id;           /* that fault's id or inverse index; otherwise 0 */
  int64_t dropped_bags; /* past their feature's id_capacity; each gave zeros */
  int64_t wire_overflows; /* elements that came over a narrow wire and are not finite */
  int64_t unknown_keys;   /* and pruned ids; where that is an error, they are bad ids too */
  int64_t kept_rows;      /* that an optimizer's step left as they were, for a bad gradient */
} embq_faults;

/* Prepares a lookup over `count` features whose tables are dense and share one device. It keeps the
 * tables alive, and does all the allocating and waiting that lookups need. The array is stepped
 * through by its first struct_size, which all must share. On the CPU a table may also be in row
 * shards, and then each run allocates 8 bytes for each of that table's ids.
 *
 * Creating a sharded one is collective, and fails on every rank if it fails on any, or if their
 * plans, batch sizes or features differ; only padding ids may. It keeps the communicator and the
 * plan alive.
 *
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_lookup_create(embq_lookup **lookup, const embq_feature *features,
                                        int64_t count, const embq_lookup_options *options);

/* On a GPU it waits for the runs that are queued, though not for a rank past the timeout. It lives
 * on while an optimizer uses it.
 * Frees; blocks; thread-safe. */
EMBQ_API void embq_lookup_free(embq_lookup *lookup);

/* The workspace that a batch of up to `samples` samples and `ids` ids needs. It may be 0.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_lookup_workspace_size(const embq_lookup *lookup, int64_t samples,
                                                int64_t ids, size_t *bytes);

/* The workspace that this batch needs, on any device, also if it is uneven. It reads only
 * batch_sizes, whether there are inverse indices or first bags, and the output's dtype. Smaller
 * sizes never need more, so a server can ask once, with its limits.
 *
 * If a table has a mapping or hot rows, it also reads the lengths of the other views, and
 * first_bags: features that share bags each need room for all the ids.
 *
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_lookup_batch_workspace_size(const embq_lookup *lookup,
                                                      const embq_batch *batch, size_t *bytes);

/* Fills batch->output. Each of the runs that overlap needs a workspace of its own.
 *
 * On a GPU it neither allocates nor waits, except while a table's rows are being replaced.
 *
 * EMBQ_ERROR_INDEX never stops the work: the whole output is still written. The CPU returns it for
 * this batch. A GPU returns it for an earlier batch that has run by now, and goes on doing so until
 * embq_lookup_check has reported the fault.
 *
 * A sharded lookup is collective, and has its own buffers, so its runs must not overlap on the GPU.
 * A rank's faults are its own: if its batch is refused, it still serves the others. Overflowing the
 * wire gives EMBQ_ERROR_VALUE, which is reported like EMBQ_ERROR_INDEX. On a GPU the call may poll
 * until NCCL has queued its work.
 *
 * Borrows; queues; thread-safe unless it is sharded. */
EMBQ_API embq_status embq_lookup_run(embq_lookup *lookup, const embq_batch *batch, void *stream);

/* Blocks until `stream` is done, then hands over and clears the faults met since the last check.
 * `faults` may be NULL. On a GPU it returns EMBQ_ERROR_INDEX if any was an error; on the CPU
 * embq_lookup_run has already done so.
 *
 * For a sharded lookup on a GPU this is the way to wait, since it keeps the communicator's timeout.
 * It is not collective. After EMBQ_ERROR_PEER, the outputs since the last check are not to be used.
 *
 * Borrows; blocks; thread-safe unless it is sharded. */
EMBQ_API embq_status embq_lookup_check(embq_lookup *lookup, embq_faults *faults, void *stream);

#ifdef __cplusplus
}
#endif
#endif

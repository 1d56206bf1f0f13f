/* Plans: which rank holds which part of each table, and what that costs. Planning needs no GPU
 * and no rows. docs/sharding.md shows a plan's JSON. */
#ifndef EMBQ_PLAN_H
#define EMBQ_PLAN_H

#include "embq/model.h"

#ifdef __cplusplus
extern "C" {
#endif

#define EMBQ_MAX_RANKS 65536

/* Roughly how many times faster a GPU reads its memory than it sends to another. */
#define EMBQ_LINK_SLOWDOWN 10

typedef struct embq_plan embq_plan;

typedef enum embq_placement {
  EMBQ_PLACE_AUTO = 0, /* the planner chooses one of the others */
  EMBQ_PLACE_REPLICATE = 1,
  EMBQ_PLACE_TABLE = 2,
  EMBQ_PLACE_ROW = 3,
  EMBQ_PLACE_COLUMN = 4
} embq_placement;

/* How results travel between ranks. Partial ones, which are then pooled further, go as fp32. */
typedef enum embq_wire {
  EMBQ_WIRE_UNSET = 0, /* only in options, where it selects the default */
  EMBQ_WIRE_FP32 = 1,
  EMBQ_WIRE_FP16 = 2,
  EMBQ_WIRE_BF16 = 3,
  EMBQ_WIRE_INT8 = 4 /* each shard's part of each result, quantized as a row of EMBQ_FORMAT_INT8 */
} embq_wire;

typedef struct embq_plan_table {
  size_t struct_size;
  const char *name;
  int64_t rows;
  int64_t dim;
  embq_format format;
  embq_placement placement;
  double ids_per_bag; /* on average; by default 1 */
  int64_t features;   /* how many look it up; by default 1 */
  /* For TABLE, ROW and COLUMN: each shard's rank within a group, in order. By default the planner
   * chooses. */
  int64_t shard_count;
  const int32_t *ranks;
  const int64_t *sizes; /* each shard's rows or columns; by default as embq_shard_kind cuts */
  int64_t id_capacity;  /* a feature's most in one batch; by default batch * ids_per_bag */
  /* Below 1, its rows lie in host memory, and this share of each shard's are hot (see hot.h). By
   * default the planner chooses, if it is given host memory. */
  double hot_share;
  double skew; /* the exponent of its ids' Zipf law, for predicting misses; by default 1 */
} embq_plan_table;

typedef enum embq_plan_flag {
  EMBQ_PLAN_WEIGHTED = 1, /* batches may have weights, so messages have room for them */
  /* The tables will not share one lookup, so the plan is not held to the limits of one. */
  EMBQ_PLAN_SEPARATE_LOOKUPS = 2,
  /* For an optimizer. The plan has one group and no hot rows. Its costs add a step to the lookup,
   * with Adagrad's state, whole remainders and fp32 gradients. */
  EMBQ_PLAN_TRAINING = 4
} embq_plan_flag;

typedef struct embq_plan_options {
  size_t struct_size;
  int32_t ranks;
  embq_wire wire;                   /* by default fp32 */
  int64_t batch;                    /* the most samples that a rank brings; by default 8,192 */
  int64_t memory_bytes;             /* for each rank's tables and buffers; by default no limit */
  const int64_t *rank_memory_bytes; /* or one such number for each rank */
  uint64_t flags;                   /* embq_plan_flag values, ORed together */
  embq_device_kind device_kind;     /* whose layout the tables have; by default CUDA */
  int64_t host_memory_bytes;        /* that each rank may use for tables with hot rows */
  /* Each run of this many ranks is a *group*, which holds every table and exchanges messages only
   * within itself. Rank `r` holds what rank `r % group_ranks` does. It divides `ranks`. By default
   * the planner chooses, but a placement of TABLE, ROW or COLUMN makes it one group. */
  int32_t group_ranks;
  int32_t gpus_per_host; /* if it is set, a group is whole hosts, or lies within one */
} embq_plan_options;

/* For one pooled lookup over all the plan's features. */
typedef struct embq_rank_cost {
  size_t struct_size;
  int64_t shards;       /* that it alone in its group holds */
  int64_t table_bytes;  /* on its device */
  int64_t buffer_bytes; /* the lookup's messages and scratch memory, at most */
  int64_t read_bytes;   /* of portable rows, for a full batch of evenly spread ids */
  int64_t sent_bytes;   /* for any batch, since messages have a fixed size */
  int64_t received_bytes;
  int64_t host_bytes;   /* for tables with hot rows */
  int64_t missed_bytes; /* the part of read_bytes that is predicted to come from there */
  /* The cost of its reads: a row counts as at least 64 bytes, and 60 times over if it is missed.
   * The planner minimizes the most of these plus 10 times the most bytes sent or received. */
  int64_t read_cost;
} embq_rank_cost;

/* The next two functions place what is not yet placed; the same input always gives the same
 * plan. If the tables do not fit they give EMBQ_ERROR_MEMORY, and say by how much. They refuse a
 * batch that is too large for one pooled lookup over all the tables. */

/* The array is stepped through by its first struct_size, which all must share.
 * Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_plan_create(embq_plan **plan, const embq_plan_table *tables,
                                      int64_t count, const embq_plan_options *options);

/* Reads a plan, or a spec, which lists only tables. Options that are set override its own.
 * Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_plan_from_json(embq_plan **plan, const char *json,
                                         const embq_plan_options *options);

/* Frees; no wait; thread-safe. */
EMBQ_API void embq_plan_free(embq_plan *plan);

/* Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_plan_to_json(const embq_plan *plan, char **json);

/* The number of tables.
 * Borrows; no wait; thread-safe. */
EMBQ_API int64_t embq_plan_count(const embq_plan *plan);

/* The next two functions fill in every default. Their pointers live as long as the plan.
 * Lends; no wait; thread-safe. */
EMBQ_API embq_status embq_plan_get_table(const embq_plan *plan, int64_t index,
                                         embq_plan_table *table);

/* Lends; no wait; thread-safe. */
EMBQ_API embq_status embq_plan_get_options(const embq_plan *plan, embq_plan_options *options);

/* The embq_table_options.hot_bytes of one shard of a table, which is 0 unless it has a hot share. A
 * replicated table has one shard.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_plan_get_hot_bytes(const embq_plan *plan, int64_t index, int64_t shard,
                                             int64_t *hot_bytes);

/* Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_plan_get_cost(const embq_plan *plan, int32_t rank, embq_rank_cost *cost);

/* Converts every table as embq_model_shard does, to what `rank` holds of it: its own shards lie on
 * `device`, and those of other ranks on meta. The plan has each table under one of its names.
 * Borrows; blocks; one thread for each model. */
EMBQ_API embq_status embq_model_place(embq_model *model, const embq_plan *plan, int32_t rank,
                                      embq_device device);

#ifdef __cplusplus
}
#endif
#endif

/* A plan's insides. */
#ifndef EMBQ_PLAN_PLAN_H
#define EMBQ_PLAN_PLAN_H

#include "embq/plan.h"
#include "host/base/name_index.h"
#include "host/format/formats.h"
#include "host/plan/regions.h"

#include <stdatomic.h>

/* The rank of a replicated table's one shard. */
enum { EMBQ_EVERY_RANK = -1 };

typedef struct embq_planned_table {
  char *name;
  int64_t rows;
  embq_row_shape shape;
  embq_placement placement;
  double ids_per_bag;
  int64_t id_capacity; /* 0 if it follows from ids_per_bag */
  int64_t features;
  double hot_share; /* 0 if all its rows lie on the device */
  bool has_given_share;
  double skew;
  int64_t shard_count; /* 0 until it is placed */
  int32_t *ranks;
  int64_t *sizes;
  embq_region *regions;
} embq_planned_table;

/* In bytes. They are doubles, since absurd inputs must not overflow. */
typedef struct embq_cost {
  double shards;
  double table;
  double buffer;
  double read;
  double sent;
  double received;
  double fetched; /* the public read_cost */
  double host;
  double missed;
  /* What it serves for one rank's batch, on which a lookup has limits. */
  double requests;
  double results;
  double unencoded;
} embq_cost;

struct embq_plan {
  _Atomic int64_t borrowers; /* lookups, which keep it past its owner's embq_plan_free */
  embq_plan_options options; /* with every default filled in, and memory only in the array */
  int64_t *memory;           /* for each rank; NULL if there is no limit */
  embq_planned_table *tables;
  int64_t count;
  embq_name_index names;
  uint64_t fingerprint; /* what embq_plan_fingerprint gave once it was made */
  embq_cost *costs;     /* for each rank of a group */
  bool ignores_limits;  /* of a lookup's batch */
  bool has_hot_rows;    /* as any of its tables now has */
  int64_t (*table_bytes)(embq_row_shape shape, int64_t rows); /* on the plan's kind of device */
};

/* Each list ends with NULL, and has "" for a value with no name. */
extern const char *const embq_placement_names[];
extern const char *const embq_wire_names[];

/* Whether they come from a program that was built before plans had groups. It takes a shard's rank
 * for its only holder, and may rely on a plan that no one lookup could run. */
static inline bool embq_predates_groups(const embq_plan_options *options) {
  return options && options->struct_size <= offsetof(embq_plan_options, host_memory_bytes);
}

/* The next two functions check and copy the caller's structs. options.group_ranks stays 0 if the
 * planner is to choose. */
embq_status embq_plan_set_options(embq_plan *plan, const embq_plan_options *options);
embq_status embq_plan_set_tables(embq_plan *plan, const embq_plan_table *tables, int64_t count);

/* Gives a table `count` shards, less those with no columns. `ranks` is NULL for a replicated one,
 * and `sizes` for even ones. */
embq_status embq_plan_cut(embq_planned_table *table, embq_placement placement, int64_t count,
                          const int32_t *ranks, const int64_t *sizes);

/* The most ids that one of its features has in a batch of `samples`. */
int64_t embq_table_capacity(const embq_planned_table *table, int64_t samples);

/* Whether a shard is ever asked for rows. A table with none keeps its first, to give zeros. */
static inline bool embq_shard_serves(const embq_planned_table *table, int64_t shard) {
  return table->regions[shard].rows > 0 ||
         (table->rows == 0 && (shard == 0 || table->placement == EMBQ_PLACE_COLUMN));
}

static inline int32_t embq_rank_in_group(const embq_plan *plan, int32_t rank) {
  return rank % plan->options.group_ranks;
}

/* `rank` is within its group. */
static inline bool embq_rank_holds(const embq_planned_table *table, int64_t shard, int32_t rank) {
  return table->ranks[shard] == rank || table->ranks[shard] == EMBQ_EVERY_RANK;
}

/* The device memory of one of its shards, if it has a hot share; and otherwise 0. */
int64_t embq_planned_hot_bytes(const embq_plan *plan, const embq_planned_table *table,
                               int64_t shard);

/* A shard's sets of hot rows. With none it lies all on the device, which takes no more memory. */
int64_t embq_planned_sets(const embq_plan *plan, const embq_planned_table *table, int64_t rows,
                          embq_row_shape shape);

static inline int64_t embq_planned_stride(const embq_plan *plan, embq_row_shape shape) {
  return plan->table_bytes(shape, 1) - plan->table_bytes(shape, 0);
}

/* Fails unless the plan has exactly one of the names. */
embq_status embq_plan_find(const embq_plan *plan, const char *name, const char *const *aliases,
                           int64_t alias_count, const embq_planned_table **table);

/* Fails, naming both, unless the plan's table has this shape. */
embq_status embq_plan_check_shape(const embq_planned_table *table, embq_format format, int64_t rows,
                                  int64_t dim);

embq_status embq_plan_check_rank(const embq_plan *plan, int32_t rank);

/* Of where everything lies, and how results travel. */
uint64_t embq_plan_fingerprint(const embq_plan *plan);

#endif

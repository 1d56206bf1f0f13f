/* A plan's insides. */
#ifndef EMBQ_PLAN_PLAN_H
#define EMBQ_PLAN_PLAN_H

#include "embq/plan.h"
#include "host/base/name_index.h"
#include "host/format/formats.h"
#include "host/plan/regions.h"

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
  double fetched; /* as `read`, with each row at least what a GPU fetches */
} embq_cost;

struct embq_plan {
  embq_plan_options options; /* with every default filled in, and memory only in the array */
  int64_t *memory;           /* for each rank; NULL if there is no limit */
  embq_planned_table *tables;
  int64_t count;
  embq_name_index names;
  uint64_t fingerprint; /* what embq_plan_fingerprint gave once it was made */
  embq_cost *costs;     /* for each rank */
  int64_t (*table_bytes)(embq_row_shape shape, int64_t rows); /* on the plan's kind of device */
};

/* Each list ends with NULL, and has "" for a value with no name. */
extern const char *const embq_placement_names[];
extern const char *const embq_wire_names[];

/* The next two functions check and copy the caller's structs. */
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

static inline bool embq_rank_holds(const embq_planned_table *table, int64_t shard, int32_t rank) {
  return table->ranks[shard] == rank || table->ranks[shard] == EMBQ_EVERY_RANK;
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

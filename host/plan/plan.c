/* Checking and holding what a plan is made from. */
#include "host/plan/plan.h"

#include "embq/lookup.h"
#include "host/base/error.h"
#include "host/base/fingerprint.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/format/hot_image.h"
#include "host/format/portable.h"
#include "host/format/traits.h"
#include "host/plan/groups.h"
#include "host/plan/messages.h"
#include "host/plan/sharding.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DEFAULT_BATCH = 8192, MOST_BATCH = 1 << 28 };

const char *const embq_placement_names[] = {"auto", "replicate", "table", "row", "column", NULL};
const char *const embq_wire_names[] = {"", "fp32", "fp16", "bf16", "int8", NULL};

static embq_status check_range(const char *what, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most)
    return EMBQ_FAIL_ARGUMENT("%s is %" PRId64 ", outside %" PRId64 " to %" PRId64, what, value,
                              least, most);
  return EMBQ_OK;
}

static embq_status copy_memory(embq_plan *plan) {
  embq_plan_options *options = &plan->options;
  if (options->memory_bytes && options->rank_memory_bytes)
    return EMBQ_FAIL_ARGUMENT("memory_bytes and rank_memory_bytes are both set");
  if (!options->memory_bytes && !options->rank_memory_bytes)
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(plan->memory, embq_alloc_array(options->ranks, sizeof *plan->memory));
  for (int32_t rank = 0; rank < options->ranks; rank++) {
    plan->memory[rank] =
        options->rank_memory_bytes ? options->rank_memory_bytes[rank] : options->memory_bytes;
    EMBQ_TRY(check_range("a rank's memory", plan->memory[rank], 1, INT64_MAX));
  }
  options->memory_bytes = 0;
  options->rank_memory_bytes = plan->memory;
  return EMBQ_OK;
}

static embq_status settle_training(embq_plan_options *options) {
  if (options->group_ranks && options->group_ranks != options->ranks)
    return EMBQ_FAIL_ARGUMENT("a plan for training has one group, not groups of %d ranks",
                              options->group_ranks);
  if (options->host_memory_bytes)
    return EMBQ_FAIL_ARGUMENT("a plan for training has no hot rows, and so takes no host memory");
  options->group_ranks = options->ranks;
  return EMBQ_OK;
}

embq_status embq_plan_set_options(embq_plan *plan, const embq_plan_options *options) {
  embq_plan_options *ours = &plan->options;
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, options, "options"));
  EMBQ_TRY_FLAGS(ours->flags, EMBQ_PLAN_WEIGHTED | EMBQ_PLAN_SEPARATE_LOOKUPS | EMBQ_PLAN_TRAINING);
  plan->ignores_limits |= (ours->flags & EMBQ_PLAN_SEPARATE_LOOKUPS) != 0;
  ours->group_ranks = embq_predates_groups(options) ? ours->ranks : ours->group_ranks;
  ours->wire = ours->wire ? ours->wire : EMBQ_WIRE_FP32;
  ours->batch = ours->batch ? ours->batch : DEFAULT_BATCH;
  ours->device_kind = ours->device_kind ? ours->device_kind : EMBQ_DEVICE_CUDA;
  EMBQ_TRY(check_range("the number of ranks", ours->ranks, 1, EMBQ_MAX_RANKS));
  EMBQ_TRY(check_range("the batch", ours->batch, 1, MOST_BATCH));
  EMBQ_TRY(check_range("the embq_wire", ours->wire, EMBQ_WIRE_FP32, EMBQ_WIRE_INT8));
  if (ours->device_kind != EMBQ_DEVICE_CPU && ours->device_kind != EMBQ_DEVICE_CUDA)
    return EMBQ_FAIL_ARGUMENT("a plan is for the CPU or for CUDA");
  EMBQ_TRY(check_range("the host memory", ours->host_memory_bytes, 0, INT64_MAX));
  if (ours->host_memory_bytes && ours->device_kind == EMBQ_DEVICE_CPU)
    return EMBQ_FAIL_ARGUMENT(
        "host memory is for the hot rows of GPUs, but the plan is for the CPU");
  EMBQ_TRY(check_range("the GPUs of a host", ours->gpus_per_host, 0, EMBQ_MAX_RANKS));
  EMBQ_TRY(embq_check_group_ranks(ours));
  if (ours->flags & EMBQ_PLAN_TRAINING)
    EMBQ_TRY(settle_training(ours));
  return copy_memory(plan);
}

embq_status embq_plan_cut(embq_planned_table *table, embq_placement placement, int64_t count,
                          const int32_t *ranks, const int64_t *sizes) {
  EMBQ_TRY_ALLOC(table->ranks, embq_alloc_array(count, sizeof *table->ranks));
  EMBQ_TRY_ALLOC(table->sizes, embq_alloc_array(count, sizeof *table->sizes));
  EMBQ_TRY_ALLOC(table->regions, embq_alloc_array(count, sizeof *table->regions));
  table->placement = placement;
  const bool by_column = placement == EMBQ_PLACE_COLUMN;
  const int64_t dim = table->shape.dim;
  const embq_sharding even = {.kind = by_column ? EMBQ_SHARD_COLUMN : EMBQ_SHARD_ROW,
                              .count = by_column && !sizes ? embq_min(count, dim) : count};
  for (int64_t given = 0, start = 0; given < even.count; given++) {
    const embq_region region = embq_shard_region(&even, table->rows, dim, given);
    const int64_t size = sizes ? sizes[given] : by_column ? region.columns : region.rows;
    if (by_column && size == 0)
      continue;
    const int64_t shard = table->shard_count++;
    table->ranks[shard] = ranks ? ranks[given] : EMBQ_EVERY_RANK;
    table->sizes[shard] = size;
    table->regions[shard] =
        by_column ? (embq_region){0, table->rows, start, size} : (embq_region){start, size, 0, dim};
    start += size;
  }
  return EMBQ_OK;
}

int64_t embq_table_capacity(const embq_planned_table *table, int64_t samples) {
  return table->id_capacity ? table->id_capacity : embq_id_capacity(samples, table->ids_per_bag);
}

int64_t embq_planned_sets(const embq_plan *plan, const embq_planned_table *table, int64_t rows,
                          embq_row_shape shape) {
  if (table->hot_share == 0)
    return 0;
  const int64_t sets = (int64_t)ceil(table->hot_share * (double)rows / EMBQ_SET_SLOTS);
  return embq_hot_bytes(sets, embq_planned_stride(plan, shape)) < plan->table_bytes(shape, rows)
             ? sets
             : 0;
}

int64_t embq_planned_hot_bytes(const embq_plan *plan, const embq_planned_table *table,
                               int64_t shard) {
  const int64_t rows = table->regions[shard].rows;
  const embq_row_shape shape = embq_narrow_shape(table->shape, table->regions[shard].columns);
  const int64_t sets = embq_planned_sets(plan, table, rows, shape);
  return sets > 0               ? embq_hot_bytes(sets, embq_planned_stride(plan, shape))
         : table->hot_share > 0 ? plan->table_bytes(shape, rows)
                                : 0;
}

static embq_status check_owner(const embq_plan *plan, int32_t rank) {
  const int32_t group = plan->options.group_ranks;
  if (group && group < plan->options.ranks && rank >= group)
    return EMBQ_FAIL_ARGUMENT("there is no rank %d in a group of %d", rank, group);
  return embq_plan_check_rank(plan, rank);
}

static embq_status set_hot_rows(const embq_plan *plan, embq_planned_table *table,
                                const embq_plan_table *given) {
  if (!(given->hot_share >= 0 && given->hot_share <= 1))
    return EMBQ_FAIL_ARGUMENT("hot_share is %g, outside 0 to 1", given->hot_share);
  if (!(given->skew >= 0 && given->skew <= 10))
    return EMBQ_FAIL_ARGUMENT("skew is %g, and must be above 0 and at most 10", given->skew);
  table->has_given_share = given->hot_share > 0;
  table->hot_share = given->hot_share < 1 ? given->hot_share : 0;
  table->skew = given->skew > 0 ? given->skew : 1;
  if (table->hot_share > 0 && !plan->options.host_memory_bytes)
    return EMBQ_FAIL_ARGUMENT("it has a hot_share, but the plan has no host memory for its rows");
  return EMBQ_OK;
}

static embq_status check_shards(const embq_plan *plan, const embq_plan_table *given) {
  const bool by_column = given->placement == EMBQ_PLACE_COLUMN;
  const char *unit = by_column ? "columns" : "rows";
  const int64_t whole = by_column ? given->dim : given->rows;
  if (given->placement == EMBQ_PLACE_AUTO || given->placement == EMBQ_PLACE_REPLICATE)
    return EMBQ_FAIL_ARGUMENT("it lists shards, so its kind must be table, row or column");
  if (!given->ranks)
    return EMBQ_FAIL_ARGUMENT("its shards have sizes, so they need ranks too");
  if (given->placement == EMBQ_PLACE_TABLE && given->shard_count > 1)
    return EMBQ_FAIL_ARGUMENT("a whole table lies on one rank, not %" PRId64, given->shard_count);
  EMBQ_TRY(check_range("the number of its shards", given->shard_count, 1, EMBQ_MAX_SHARDS));
  int64_t total = 0;
  for (int64_t shard = 0; shard < given->shard_count; shard++) {
    EMBQ_TRY_AS(check_owner(plan, given->ranks[shard]), "shard %" PRId64, shard);
    if (given->sizes) {
      EMBQ_TRY_AS(check_range("its size", given->sizes[shard], 0, whole), "shard %" PRId64, shard);
      total = embq_capped_add(total, given->sizes[shard]);
    }
  }
  if (given->sizes && total != whole)
    return EMBQ_FAIL_ARGUMENT("its shards have %" PRId64 " %s, but it has %" PRId64, total, unit,
                              whole);
  return EMBQ_OK;
}

static embq_status set_table(const embq_plan *plan, embq_planned_table *table,
                             const embq_plan_table *given) {
  EMBQ_TRY_ALLOC(table->name, embq_copy_text(given->name));
  EMBQ_TRY(embq_make_row_shape(given->format, given->dim, &table->shape));
  EMBQ_TRY(
      check_range("the number of rows", given->rows, 0, INT64_MAX / 256 / table->shape.row_bytes));
  EMBQ_TRY(check_range("the number of features", given->features, 0, EMBQ_MAX_FEATURES));
  EMBQ_TRY(check_range("the embq_placement", given->placement, 0, EMBQ_PLACE_COLUMN));
  if (given->placement == EMBQ_PLACE_COLUMN)
    EMBQ_TRY(embq_check_splits_by_column(given->format));
  if (plan->options.flags & EMBQ_PLAN_TRAINING)
    EMBQ_TRY(embq_check_can_be_trained(given->format));
  if (!(given->ids_per_bag >= 0 && given->ids_per_bag <= EMBQ_MAX_BATCH_LENGTH))
    return EMBQ_FAIL_ARGUMENT("ids_per_bag is %g", given->ids_per_bag);
  EMBQ_TRY(check_range("id_capacity", given->id_capacity, 0, EMBQ_MAX_ID_CAPACITY));
  EMBQ_TRY(set_hot_rows(plan, table, given));
  table->id_capacity = given->id_capacity;
  table->rows = given->rows;
  table->placement = given->placement;
  table->ids_per_bag = given->ids_per_bag > 0 ? given->ids_per_bag : 1;
  table->features = embq_max(given->features, 1);
  if (!given->shard_count && !given->ranks && !given->sizes)
    return EMBQ_OK;
  EMBQ_TRY(check_shards(plan, given));
  return embq_plan_cut(table, given->placement, given->shard_count, given->ranks, given->sizes);
}

embq_status embq_plan_set_tables(embq_plan *plan, const embq_plan_table *tables, int64_t count) {
  if (count < 1 || !tables)
    return EMBQ_FAIL_ARGUMENT("there are no tables");
  EMBQ_TRY(embq_check_table_count(count, EMBQ_ERROR_ARGUMENT));
  EMBQ_TRY_ALLOC(plan->tables, embq_alloc_array(count, sizeof *plan->tables));
  const size_t stride = tables->struct_size;
  for (int64_t index = 0; index < count; index++) {
    embq_plan_table given;
    EMBQ_TRY_AS(embq_struct_read(&given, sizeof given,
                                 (const char *)tables + (size_t)index * stride, "embq_plan_table"),
                "table %" PRId64, index);
    if (given.struct_size != stride || !given.name)
      return EMBQ_FAIL_ARGUMENT("table %" PRId64 " has %s", index,
                                given.name ? "another struct_size than table 0" : "no name");
    EMBQ_TRY(embq_check_table_name(given.name, EMBQ_ERROR_ARGUMENT));
    EMBQ_TRY(embq_name_index_add(&plan->names, given.name, index, EMBQ_ERROR_ARGUMENT));
    EMBQ_TRY_AS(set_table(plan, &plan->tables[plan->count++], &given), "table '%s'", given.name);
    if (given.placement > EMBQ_PLACE_REPLICATE && !plan->options.group_ranks)
      plan->options.group_ranks = plan->options.ranks;
  }
  return EMBQ_OK;
}

void embq_plan_free(embq_plan *plan) {
  if (!plan || atomic_fetch_sub(&plan->borrowers, 1) > 0)
    return;
  for (int64_t index = 0; index < plan->count; index++) {
    free(plan->tables[index].name);
    free(plan->tables[index].ranks);
    free(plan->tables[index].sizes);
    free(plan->tables[index].regions);
  }
  embq_name_index_free(&plan->names);
  free(plan->tables);
  free(plan->memory);
  free(plan->costs);
  free(plan);
}

embq_status embq_plan_find(const embq_plan *plan, const char *name, const char *const *aliases,
                           int64_t alias_count, const embq_planned_table **table) {
  int64_t index = embq_name_index_find(&plan->names, name);
  for (int64_t alias = 0; alias < alias_count; alias++) {
    const int64_t other = embq_name_index_find(&plan->names, aliases[alias]);
    if (index >= 0 && other >= 0 && other != index)
      return EMBQ_FAIL_ARGUMENT("the plan has both '%s' and '%s', which are one table",
                                plan->tables[index].name, aliases[alias]);
    index = embq_max(index, other);
  }
  if (index < 0)
    return EMBQ_FAIL_ARGUMENT("the plan has no table '%s'", name);
  *table = &plan->tables[index];
  return EMBQ_OK;
}

embq_status embq_plan_check_shape(const embq_planned_table *table, embq_format format, int64_t rows,
                                  int64_t dim) {
  if (table->shape.format == format && table->rows == rows && table->shape.dim == dim)
    return EMBQ_OK;
  return EMBQ_FAIL_ARGUMENT("table '%s' is %s [%" PRId64 ", %" PRId64
                            "], but the plan has %s [%" PRId64 ", %d]",
                            table->name, embq_format_name(format), rows, dim,
                            embq_format_name(table->shape.format), table->rows, table->shape.dim);
}

embq_status embq_plan_check_rank(const embq_plan *plan, int32_t rank) {
  if (rank < 0 || rank >= plan->options.ranks)
    return EMBQ_FAIL_ARGUMENT("there is no rank %d: the plan has %d", rank, plan->options.ranks);
  return EMBQ_OK;
}

uint64_t embq_plan_fingerprint(const embq_plan *plan) {
  uint64_t fingerprint = 0;
  embq_mix(&fingerprint, plan->options.wire);
  embq_mix(&fingerprint, plan->options.group_ranks);
  for (const embq_planned_table *table = plan->tables; table < plan->tables + plan->count;
       table++) {
    embq_mix_text(&fingerprint, table->name);
    embq_mix(&fingerprint, table->rows);
    embq_mix(&fingerprint, table->shape.dim);
    embq_mix(&fingerprint, table->shape.format);
    embq_mix(&fingerprint, table->placement);
    for (int64_t shard = 0; shard < table->shard_count; shard++) {
      embq_mix(&fingerprint, table->ranks[shard]);
      embq_mix(&fingerprint, table->sizes[shard]);
    }
  }
  return fingerprint;
}

int64_t embq_plan_count(const embq_plan *plan) {
  return plan ? plan->count : 0;
}

embq_status embq_plan_get_table(const embq_plan *plan, int64_t index, embq_plan_table *table) {
  EMBQ_REQUIRE(plan);
  EMBQ_TRY(check_range("the table's index", index, 0, plan->count - 1));
  const embq_planned_table *own = &plan->tables[index];
  const bool has_shards = own->placement != EMBQ_PLACE_REPLICATE;
  const embq_plan_table ours = {.name = own->name,
                                .rows = own->rows,
                                .dim = own->shape.dim,
                                .format = own->shape.format,
                                .placement = own->placement,
                                .ids_per_bag = own->ids_per_bag,
                                .id_capacity = own->id_capacity,
                                .features = own->features,
                                .shard_count = has_shards ? own->shard_count : 0,
                                .ranks = has_shards ? own->ranks : NULL,
                                .sizes = has_shards ? own->sizes : NULL,
                                .hot_share = own->hot_share > 0 ? own->hot_share : 1,
                                .skew = own->skew};
  return embq_struct_write(table, &ours, sizeof ours, "table");
}

embq_status embq_plan_get_hot_bytes(const embq_plan *plan, int64_t index, int64_t shard,
                                    int64_t *hot_bytes) {
  EMBQ_REQUIRE(plan);
  EMBQ_REQUIRE(hot_bytes);
  EMBQ_TRY(check_range("the table's index", index, 0, plan->count - 1));
  EMBQ_TRY(check_range("the shard's index", shard, 0, plan->tables[index].shard_count - 1));
  *hot_bytes = embq_planned_hot_bytes(plan, &plan->tables[index], shard);
  return EMBQ_OK;
}

embq_status embq_plan_get_options(const embq_plan *plan, embq_plan_options *options) {
  EMBQ_REQUIRE(plan);
  return embq_struct_write(options, &plan->options, sizeof plan->options, "options");
}

#include "host/triton/placement.h"

#include "host/plugin/failure.h"

#include <math.h>

/* The planner replicates tables until its memory is full. But a full save is staged beside the rows
 * that it replaces, so the planner gets the second share only if the first is too little. */
static const double MEMORY_SHARES[] = {0.45, 0.9};

embq_status triton_read_plan(embq_plan **plan, const char *json, const triton_cluster *cluster) {
  TRY_EMBQ(embq_plan_from_json(plan, json, NULL));
  embq_plan_options options = {.struct_size = sizeof options};
  TRY_EMBQ(embq_plan_get_options(*plan, &options));
  if (options.ranks != cluster->ranks)
    return FAIL_ARGUMENT("it is for %d ranks, but there are %d devices", options.ranks,
                         cluster->ranks);
  if (cluster->ranks == 1 && options.host_memory_bytes)
    return FAIL_ARGUMENT(
        "one device takes no plan; give its hot rows with the parameter hot_bytes");
  if (cluster->ranks == 1) {
    embq_plan_free(*plan);
    *plan = NULL;
  }
  return EMBQ_OK;
}

typedef struct planning {
  embq_plan_table *tables; /* for each of the checkpoint's, and then only those that are used */
  int64_t count;
  int64_t *memories;
} planning;

static embq_status list_tables(planning *work, const triton_features *features,
                               const embq_checkpoint *checkpoint, embq_placement placement) {
  TRY_CALLOC(work->tables, embq_checkpoint_count(checkpoint));
  for (const triton_feature *feature = features->items; feature < features->items + features->count;
       feature++) {
    embq_checkpoint_entry entry = {.struct_size = sizeof entry};
    TRY_EMBQ(embq_checkpoint_get_entry(checkpoint, feature->entry, &entry));
    embq_plan_table *table = &work->tables[feature->entry];
    *table = (embq_plan_table){sizeof *table,
                               entry.name,
                               entry.rows,
                               entry.dim,
                               entry.format,
                               placement,
                               fmax(table->ids_per_bag, feature->lookup.ids_per_bag),
                               table->features + 1,
                               .id_capacity = feature->max_ids > table->id_capacity
                                                  ? feature->max_ids
                                                  : table->id_capacity};
  }
  for (int64_t index = 0; index < embq_checkpoint_count(checkpoint); index++)
    if (work->tables[index].name)
      work->tables[work->count++] = work->tables[index];
  return EMBQ_OK;
}

static embq_status plan_within(embq_plan **plan, const planning *work,
                               const triton_cluster *cluster, double share) {
  const embq_device_kind kind = cluster->devices->kind;
  for (int32_t rank = 0; rank < cluster->ranks; rank++) {
    embq_device_info info = {.struct_size = sizeof info};
    const embq_device place = cluster->keeps_rows_on_host ? embq_cpu() : cluster->devices[rank];
    TRY_EMBQ(embq_device_get_info(place, &info));
    work->memories[rank] = (int64_t)(share * (double)info.memory_bytes) /
                           (place.kind == EMBQ_DEVICE_CPU ? cluster->ranks : 1);
  }
  const embq_plan_options options = {sizeof options,
                                     cluster->ranks,
                                     .batch = cluster->max_samples,
                                     .rank_memory_bytes = work->memories,
                                     EMBQ_PLAN_WEIGHTED,
                                     kind};
  return plugin_adopt_error(embq_plan_create(plan, work->tables, work->count, &options));
}

static embq_status choose_plan(embq_plan **plan, planning *work, const triton_cluster *cluster) {
  TRY_CALLOC(work->memories, cluster->ranks);
  const embq_status status = plan_within(plan, work, cluster, MEMORY_SHARES[0]);
  return status == EMBQ_ERROR_MEMORY ? plan_within(plan, work, cluster, MEMORY_SHARES[1]) : status;
}

embq_status triton_make_plan(embq_plan **plan, const triton_features *features,
                             const embq_checkpoint *checkpoint, embq_placement placement,
                             const triton_cluster *cluster) {
  planning work = {0};
  embq_status status = list_tables(&work, features, checkpoint, placement);
  if (status == EMBQ_OK)
    status = choose_plan(plan, &work, cluster);
  free(work.tables);
  free(work.memories);
  return status;
}

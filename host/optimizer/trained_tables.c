#include "host/optimizer/trained_tables.h"

#include "host/base/memory.h"
#include "host/base/wording.h"
#include "host/format/traits.h"
#include "host/lookup/sharded_lookup.h"
#include "host/table/table_mapping.h"

#include <inttypes.h>
#include <stdlib.h>

enum { TRAINER_RANK_SHIFT = 32 };

static embq_status choose_remainder(const embq_storage *table, int64_t asked, int64_t *rows) {
  const embq_encoding encoding = table->shape.encoding;
  const char *format = embq_format_name(table->shape.format);
  if (asked < EMBQ_ALL_ROWS)
    return EMBQ_FAIL_ARGUMENT("remainder_rows is %" PRId64, asked);
  if (asked > 0 && !embq_is_affine(encoding))
    return EMBQ_FAIL_ARGUMENT("remainder_rows is %" PRId64 ", but %s keeps no remainder", asked,
                              format);
  *rows = !embq_is_affine(encoding) ? 0
          : asked == EMBQ_ALL_ROWS  ? table->rows
                                    : embq_min(asked, table->rows);
  if (embq_needs_remainder(encoding) && *rows < table->rows)
    return EMBQ_FAIL_ARGUMENT("remainder_rows is %" PRId64 ", but %s does not learn without a "
                              "remainder for every row",
                              asked, format);
  return EMBQ_OK;
}

/* Ranks that are threads could be given one copy of a replicated table, and each would update it.
 */
static embq_status claim(embq_held_shard *shard, int32_t rank) {
  int64_t trainers = shard->dense->trainers;
  int64_t count;
  do {
    count = (uint32_t)trainers;
    if (count > 0 && trainers >> TRAINER_RANK_SHIFT != rank)
      return EMBQ_FAIL_ARGUMENT("rank %d trains the same memory; give each rank its own copy",
                                (int)(trainers >> TRAINER_RANK_SHIFT));
  } while (!atomic_compare_exchange_weak(&shard->dense->trainers, &trainers,
                                         (int64_t)rank << TRAINER_RANK_SHIFT | (count + 1)));
  shard->is_claimed = true;
  return EMBQ_OK;
}

static embq_status hold(embq_optimizer *optimizer, embq_trained_table *trained,
                        embq_held_shard shard, embq_address_index *memories) {
  const embq_storage *storage = &shard.dense->storage;
  if (storage->memory_kind == EMBQ_MEMORY_MAPPED)
    return EMBQ_FAIL_ARGUMENT("a table that is mapped from a file cannot be trained; load it "
                              "without %s",
                              embq_worded("EMBQ_LOAD_MAP", "--map", "mmap=True"));
  if (shard.dense->hot)
    return EMBQ_FAIL_ARGUMENT("a table with hot rows cannot be trained; all its rows must lie on "
                              "the GPU");
  if (embq_address_index_find(memories, storage->memory) >= 0)
    return EMBQ_FAIL_ARGUMENT("it shares its memory with another table; features that share rows "
                              "must be given the same table");
  EMBQ_TRY(embq_address_index_add(memories, storage->memory, 0));
  EMBQ_TRY(embq_lock_set_add(&optimizer->locks, shard.dense, EMBQ_TO_WRITE));
  embq_held_shard *held = &trained->shards[trained->shard_count++];
  *held = shard;
  optimizer->common.shard_count++;
  return optimizer->sharding ? claim(held, optimizer->sharding->rank) : EMBQ_OK;
}

static embq_status hold_shards(embq_optimizer *optimizer, embq_trained_table *trained,
                               embq_address_index *memories) {
  const embq_table *table = trained->table;
  const embq_planned_table *planned = trained->planned;
  const int64_t count = planned ? planned->shard_count : table->part_count;
  EMBQ_TRY_ALLOC(trained->shards, embq_alloc_array(count, sizeof *trained->shards));
  for (int64_t number = 0; number < count; number++) {
    const embq_region place = planned ? planned->regions[number] : table->parts[number].place;
    if (place.rows == 0 ||
        (planned && !embq_rank_holds(planned, number, optimizer->sharding->rank)))
      continue;
    embq_held_shard shard = {.place = place, .number = number};
    if (planned)
      EMBQ_TRY(embq_find_own_shard(table, &place, optimizer->lookup->rules.device, &shard.dense));
    else
      shard.dense = table->parts[number].dense;
    EMBQ_TRY(hold(optimizer, trained, shard, memories));
  }
  return table->map ? embq_lock_set_add(&optimizer->locks, embq_mapping_guard(table), EMBQ_TO_READ)
                    : EMBQ_OK;
}

static embq_status add_feature(embq_optimizer *optimizer, int32_t index, int64_t asked,
                               embq_address_index *memories) {
  const embq_lookup *lookup = optimizer->lookup;
  embq_table *table = lookup->features[index].table;
  if (lookup->features[index].pooling == EMBQ_POOLING_MAX)
    return EMBQ_FAIL_ARGUMENT("max pooling cannot be trained; use sum, mean or none");
  EMBQ_TRY(embq_check_can_be_trained(table->storage.shape.format));
  int64_t remainder_rows;
  EMBQ_TRY(choose_remainder(&table->storage, asked, &remainder_rows));
  const int64_t known = embq_address_index_find(&optimizer->table_index, table);
  const int64_t number = known < 0 ? optimizer->table_count++ : known;
  embq_trained_table *trained = &optimizer->tables[number];
  if (known < 0) {
    *trained = (embq_trained_table){table, NULL, index, optimizer->options.seed + (uint64_t)number,
                                    .remainder_rows = remainder_rows};
    EMBQ_TRY(embq_address_index_add(&optimizer->table_index, table, number));
    if (lookup->plan)
      EMBQ_TRY(embq_plan_find(lookup->plan, table->name, NULL, 0, &trained->planned));
    EMBQ_TRY(hold_shards(optimizer, trained, memories));
  }
  optimizer->table_of_feature[index] = number;
  if (remainder_rows != trained->remainder_rows)
    return EMBQ_FAIL_ARGUMENT("its remainder_rows differ from those of feature %d, which has the "
                              "same table",
                              trained->feature);
  return EMBQ_OK;
}

embq_status embq_list_trained_tables(embq_optimizer *optimizer, const int64_t *remainder_rows) {
  const int64_t count = optimizer->lookup->spec.feature_count;
  EMBQ_TRY_ALLOC(optimizer->tables, embq_alloc_array(count, sizeof *optimizer->tables));
  EMBQ_TRY_ALLOC(optimizer->table_of_feature, embq_alloc_array(count, sizeof(int64_t)));
  embq_address_index memories = {0};
  embq_status status = EMBQ_OK;
  for (int32_t index = 0; index < count && status == EMBQ_OK; index++) {
    status = add_feature(optimizer, index, remainder_rows ? remainder_rows[index] : EMBQ_ALL_ROWS,
                         &memories);
    if (status != EMBQ_OK)
      embq_prefix_feature(optimizer->lookup, index);
  }
  embq_address_index_free(&memories);
  embq_lock_set_sort(&optimizer->locks);
  return status;
}

typedef struct ranked_shard {
  embq_trained_table *trained;
  embq_held_shard *held;
  int64_t class;
} ranked_shard;

/* A kernel serves one format, and sizes its teams of threads by a power of two. */
static int64_t class_of(const embq_trained_table *trained, const embq_held_shard *held) {
  enum { WIDTHS = 32 };
  const int64_t kind = embq_is_cut(trained) * EMBQ_FORMAT_COUNT + held->dense->storage.shape.format;
  return kind * WIDTHS + embq_key_bits((uint32_t)embq_min(embq_max(held->place.columns, 32), 512));
}

/* A table's row shards stay together, so that on one device its keys follow its rows. */
static int by_class(const void *left, const void *right) {
  const ranked_shard *a = left;
  const ranked_shard *b = right;
  if (a->class != b->class)
    return a->class < b->class ? -1 : 1;
  if (a->trained != b->trained)
    return a->trained < b->trained ? -1 : 1;
  return (a->held > b->held) - (a->held < b->held);
}

static embq_status describe(embq_optimizer *optimizer, const embq_scope *scope,
                            const ranked_shard *shard, embq_trained_shard *facts) {
  const embq_region *place = &shard->held->place;
  const embq_storage *storage = &shard->held->dense->storage;
  const embq_device_layout layout = scope->backend->device->layout(storage->shape);
  const uint32_t first_key = optimizer->common.key_count;
  *facts = (embq_trained_shard){
      .row_zero = storage->memory + layout.leading_bytes,
      .remainder_rows =
          embq_min(embq_max(shard->trained->remainder_rows - place->first_row, 0), place->rows),
      .first_row = place->first_row,
      .first_column = (int32_t)place->first_column,
      .dim = shard->trained->table->storage.shape.dim,
      .shape = storage->shape,
      .stride_bytes = (int32_t)layout.row_stride_bytes,
      .first_key = first_key,
      .end_key = first_key + (uint32_t)place->rows,
      .feature = shard->trained->feature};
  shard->held->facts = facts;
  optimizer->common.key_count = facts->end_key;
  EMBQ_TRY(embq_allocate_filled(&optimizer->state, scope,
                                embq_keeps_sums(optimizer) * place->rows * (int64_t)sizeof(float),
                                0, (void *)&facts->sums));
  return embq_allocate_filled(&optimizer->state, scope,
                              facts->remainder_rows * embq_pad_columns(storage->shape.dim), 0,
                              (void *)&facts->remainder);
}

static embq_status describe_all(embq_optimizer *optimizer, const embq_scope *scope,
                                ranked_shard *order) {
  embq_step_job *job = &optimizer->common;
  int64_t count = 0;
  int64_t rows = 0;
  for (embq_trained_table *trained = optimizer->tables;
       trained < optimizer->tables + optimizer->table_count; trained++)
    for (embq_held_shard *held = trained->shards; held < trained->shards + trained->shard_count;
         held++) {
      order[count++] = (ranked_shard){trained, held, class_of(trained, held)};
      rows = embq_capped_add(rows, held->place.rows);
    }
  if (rows >= EMBQ_NO_KEY)
    return EMBQ_FAIL_ARGUMENT("this rank would train %" PRId64
                              " rows, and one trains under %" PRIu32
                              "; spread the tables over more ranks",
                              rows, EMBQ_NO_KEY);
  qsort(order, (size_t)count, sizeof *order, by_class);
  for (int32_t index = 0; index < count; index++) {
    embq_trained_shard *facts = &optimizer->facts[index];
    EMBQ_TRY_AS(describe(optimizer, scope, &order[index], facts), "the state of '%s'",
                embq_table_label(order[index].trained->table));
    if (index == 0 || order[index].class != order[index - 1].class)
      optimizer->classes[job->class_count++] =
          (embq_shard_class){index, 0, 0, facts->shape.format, embq_is_cut(order[index].trained)};
    embq_shard_class *class = &optimizer->classes[job->class_count - 1];
    class->shard_count++;
    class->columns = (int32_t)embq_max(class->columns, facts->shape.dim);
  }
  return EMBQ_OK;
}

embq_status embq_allocate_state(embq_optimizer *optimizer, const embq_scope *scope) {
  embq_step_job *job = &optimizer->common;
  const int64_t count = job->shard_count;
  EMBQ_TRY_ALLOC(optimizer->facts, embq_alloc_array(count, sizeof *optimizer->facts));
  EMBQ_TRY_ALLOC(optimizer->classes, embq_alloc_array(count, sizeof *optimizer->classes));
  job->classes = optimizer->classes;
  EMBQ_TRY(embq_allocate_filled(&optimizer->lasting, scope, count * (int64_t)sizeof *job->shards, 0,
                                (void *)&job->shards));
  ranked_shard *order;
  EMBQ_TRY_ALLOC(order, embq_alloc_array(count, sizeof *order));
  const embq_status status = describe_all(optimizer, scope, order);
  free(order);
  return status;
}

embq_status embq_upload_shards(embq_optimizer *optimizer, const embq_scope *scope) {
  for (const embq_trained_table *trained = optimizer->tables;
       trained < optimizer->tables + optimizer->table_count; trained++)
    for (int64_t index = 0; index < trained->shard_count; index++)
      trained->shards[index].facts->seed = trained->seed;
  const embq_step_job *job = &optimizer->common;
  return embq_upload(scope, optimizer->facts, job->shard_count * (int64_t)sizeof *job->shards,
                     (void *)job->shards);
}

embq_status embq_check_none_is_left_behind(const embq_optimizer *optimizer) {
  for (int64_t index = 0; index < optimizer->table_count; index++) {
    const embq_table *table = optimizer->tables[index].table;
    for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++)
      if (part->place.rows > 0 && !embq_is_meta(part->dense->device) &&
          (uint32_t)part->dense->trainers == 0)
        return EMBQ_FAIL_ARGUMENT(
            "table '%s': the plan gives %s to another rank, so the copy here would go stale, and a "
            "save could store it; load the table with the plan, or call %s",
            table->name, embq_region_to_text(&part->place, table->storage.shape.dim).text,
            embq_worded("embq_model_place", "", "embq.place"));
  }
  return EMBQ_OK;
}

void embq_free_trained_tables(embq_optimizer *optimizer) {
  for (int64_t table = 0; table < optimizer->table_count; table++) {
    const embq_trained_table *trained = &optimizer->tables[table];
    for (int64_t index = 0; index < trained->shard_count; index++)
      trained->shards[index].dense->trainers -= trained->shards[index].is_claimed;
    free(trained->shards);
  }
  embq_address_index_free(&optimizer->table_index);
  embq_lock_set_free(&optimizer->locks);
  free(optimizer->tables);
  free(optimizer->table_of_feature);
  free(optimizer->facts);
  free(optimizer->classes);
}

embq_held_shard *embq_find_held(const embq_trained_table *trained, int64_t number) {
  embq_held_shard *held = trained->shards;
  for (int64_t left = trained->shard_count; left > 1; left -= left / 2)
    held += held[left / 2].number <= number ? left / 2 : 0;
  return held;
}

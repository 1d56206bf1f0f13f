/* A rank's message has the ranges of all its column shards. It goes to each rank that holds columns
 * of one of the same tables. */
#include "host/optimizer/column_ranges.h"

#include "host/base/memory.h"
#include "host/optimizer/trained_tables.h"

#include <stdlib.h>

typedef struct holder {
  int64_t ranges;
  bool is_partner; /* this rank is its own, if it has column shards */
  embq_range *next;
} holder;

typedef struct laying_out {
  embq_optimizer *optimizer;
  const embq_scope *scope;
  holder *holders;
  int64_t *uses; /* the most of each table in a step */
  embq_range **of_shards;
  int64_t capacity;
} laying_out;

static void measure_messages(const laying_out *work) {
  const embq_optimizer *optimizer = work->optimizer;
  for (int64_t feature = 0; feature < optimizer->lookup->spec.feature_count; feature++)
    work->uses[optimizer->table_of_feature[feature]] +=
        optimizer->sharding->ranks * optimizer->room.ids[feature];
  for (int64_t index = 0; index < optimizer->table_count; index++) {
    const embq_trained_table *trained = &optimizer->tables[index];
    for (int64_t shard = 0; embq_is_cut(trained) && shard < trained->planned->shard_count;
         shard++) {
      holder *owner = &work->holders[trained->planned->ranks[shard]];
      owner->ranges += work->uses[index];
      owner->is_partner |= trained->shard_count > 0;
    }
  }
}

/* One more than its ranges is the mark that ends it. */
static size_t bytes_of(const holder *sender) {
  return (size_t)(sender->ranges + 1) * sizeof(embq_range);
}

static embq_status place_messages(const laying_out *work) {
  embq_optimizer *optimizer = work->optimizer;
  const embq_exchange_spec *sharding = optimizer->sharding;
  embq_message_list *list = &optimizer->ranges.messages;
  const holder *self = &work->holders[sharding->rank];
  EMBQ_TRY_ALLOC(list->items, embq_alloc_array(2 * (int64_t)sharding->ranks, sizeof *list->items));
  for (holder *one = work->holders; one < work->holders + sharding->ranks; one++)
    EMBQ_TRY(embq_allocate_filled(&optimizer->lasting, work->scope,
                                  one->is_partner ? (int64_t)bytes_of(one) : 0, 0xff,
                                  (void *)&one->next));
  for (int32_t peer = 0; peer < sharding->ranks; peer++) {
    const holder *other = &work->holders[peer];
    if (other == self || !other->is_partner)
      continue;
    list->items[list->count++] = (embq_message){self->next, bytes_of(self), peer, true};
    list->items[list->count++] = (embq_message){other->next, bytes_of(other), peer, false};
  }
  return EMBQ_OK;
}

static embq_status describe_table(laying_out *work, int64_t index) {
  const embq_trained_table *trained = &work->optimizer->tables[index];
  const int64_t count = trained->planned->shard_count;
  /* NOLINTNEXTLINE(bugprone-sizeof-expression): it is an array of pointers */
  EMBQ_TRY_ALLOC_MORE(work->of_shards, count, &work->capacity);
  for (int64_t shard = 0; shard < count; shard++) {
    holder *owner = &work->holders[trained->planned->ranks[shard]];
    work->of_shards[shard] = owner->next;
    if (owner->is_partner)
      owner->next += work->uses[index];
  }
  const embq_range *const *on_device;
  EMBQ_TRY(embq_allocate_copy(&work->optimizer->lasting, work->scope, (const void *)work->of_shards,
                              trained->shard_count ? count * (int64_t)sizeof(embq_range *) : 0,
                              (void *)&on_device));
  for (const embq_held_shard *held = trained->shards; held < trained->shards + trained->shard_count;
       held++) {
    held->facts->own_ranges = work->of_shards[held->number];
    held->facts->ranges = on_device;
    held->facts->range_count = (int32_t)count;
  }
  return EMBQ_OK;
}

static embq_status lay_out(laying_out *work) {
  const embq_optimizer *optimizer = work->optimizer;
  EMBQ_TRY_ALLOC(work->holders, embq_alloc_array(optimizer->sharding->ranks, sizeof(holder)));
  EMBQ_TRY_ALLOC(work->uses, embq_alloc_array(optimizer->table_count, sizeof *work->uses));
  measure_messages(work);
  EMBQ_TRY(place_messages(work));
  for (int64_t index = 0; index < optimizer->table_count; index++)
    if (embq_is_cut(&optimizer->tables[index]))
      EMBQ_TRY(describe_table(work, index));
  return EMBQ_OK;
}

embq_status embq_lay_out_column_ranges(embq_optimizer *optimizer, const embq_scope *scope) {
  laying_out work = {optimizer, .scope = scope};
  const embq_status status = lay_out(&work);
  free(work.holders);
  free(work.uses);
  free((void *)work.of_shards);
  return status;
}

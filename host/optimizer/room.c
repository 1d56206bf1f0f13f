#include "host/optimizer/room.h"

#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/wording.h"
#include "host/lookup/planes.h"
#include "host/optimizer/buffers.h"

#include <inttypes.h>
#include <stdlib.h>

static embq_status allocate(embq_room *room, int64_t features) {
  EMBQ_TRY_ALLOC(room->bags, embq_alloc_array(2 * features, sizeof *room->bags));
  room->ids = room->bags + features;
  return EMBQ_OK;
}

void embq_room_free(embq_room *room) {
  free(room->bags);
}

static embq_status choose(const char *what, const int64_t *each, int64_t feature, int64_t common,
                          int64_t otherwise, int64_t *chosen) {
  *chosen = each && each[feature] ? each[feature] : common ? common : otherwise;
  if (*chosen < 0 || *chosen > EMBQ_MAX_ID_CAPACITY)
    return EMBQ_FAIL_ARGUMENT("%s is %" PRId64 ", outside 1 to %" PRId64, what, *chosen,
                              EMBQ_MAX_ID_CAPACITY);
  return EMBQ_OK;
}

embq_status embq_read_room(embq_optimizer *optimizer, const embq_optimizer_options *options) {
  const embq_lookup *lookup = optimizer->lookup;
  const embq_exchange_spec *sharding = optimizer->sharding;
  embq_room *room = &optimizer->room;
  EMBQ_TRY(allocate(room, lookup->spec.feature_count));
  EMBQ_TRY(choose("batch", NULL, 0, options->batch, lookup->most_samples, &room->samples));
  for (int64_t index = 0; index < lookup->spec.feature_count; index++) {
    const embq_routed_feature routed =
        sharding ? sharding->features[index] : (embq_routed_feature){0};
    EMBQ_TRY(
        choose("batch", options->batches, index, options->batch, routed.bags, &room->bags[index]));
    EMBQ_TRY(choose("id_capacity", options->id_capacities, index, options->id_capacity,
                    routed.capacity, &room->ids[index]));
    room->samples = embq_max(room->samples, room->bags[index]);
    room->all_ids += room->ids[index];
  }
  return EMBQ_OK;
}

/* The host cannot tell whose the ids are, so features that share bags each count them all. */
static int64_t most_uses(const embq_checked_batch *batch) {
  const int64_t planes =
      batch->first_bags.data
          ? embq_deal_planes(&batch->first_bags, &batch->sizes, batch->job.samples, NULL)
          : 1;
  return planes * batch->job.id_count;
}

embq_status embq_check_room(const embq_optimizer *optimizer, const embq_checked_batch *batch) {
  const embq_room *room = &optimizer->room;
  const char *remedy =
      optimizer->sharding ? "" : embq_worded(", or call embq_optimizer_reserve", "", "");
  for (int32_t index = 0; index < batch->job.feature_count; index++)
    if (embq_bags_in(batch, index) > room->bags[index])
      return EMBQ_FAIL_ARGUMENT("feature %d has %" PRId64
                                " bags, but the optimizer was made for at "
                                "most %" PRId64 "; raise its batch%s",
                                index, embq_bags_in(batch, index), room->bags[index], remedy);
  if (batch->expansion.samples > room->samples)
    return EMBQ_FAIL_ARGUMENT("inverse_indices has %d samples, but the optimizer was made for at "
                              "most %" PRId64 "; raise its batch%s",
                              batch->expansion.samples, room->samples, remedy);
  if (optimizer->sharding)
    return embq_check_weighted(optimizer->sharding, batch);
  const int64_t uses = most_uses(batch);
  if (uses > room->all_ids)
    return EMBQ_FAIL_ARGUMENT(
        "the batch has %" PRId64 " ids%s, but the optimizer has a capacity of %" PRId64
        "; raise its id_capacity%s",
        uses, uses > batch->job.id_count ? ", counted for each feature that shares bags" : "",
        room->all_ids, remedy);
  return EMBQ_OK;
}

embq_status embq_batch_of_step(const embq_batch *batch, const embq_view *gradient,
                               embq_batch *ours) {
  EMBQ_REQUIRE(batch);
  EMBQ_REQUIRE(gradient);
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, batch, "batch"));
  ours->struct_size = sizeof *ours;
  ours->output = *gradient;
  return EMBQ_OK;
}

/* Growing by a half at least keeps it rare. */
static int64_t grown(int64_t old, int64_t needed) {
  return needed <= old ? old : embq_max(needed, embq_min(old + old / 2, EMBQ_MOST_USES));
}

static embq_status grow(embq_optimizer *optimizer, const embq_checked_batch *batch, embq_room *room,
                        embq_step_buffers *buffers, const embq_scope *scope) {
  const embq_room old = optimizer->room;
  EMBQ_TRY(allocate(room, batch->job.feature_count));
  room->samples = grown(old.samples, embq_max(batch->job.samples, batch->expansion.samples));
  room->all_ids = grown(old.all_ids, most_uses(batch));
  for (int32_t index = 0; index < batch->job.feature_count; index++)
    room->bags[index] = grown(old.bags[index], embq_bags_in(batch, index));
  EMBQ_TRY_ALLOC_MORE(optimizer->outgrown, optimizer->outgrown_count + 1,
                      &optimizer->outgrown_capacity);
  EMBQ_TRY(embq_step_buffers_create(buffers, optimizer, room, scope));
  const embq_step_buffers made = *buffers;
  *buffers = optimizer->buffers;
  optimizer->buffers = made;
  optimizer->room = *room;
  *room = old;
  if (optimizer->was_captured) {
    optimizer->outgrown[optimizer->outgrown_count++] = buffers->memory;
    buffers->memory = (embq_allocations){0};
  }
  optimizer->was_captured = false;
  return EMBQ_OK;
}

static embq_status reserve(embq_optimizer *optimizer, const embq_batch *batch,
                           const embq_view *gradient, void *stream) {
  if (optimizer->sharding)
    return EMBQ_FAIL_ARGUMENT("a sharded optimizer's messages have a fixed size");
  embq_batch ours;
  embq_checked_batch checked;
  EMBQ_TRY(embq_batch_of_step(batch, gradient, &ours));
  EMBQ_TRY(embq_check_batch(&optimizer->stepping.rules, &ours, &checked));
  if (embq_check_room(optimizer, &checked) == EMBQ_OK)
    return EMBQ_OK;
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, optimizer->lookup->rules.device, stream));
  embq_room room = {0};
  embq_step_buffers buffers = {0};
  const embq_status status = grow(optimizer, &checked, &room, &buffers, &scope);
  embq_step_buffers_free(&buffers, &scope);
  embq_room_free(&room);
  return embq_leave(&scope, status);
}

embq_status embq_optimizer_reserve(embq_optimizer *optimizer, const embq_batch *batch,
                                   const embq_view *gradient, void *stream) {
  EMBQ_REQUIRE(optimizer);
  return embq_in_operation(reserve(optimizer, batch, gradient, stream), "make room for a step",
                           NULL);
}

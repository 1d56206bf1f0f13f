/* On one device there are only the gradients, with a row for each bag, or with no pooling each id.
 *
 * With ranks, each sends each other one message. It has the sender's learning rate, and then a
 * *parcel* for each feature and each of its shards that the receiver holds: a request as a lookup
 * packs it, and the gradients of whole rows. Every rank holds a replicated table's one shard. The
 * *inbox* has each rank's message in turn, and the requests' offsets count its words. */
#include "host/optimizer/buffers.h"

#include "host/base/memory.h"
#include "host/optimizer/trained_tables.h"

#include <stdlib.h>

enum { WORD_BYTES = sizeof(int32_t), ROW_ALIGNMENT = 16, MESSAGE_ALIGNMENT = 256, UNUSED = 0xff };

typedef struct parcel {
  int32_t feature;
  int32_t owner;
  int64_t shard;
  int64_t at; /* these two within its owner's message */
  int64_t gradients_at;
  int64_t notes_word; /* -1 unless it is compacted */
} parcel;

typedef struct builder {
  embq_step_buffers *buffers;
  const embq_optimizer *optimizer;
  const embq_room *room;
  const embq_scope *scope;
  const embq_lookup_spec *spec;
  embq_gradient_feature *features;
  embq_gradient_target *targets;
  int64_t target_count;
  embq_use_source *sources;
  int64_t source_count;
  int64_t uses;
  int64_t most_bags;
  /* The rest is for ranks. */
  parcel *parcels;
  int64_t parcel_capacity;
  embq_route *routes;
  int64_t *message_bytes; /* these two for each rank */
  uint8_t **messages;
  int64_t note_words;
  int32_t *notes;
} builder;

static embq_status allocate(const builder *work, int64_t bytes, void *target) {
  return embq_allocate_filled(&work->buffers->memory, work->scope, bytes, UNUSED, target);
}

static embq_status upload(const builder *work, const void *items, int64_t count, size_t item_bytes,
                          void *target) {
  return embq_allocate_copy(&work->buffers->memory, work->scope, items, count * (int64_t)item_bytes,
                            target);
}

static embq_status refuse_size(const char *what) {
  return EMBQ_FAIL_ARGUMENT("a step would have %s on one rank; use a smaller batch or id_capacity",
                            what);
}

static embq_status describe_features(builder *work) {
  const embq_lookup_spec *spec = work->spec;
  embq_step_job *job = &work->buffers->job;
  EMBQ_TRY_ALLOC(work->features, embq_alloc_array(spec->feature_count, sizeof *work->features));
  for (int64_t index = 0; index < spec->feature_count; index++) {
    const embq_feature_spec *feature = &spec->features[index];
    const int32_t dim = feature->table.shape.dim;
    work->features[index] =
        (embq_gradient_feature){.rows = feature->table.rows,
                                .padding_id = feature->padding_id,
                                .dim = dim,
                                .first_column = (int32_t)feature->place.first_column,
                                .stride_bytes = embq_pad_columns(dim) * embq_float_bytes(job->wire),
                                .has_padding_id = feature->has_padding_id,
                                .is_mean = feature->pooling == EMBQ_POOLING_MEAN};
    job->sizes.dim = (int32_t)embq_max(job->sizes.dim, dim);
    job->most_ids = (int32_t)embq_max(job->most_ids, work->room->ids[index]);
    work->most_bags = embq_max(work->most_bags, work->room->bags[index]);
  }
  return EMBQ_OK;
}

static int64_t gradient_bytes(const builder *work, int64_t feature, int64_t ids) {
  const int64_t rows = work->spec->pooled ? work->room->bags[feature] : ids;
  return embq_round_up(rows * work->features[feature].stride_bytes, ROW_ALIGNMENT);
}

static embq_use_source source_of(const builder *work, int32_t feature, const embq_held_shard *held,
                                 int64_t gradients_at) {
  return (embq_use_source){.first_key = held ? held->facts->first_key : 0,
                           .first_gradient = (uint32_t)(gradients_at / EMBQ_GRADIENT_UNIT),
                           .gradient_step =
                               (uint32_t)work->features[feature].stride_bytes / EMBQ_GRADIENT_UNIT,
                           .feature = feature};
}

/* With no pooling the features share one run of rows. */
static embq_status lay_out_alone(builder *work) {
  const int64_t count = work->source_count = work->target_count = work->spec->feature_count;
  const bool pooled = work->spec->pooled;
  work->uses = work->room->all_ids;
  int64_t bytes = 0;
  for (int64_t index = 0; index < (pooled ? count : 1); index++)
    bytes += gradient_bytes(work, index, work->uses);
  if (bytes / EMBQ_GRADIENT_UNIT > UINT32_MAX)
    return refuse_size("32 GiB of gradients");
  uint8_t *gradients;
  EMBQ_TRY(allocate(work, bytes + EMBQ_GRADIENT_SLACK_BYTES, (void *)&gradients));
  work->buffers->job.gradients = gradients;
  EMBQ_TRY_ALLOC(work->targets, embq_alloc_array(count, sizeof *work->targets));
  EMBQ_TRY_ALLOC(work->sources, embq_alloc_array(count, sizeof *work->sources));
  int64_t at = 0;
  for (int32_t index = 0; index < count; index++) {
    const embq_trained_table *trained = embq_table_of_feature(work->optimizer, index);
    embq_gradient_feature *feature = &work->features[index];
    embq_use_source *source = &work->sources[index];
    feature->first_target = index;
    feature->target_count = 1;
    work->targets[index].rows = gradients + at;
    *source = source_of(work, index, trained->shard_count ? trained->shards : NULL, at);
    source->rows = feature->rows;
    source->padding_id = feature->padding_id;
    source->has_padding_id = feature->has_padding_id;
    at += pooled ? gradient_bytes(work, index, 0) : 0;
  }
  return EMBQ_OK;
}

static int64_t offset_words(const builder *work, int32_t feature) {
  return work->spec->pooled ? work->room->bags[feature] + 1 : 0;
}

static embq_status add_parcel(builder *work, int32_t feature, int64_t shard, int32_t owner) {
  const embq_exchange_spec *sharding = work->optimizer->sharding;
  const embq_planned_table *planned = embq_table_of_feature(work->optimizer, feature)->planned;
  const int64_t ids = work->room->ids[feature];
  const int64_t words = offset_words(work, feature) + (1 + sharding->weighted) * ids;
  const bool is_compacted = !work->spec->pooled || planned->regions[shard].rows < planned->rows;
  const int64_t at = work->message_bytes[owner];
  const int64_t gradients_at = at + embq_round_up(words * WORD_BYTES, ROW_ALIGNMENT);
  EMBQ_TRY_ALLOC_MORE(work->parcels, work->target_count + 1, &work->parcel_capacity);
  work->parcels[work->target_count++] =
      (parcel){feature, owner, shard, at, gradients_at, is_compacted ? work->note_words : -1};
  work->message_bytes[owner] = gradients_at + gradient_bytes(work, feature, ids);
  if (is_compacted)
    work->note_words += work->room->bags[feature] + 1 + (work->spec->pooled ? 0 : ids);
  if (owner == sharding->rank) {
    work->source_count += sharding->ranks;
    work->uses += sharding->ranks * ids;
  }
  if (work->message_bytes[owner] + ROW_ALIGNMENT + MESSAGE_ALIGNMENT >
      (int64_t)INT32_MAX * WORD_BYTES / sharding->ranks)
    return refuse_size("8 GiB of ids and gradients");
  return EMBQ_OK;
}

static embq_status list_parcels(builder *work) {
  const int32_t ranks = work->optimizer->sharding->ranks;
  EMBQ_TRY_ALLOC(work->message_bytes, embq_alloc_array(ranks, sizeof *work->message_bytes));
  for (int32_t rank = 0; rank < ranks; rank++)
    work->message_bytes[rank] = ROW_ALIGNMENT;
  for (int32_t feature = 0; feature < work->spec->feature_count; feature++) {
    const embq_planned_table *planned = embq_table_of_feature(work->optimizer, feature)->planned;
    const bool is_copied = planned->placement == EMBQ_PLACE_REPLICATE;
    work->features[feature].first_target = (int32_t)work->target_count;
    for (int32_t index = 0; index < (is_copied ? ranks : planned->shard_count); index++)
      if (is_copied || embq_shard_serves(planned, index))
        EMBQ_TRY(add_parcel(work, feature, is_copied ? 0 : index,
                            is_copied ? index : planned->ranks[index]));
    work->features[feature].target_count =
        (int32_t)work->target_count - work->features[feature].first_target;
  }
  for (int32_t rank = 0; rank < ranks; rank++) /* for the mark that ends it */
    work->message_bytes[rank] += ROW_ALIGNMENT;
  return EMBQ_OK;
}

static int64_t message_stride(const builder *work, int32_t owner) {
  return embq_round_up(work->message_bytes[owner], MESSAGE_ALIGNMENT);
}

/* This rank's message to itself is written in its inbox. */
static embq_status place_messages(builder *work) {
  const embq_exchange_spec *sharding = work->optimizer->sharding;
  embq_step_job *job = &work->buffers->job;
  embq_message_list *list = &work->buffers->parcels.messages;
  const int64_t stride = job->inbox_stride_bytes = message_stride(work, sharding->rank);
  int64_t bytes = (sharding->ranks - 1) * stride + EMBQ_GRADIENT_SLACK_BYTES;
  for (int32_t rank = 0; rank < sharding->ranks; rank++)
    bytes += message_stride(work, rank);
  uint8_t *inbox;
  EMBQ_TRY(allocate(work, bytes, (void *)&inbox));
  job->gradients = job->inbox = inbox;
  EMBQ_TRY_ALLOC(work->messages, embq_alloc_array(sharding->ranks, sizeof *work->messages));
  EMBQ_TRY_ALLOC(list->items, embq_alloc_array(2 * (int64_t)sharding->ranks, sizeof *list->items));
  uint8_t *next = inbox + sharding->ranks * stride;
  for (int32_t peer = 0; peer < sharding->ranks; peer++) {
    work->messages[peer] = peer == sharding->rank ? inbox + peer * stride : next;
    if (peer == sharding->rank)
      continue;
    list->items[list->count++] =
        (embq_message){next, (size_t)work->message_bytes[peer], peer, true};
    list->items[list->count++] = (embq_message){
        inbox + peer * stride, (size_t)work->message_bytes[sharding->rank], peer, false};
    next += message_stride(work, peer);
  }
  work->buffers->inbox =
      (embq_lookup_job){.ids = inbox,
                        .offsets = inbox,
                        .weights = sharding->weighted ? (const float *)inbox : NULL,
                        .id_count = (int32_t)(sharding->ranks * stride / WORD_BYTES),
                        .samples = work->spec->pooled ? (int32_t)work->most_bags : 1,
                        .listed_ends = INT32_MAX};
  return upload(work, (const void *)work->messages, sharding->ranks, sizeof *work->messages,
                (void *)&job->sent_rates);
}

/* Of the parcel's first word, in its owner's inbox. */
static int32_t word_in_inbox(const builder *work, const parcel *sent, int32_t sender) {
  return (int32_t)((sender * message_stride(work, sent->owner) + sent->at) / WORD_BYTES);
}

static embq_route route_of(const builder *work, const parcel *sent) {
  const embq_exchange_spec *sharding = work->optimizer->sharding;
  const embq_gradient_feature *feature = &work->features[sent->feature];
  const embq_region *region =
      &embq_table_of_feature(work->optimizer, sent->feature)->planned->regions[sent->shard];
  const bool pooled = work->spec->pooled;
  const int64_t bags = work->room->bags[sent->feature];
  const int64_t capacity = work->room->ids[sent->feature];
  const int32_t first_id = (int32_t)offset_words(work, sent->feature);
  int32_t *words = (int32_t *)(work->messages[sent->owner] + sent->at);
  int32_t *notes = sent->notes_word < 0 ? NULL : work->notes + sent->notes_word;
  return (embq_route){.offsets = pooled ? words : notes,
                      .ids = words + first_id,
                      .weights = sharding->weighted ? (float *)(words + first_id + capacity) : NULL,
                      .counts = pooled ? notes : NULL,
                      .places = pooled ? NULL : work->notes + sent->notes_word + bags + 1,
                      .table_rows = feature->rows,
                      .first_row = region->first_row,
                      .rows = region->rows,
                      .padding_id = feature->padding_id,
                      .feature = sent->feature,
                      .bags = (int32_t)bags,
                      .capacity = (int32_t)capacity,
                      .first_position =
                          pooled ? word_in_inbox(work, sent, sharding->rank) + first_id : 0,
                      .has_padding_id = feature->has_padding_id,
                      .reports_faults = sent - work->parcels == feature->first_target};
}

static embq_use_source received_source(const builder *work, const parcel *sent, int32_t sender) {
  const embq_trained_table *trained = embq_table_of_feature(work->optimizer, sent->feature);
  const int64_t rows = trained->planned->regions[sent->shard].rows;
  const int32_t ids = (int32_t)work->room->ids[sent->feature];
  embq_use_source source =
      source_of(work, sent->feature, rows > 0 ? embq_find_held(trained, sent->shard) : NULL,
                sender * message_stride(work, sent->owner) + sent->gradients_at);
  source.rows = rows;
  source.padding_id = -1;
  source.has_padding_id = true;
  source.first = word_in_inbox(work, sent, sender);
  source.count = work->spec->pooled ? (int32_t)work->room->bags[sent->feature] : ids;
  source.weights_offset = ids;
  return source;
}

static embq_status describe_parcels(builder *work) {
  const embq_exchange_spec *sharding = work->optimizer->sharding;
  EMBQ_TRY_ALLOC(work->routes, embq_alloc_array(work->target_count, sizeof *work->routes));
  EMBQ_TRY_ALLOC(work->targets, embq_alloc_array(work->target_count, sizeof *work->targets));
  EMBQ_TRY_ALLOC(work->sources, embq_alloc_array(work->source_count, sizeof *work->sources));
  embq_use_source *source = work->sources;
  for (int64_t index = 0; index < work->target_count; index++) {
    const parcel *sent = &work->parcels[index];
    const embq_route route = work->routes[index] = route_of(work, sent);
    work->targets[index] =
        (embq_gradient_target){work->messages[sent->owner] + sent->gradients_at, route.places};
    if (route.places)
      work->features[sent->feature].offsets = route.offsets;
    for (int32_t sender = 0; sent->owner == sharding->rank && sender < sharding->ranks; sender++)
      *source++ = received_source(work, sent, sender);
  }
  return EMBQ_OK;
}

static embq_status lay_out_for_ranks(builder *work) {
  embq_exchange_job *requests = &work->buffers->requests;
  EMBQ_TRY(list_parcels(work));
  EMBQ_TRY(place_messages(work));
  EMBQ_TRY(allocate(work, work->note_words * WORD_BYTES, (void *)&work->notes));
  EMBQ_TRY(describe_parcels(work));
  *requests = (embq_exchange_job){.route_count = (int32_t)work->target_count,
                                  .feature_count = (int32_t)work->spec->feature_count,
                                  .bags = (int32_t)work->most_bags,
                                  .pooled = work->spec->pooled};
  EMBQ_TRY(allocate(work, sizeof *requests->met_bad_bag, (void *)&requests->met_bad_bag));
  EMBQ_TRY(allocate(work, work->notes ? work->target_count * EMBQ_ROUTE_BLOCKS * WORD_BYTES : 0,
                    (void *)&requests->block_totals));
  return upload(work, work->routes, work->target_count, sizeof *work->routes,
                (void *)&requests->routes);
}

static embq_status finish(const builder *work) {
  const embq_lookup_spec *spec = work->spec;
  embq_step_job *job = &work->buffers->job;
  const int64_t inverse_indices = spec->pooled ? spec->feature_count * work->room->samples : 0;
  const int64_t bag_slots =
      work->source_count * (job->ranks > 0 && !spec->pooled ? 1 : work->most_bags);
  if (work->uses > EMBQ_MOST_USES || embq_max(bag_slots, inverse_indices) > EMBQ_MOST_USES)
    return refuse_size("over 2^29 ids or bags");
  job->source_count = (int32_t)work->source_count;
  job->sizes.uses = (int32_t)work->uses;
  job->sizes.sorted = (int32_t)embq_max(work->uses, inverse_indices);
  job->sizes.bag_slots = (int32_t)bag_slots;
  int64_t folded = 0;
  for (int64_t index = 0; spec->pooled && index < spec->feature_count; index++)
    folded += work->room->bags[index] * work->features[index].dim;
  EMBQ_TRY(allocate(work, (folded + 1) * (int64_t)sizeof(float), (void *)&work->buffers->folded));
  EMBQ_TRY(allocate(work, work->scope->backend->step->scratch_bytes(&job->sizes),
                    (void *)&job->scratch));
  EMBQ_TRY(upload(work, work->targets, work->target_count, sizeof *work->targets,
                  (void *)&job->targets));
  EMBQ_TRY(upload(work, work->sources, work->source_count, sizeof *work->sources,
                  (void *)&job->sources));
  return upload(work, work->features, spec->feature_count, sizeof *work->features,
                (void *)&job->features);
}

static embq_status build(builder *work) {
  EMBQ_TRY(describe_features(work));
  EMBQ_TRY(work->optimizer->sharding ? lay_out_for_ranks(work) : lay_out_alone(work));
  return finish(work);
}

embq_status embq_step_buffers_create(embq_step_buffers *buffers, const embq_optimizer *optimizer,
                                     const embq_room *room, const embq_scope *scope) {
  *buffers = (embq_step_buffers){.job = optimizer->common};
  if (room->all_ids > EMBQ_MOST_USES && !optimizer->sharding)
    return refuse_size("over 2^29 ids or bags");
  builder work = {buffers, optimizer, room, scope, .spec = &optimizer->lookup->spec};
  const embq_status status = build(&work);
  free(work.features);
  free(work.targets);
  free(work.sources);
  free(work.parcels);
  free(work.routes);
  free(work.message_bytes);
  free((void *)work.messages);
  return status;
}

void embq_step_buffers_free(embq_step_buffers *buffers, const embq_scope *scope) {
  embq_allocations_free(&buffers->memory, scope);
  free(buffers->parcels.messages.items);
}

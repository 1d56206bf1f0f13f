/* A run is: pack, exchange the requests, look up what this rank owns, perhaps encode, exchange the
 * results, assemble. Replicated tables are looked up from the caller's batch during the first
 * exchange, unless that would take a fifth step. */
#include "host/lookup/sharded_lookup.h"

#include "host/base/fingerprint.h"
#include "host/base/memory.h"
#include "host/comm/communicator.h"
#include "host/lookup/exchange_buffers.h"
#include "host/plan/messages.h"

#include <inttypes.h>
#include <stdlib.h>

enum { FORKED, JOINED, EVENTS };

/* What all ranks must have alike. */
enum { PLAN, BATCH, FEATURES, LIKENESSES };
static const char *const likeness_names[LIKENESSES] = {
    "plans, or wires", "numbers of samples, or only one takes weights",
    "features: their tables, order, pooling or capacity"};

typedef struct embq_sharded_lookup {
  embq_communicator *communicator;
  embq_exchange_spec spec;
  embq_routed_feature *routed; /* for each feature; only while it is set up */
  embq_lookup_spec replicas;   /* what lookup->state serves */
  embq_exchange_buffers buffers;
  void *owned_state;
  void *side_stream;
  void *events[EVENTS];
} sharded_lookup;

static embq_status find_own_shard(const embq_table *table, const embq_region *region,
                                  embq_device device, embq_table **dense) {
  const embq_region_text rows = embq_region_to_text(region, table->storage.shape.dim);
  for (const embq_part *part = table->parts; part < table->parts + table->part_count; part++) {
    *dense = part->dense;
    if (!embq_same_region(&part->place, region) ||
        !embq_table_has_shape(*dense, table->storage.shape.format, region->rows, region->columns))
      continue;
    if (!embq_same_device((*dense)->device, device))
      return EMBQ_FAIL_ARGUMENT(
          "the plan gives this rank %s, which are on %s, but the communicator is on %s", rows.text,
          embq_device_to_name((*dense)->device).text, embq_device_to_name(device).text);
    return (*dense)->has_values ? EMBQ_OK : EMBQ_FAIL_ARGUMENT("%s have no values yet", rows.text);
  }
  return EMBQ_FAIL_ARGUMENT("the plan gives this rank %s, which are not one of its shards; load it "
                            "with the plan, or call embq_model_place",
                            rows.text);
}

static embq_status hold_own_shards(embq_lookup *lookup, const embq_table *table,
                                   embq_routed_feature *routed) {
  const embq_planned_table *planned = routed->planned;
  embq_storage *shards;
  EMBQ_TRY_ALLOC(shards, embq_alloc_array(planned->shard_count, sizeof *shards));
  routed->shards = shards;
  for (int64_t shard = 0; shard < planned->shard_count; shard++) {
    if (!embq_rank_holds(planned, shard, lookup->sharded->spec.rank) ||
        !embq_shard_serves(planned, shard))
      continue;
    embq_table *dense = NULL;
    EMBQ_TRY_AS(find_own_shard(table, &planned->regions[shard], lookup->rules.device, &dense),
                "table '%s'", table->name);
    EMBQ_TRY(embq_lock_set_add(&lookup->locks, dense, EMBQ_TO_READ));
    shards[shard] = dense->storage;
  }
  return EMBQ_OK;
}

static embq_status match_feature(embq_lookup *lookup, const embq_plan *plan, int64_t index,
                                 uint64_t *fingerprint) {
  const embq_feature *feature = &lookup->features[index];
  const embq_storage *shape = &feature->table->storage;
  embq_routed_feature *routed = &lookup->sharded->routed[index];
  EMBQ_TRY(embq_plan_find(plan, feature->table->name, NULL, 0, &routed->planned));
  EMBQ_TRY(
      embq_plan_check_shape(routed->planned, shape->shape.format, shape->rows, shape->shape.dim));
  routed->capacity = feature->id_capacity
                         ? feature->id_capacity
                         : embq_table_capacity(routed->planned, lookup->sharded->spec.samples);
  if (routed->capacity < 1 || routed->capacity > EMBQ_MAX_ID_CAPACITY)
    return EMBQ_FAIL_ARGUMENT("its capacity is %" PRId64 " ids, outside 1 to %" PRId64,
                              routed->capacity, EMBQ_MAX_ID_CAPACITY);
  embq_mix_text(fingerprint, routed->planned->name);
  embq_mix(fingerprint, feature->pooling);
  embq_mix(fingerprint, routed->capacity);
  return hold_own_shards(lookup, feature->table, routed);
}

static embq_status list_replicas(const embq_lookup *lookup) {
  sharded_lookup *sharded = lookup->sharded;
  const embq_lookup_spec *all = &lookup->spec;
  bool any_sharded = false;
  for (int64_t index = 0; index < all->feature_count; index++)
    any_sharded |= sharded->routed[index].planned->placement != EMBQ_PLACE_REPLICATE;
  embq_lookup_spec *replicas = &sharded->replicas;
  *replicas = (embq_lookup_spec){.pooled = all->pooled || any_sharded,
                                 .tolerate_bad_ids = all->tolerate_bad_ids,
                                 .shares_its_jobs = any_sharded};
  if (embq_routes_replicas(sharded->spec.wire, all->pooled, any_sharded))
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(replicas->features, embq_alloc_array(all->feature_count, sizeof *all->features));
  for (int64_t index = 0; index < all->feature_count; index++) {
    embq_routed_feature *routed = &sharded->routed[index];
    if (routed->planned->placement != EMBQ_PLACE_REPLICATE)
      continue;
    embq_feature_spec *feature = &replicas->features[replicas->feature_count++];
    *feature = all->features[index];
    feature->table = *routed->shards;
    feature->ids_per_bag = embq_expected_ids(&sharded->spec, index);
    replicas->output_columns =
        (all->pooled ? replicas->output_columns : 0) + feature->table.shape.dim;
    routed->planned = NULL;
  }
  return EMBQ_OK;
}

static embq_status set_up_device(embq_lookup *lookup, const embq_scope *scope) {
  sharded_lookup *sharded = lookup->sharded;
  const embq_backend *backend = scope->backend;
  lookup->rules.workspace_bytes = backend->lookup->workspace_size(&sharded->replicas);
  EMBQ_TRY(backend->lookup->create(&sharded->replicas, &lookup->state));
  EMBQ_TRY(embq_exchange_buffers_create(&sharded->buffers, &sharded->spec, scope));
  if (sharded->buffers.owned.feature_count > 0)
    EMBQ_TRY(backend->lookup->create(&sharded->buffers.owned, &sharded->owned_state));
  EMBQ_TRY(backend->exchange->prepare());
  if (!backend->is_asynchronous)
    return EMBQ_OK;
  for (int index = 0; index < EVENTS; index++)
    EMBQ_TRY(backend->queue->event_create(&sharded->events[index]));
  return backend->device->stream_create(&sharded->side_stream);
}

static embq_status set_up(embq_lookup *lookup, const embq_lookup_options *options,
                          const embq_scope *scope, uint64_t fingerprints[LIKENESSES]) {
  const embq_plan *plan = options->plan;
  const embq_transport *transport = &options->communicator->transport;
  if (!plan)
    return EMBQ_FAIL_ARGUMENT("options.communicator is set, but options.plan is not");
  if (plan->options.ranks != transport->ranks)
    return EMBQ_FAIL_ARGUMENT("the plan is for %d ranks, but the communicator has %d",
                              plan->options.ranks, transport->ranks);
  const int64_t samples = options->batch ? options->batch : plan->options.batch;
  if (samples < 1 || samples > EMBQ_MAX_ID_CAPACITY)
    return EMBQ_FAIL_ARGUMENT("options.batch is %" PRId64, samples);
  EMBQ_TRY(embq_check_batch_size(&lookup->spec, samples, 0));
  sharded_lookup *sharded;
  EMBQ_TRY_ALLOC(sharded, lookup->sharded = embq_alloc_array(1, sizeof *sharded));
  sharded->communicator = embq_communicator_retain(options->communicator);
  EMBQ_TRY_ALLOC(sharded->routed,
                 embq_alloc_array(lookup->spec.feature_count, sizeof *sharded->routed));
  const bool weighted =
      options->flags & EMBQ_LOOKUP_WEIGHTED || plan->options.flags & EMBQ_PLAN_WEIGHTED;
  sharded->spec = (embq_exchange_spec){&lookup->spec,
                                       sharded->routed,
                                       plan->options.wire,
                                       transport->rank,
                                       transport->ranks,
                                       (int32_t)samples,
                                       weighted && lookup->rules.weightless_feature < 0};
  fingerprints[PLAN] = embq_plan_fingerprint(plan);
  embq_mix(&fingerprints[BATCH], samples);
  embq_mix(&fingerprints[BATCH], sharded->spec.weighted);
  for (int64_t index = 0; index < lookup->spec.feature_count; index++)
    EMBQ_TRY_AS(match_feature(lookup, plan, index, &fingerprints[FEATURES]), "feature %" PRId64,
                index);
  embq_lock_set_sort(&lookup->locks);
  EMBQ_TRY(list_replicas(lookup));
  return set_up_device(lookup, scope);
}

/* NCCL connects two ranks at their first message, which allocates and waits for the peer. */
static embq_status warm_up(embq_lookup *lookup, const embq_scope *scope) {
  if (!lookup->sharded->buffers.memory)
    return EMBQ_OK;
  embq_fault_report seen = {0};
  embq_lock_set_begin_lookup(&lookup->locks);
  const embq_status status = embq_sharded_run(lookup, scope, &(embq_lookup_job){0}, &seen);
  embq_lock_set_end_lookup(&lookup->locks);
  return status == EMBQ_OK ? embq_sharded_wait(lookup, scope) : status;
}

static void forget_routed(const embq_lookup *lookup) {
  sharded_lookup *sharded = lookup->sharded;
  if (!sharded || !sharded->routed)
    return;
  for (int64_t index = 0; index < lookup->spec.feature_count; index++)
    free((void *)sharded->routed[index].shards);
  free(sharded->routed);
  sharded->spec.features = sharded->routed = NULL;
}

embq_status embq_sharded_create(embq_lookup *lookup, const embq_lookup_options *options,
                                embq_status status) {
  embq_communicator *communicator = options->communicator;
  EMBQ_TRY(embq_check_unbroken(communicator));
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, communicator->transport.device, communicator->stream));
  uint64_t fingerprints[LIKENESSES] = {0};
  if (status == EMBQ_OK) /* setting up waits for the GPU, with no deadline */
    status = embq_await_lookups(communicator, &scope);
  if (status == EMBQ_OK) {
    status = set_up(lookup, options, &scope, fingerprints);
    forget_routed(lookup);
  }
  for (int like = 0; like < LIKENESSES && (like == 0 || status == EMBQ_OK); like++)
    status = embq_agree_on(communicator, status, fingerprints[like], likeness_names[like]);
  return embq_leave(&scope, status == EMBQ_OK ? warm_up(lookup, &scope) : status);
}

bool embq_sharded_free(embq_lookup *lookup, const embq_scope *scope) {
  sharded_lookup *sharded = lookup->sharded;
  const embq_backend *backend = scope->backend;
  if (embq_memory_is_idle(sharded->communicator, scope))
    backend->device->free(sharded->buffers.memory);
  else if (backend->is_asynchronous)
    return false;
  if (sharded->owned_state)
    backend->lookup->free(sharded->owned_state);
  if (sharded->side_stream)
    backend->device->stream_free(sharded->side_stream);
  for (int index = 0; index < EVENTS && sharded->events[index]; index++)
    backend->queue->event_free(sharded->events[index]);
  embq_exchange_buffers_free(&sharded->buffers);
  embq_communicator_free(sharded->communicator);
  free(sharded->replicas.features);
  free(sharded);
  return true;
}

embq_status embq_sharded_check_batch(const embq_lookup *lookup, const embq_lookup_job *batch) {
  const embq_exchange_spec *spec = &lookup->sharded->spec;
  if (batch->samples > spec->samples)
    return EMBQ_FAIL_ARGUMENT("the batch has %d samples, but the lookup was made for at most %d",
                              batch->samples, spec->samples);
  if (batch->weights && !spec->weighted)
    return EMBQ_FAIL_ARGUMENT("the batch has weights, but the lookup was made without "
                              "EMBQ_LOOKUP_WEIGHTED");
  return EMBQ_OK;
}

static embq_status hand_over(const embq_scope *scope, void *event, void *from, void *to) {
  EMBQ_TRY(scope->backend->queue->event_record(event, from));
  return scope->backend->queue->event_follow(event, to);
}

/* On a GPU they run in a second stream. It is given its work before NCCL's thread starts on the
 * first, so that two threads never add to one graph. */
static embq_status send_requests_beside_replicas(const embq_lookup *lookup, const embq_scope *scope,
                                                 const embq_lookup_job *batch,
                                                 embq_fault_report *seen) {
  const sharded_lookup *sharded = lookup->sharded;
  const embq_backend *backend = scope->backend;
  const embq_message_list *requests = &sharded->buffers.requests;
  const bool has_work = sharded->replicas.feature_count > 0;
  if (has_work && sharded->side_stream) {
    EMBQ_TRY(hand_over(scope, sharded->events[FORKED], scope->stream, sharded->side_stream));
    EMBQ_TRY(backend->lookup->run(lookup->state, batch, seen, sharded->side_stream));
    EMBQ_TRY(backend->queue->event_record(sharded->events[JOINED], sharded->side_stream));
  }
  EMBQ_TRY(embq_begin_exchange(sharded->communicator, scope, requests->items, requests->count));
  if (has_work && !sharded->side_stream)
    EMBQ_TRY(backend->lookup->run(lookup->state, batch, seen, NULL));
  return embq_finish_exchange(sharded->communicator);
}

static embq_status exchange(const embq_lookup *lookup, const embq_scope *scope,
                            const embq_lookup_job *batch, embq_fault_report *seen) {
  const sharded_lookup *sharded = lookup->sharded;
  const embq_exchange_buffers *buffers = &sharded->buffers;
  const embq_backend *backend = scope->backend;
  EMBQ_TRY(backend->exchange->pack(lookup->state, &buffers->job, batch, seen, scope->stream));
  EMBQ_TRY(send_requests_beside_replicas(lookup, scope, batch, seen));
  embq_fault_report unused = {0};
  if (sharded->owned_state)
    EMBQ_TRY(
        backend->lookup->run(sharded->owned_state, &buffers->owned_job, &unused, scope->stream));
  if (buffers->job.slot_count > 0)
    EMBQ_TRY(backend->exchange->encode(lookup->state, &buffers->job, scope->stream));
  EMBQ_TRY(embq_begin_exchange(sharded->communicator, scope, buffers->results.items,
                               buffers->results.count));
  EMBQ_TRY(embq_finish_exchange(sharded->communicator));
  if ((buffers->job.pooled ? batch->samples : batch->id_count) > 0)
    EMBQ_TRY(backend->exchange->assemble(lookup->state, &buffers->job, batch, seen, scope->stream));
  return sharded->replicas.feature_count > 0 && sharded->side_stream
             ? backend->queue->event_follow(sharded->events[JOINED], scope->stream)
             : EMBQ_OK;
}

/* NCCL launches from a thread of its own, to which CUDA's per-thread stream is another stream. */
static embq_status exchange_in_any_stream(const embq_lookup *lookup, const embq_scope *scope,
                                          const embq_lookup_job *batch, embq_fault_report *seen) {
  const sharded_lookup *sharded = lookup->sharded;
  if (!sharded->side_stream || !scope->backend->queue->is_per_thread(scope->stream))
    return exchange(lookup, scope, batch, seen);
  embq_scope inner = *scope;
  inner.stream = sharded->communicator->stream;
  EMBQ_TRY(hand_over(scope, sharded->events[FORKED], scope->stream, inner.stream));
  const embq_status status = exchange(lookup, &inner, batch, seen);
  const embq_status joined = hand_over(scope, sharded->events[JOINED], inner.stream, scope->stream);
  return status != EMBQ_OK ? status : joined;
}

embq_status embq_sharded_run(const embq_lookup *lookup, const embq_scope *scope,
                             const embq_lookup_job *batch, embq_fault_report *seen) {
  const sharded_lookup *sharded = lookup->sharded;
  EMBQ_TRY(embq_check_unbroken(sharded->communicator));
  for (const embq_locked_table *held = lookup->locks.items;
       held < lookup->locks.items + lookup->locks.count; held++)
    if (!held->dense->has_values)
      return embq_break_if_failed(
          sharded->communicator,
          EMBQ_FAIL_ARGUMENT("table '%s' has lost its values", held->dense->name));
  if (!sharded->buffers.memory)
    return scope->backend->lookup->run(lookup->state, batch, seen, scope->stream);
  const embq_status status = embq_break_if_failed(
      sharded->communicator, exchange_in_any_stream(lookup, scope, batch, seen));
  if (sharded->side_stream)
    (void)scope->backend->queue->event_mark(sharded->communicator->last_exchange, scope->stream);
  return status;
}

embq_status embq_sharded_wait(const embq_lookup *lookup, const embq_scope *scope) {
  return embq_await_stream(lookup->sharded->communicator, scope);
}

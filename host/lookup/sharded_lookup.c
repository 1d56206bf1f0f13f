#include "host/lookup/sharded_lookup.h"

#include "host/base/fingerprint.h"
#include "host/base/memory.h"
#include "host/base/wording.h"
#include "host/lookup/exchange_stage.h"
#include "host/lookup/resolve_stage.h"
#include "host/plan/messages.h"

#include <inttypes.h>
#include <stdlib.h>

/* What all ranks must have alike. */
enum { PLAN, BATCH, FEATURES, MAPPINGS, LIKENESSES };
static const char *const likeness_names[LIKENESSES] = {
    "plans, or wires", "numbers of samples, or only one takes weights",
    "features: their tables, order, pooling, batch or capacity", "mappings or keys"};

embq_status embq_find_own_shard(const embq_table *table, const embq_region *region,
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
                            "with the plan%s",
                            rows.text,
                            embq_worded(", or call embq_model_place", "", ", or call embq.place"));
}

static embq_status lock_own_shards(embq_lookup *lookup, int32_t rank, const embq_table *table,
                                   embq_routed_feature *routed) {
  const embq_planned_table *planned = routed->planned;
  embq_storage *shards;
  EMBQ_TRY_ALLOC(shards, embq_alloc_array(planned->shard_count, sizeof *shards));
  routed->shards = shards;
  for (int64_t shard = 0; shard < planned->shard_count; shard++) {
    if (!embq_rank_holds(planned, shard, rank) || !embq_shard_serves(planned, shard))
      continue;
    embq_table *dense = NULL;
    EMBQ_TRY_AS(embq_find_own_shard(table, &planned->regions[shard], lookup->rules.device, &dense),
                "table '%s'", table->name);
    EMBQ_TRY(embq_lock_set_add(&lookup->locks, dense, EMBQ_TO_READ));
    shards[shard] = dense->storage;
  }
  return EMBQ_OK;
}

static embq_status match_feature(embq_lookup *lookup, embq_exchange *exchange,
                                 const embq_plan *plan, int64_t index, uint64_t *fingerprint) {
  const embq_feature *feature = &lookup->features[index];
  const embq_storage *shape = &feature->table->storage;
  embq_routed_feature *routed = &exchange->features[index];
  EMBQ_TRY(embq_plan_find(plan, feature->table->name, NULL, 0, &routed->planned));
  EMBQ_TRY(
      embq_plan_check_shape(routed->planned, shape->shape.format, shape->rows, shape->shape.dim));
  const int64_t bags = feature->batch ? feature->batch : exchange->spec.samples;
  if (bags < 1 || bags > EMBQ_MAX_ID_CAPACITY)
    return EMBQ_FAIL_ARGUMENT("its batch is %" PRId64 " bags, outside 1 to %" PRId64, bags,
                              EMBQ_MAX_ID_CAPACITY);
  routed->bags = (int32_t)bags;
  routed->capacity =
      feature->id_capacity ? feature->id_capacity : embq_table_capacity(routed->planned, bags);
  if (routed->capacity < 1 || routed->capacity > EMBQ_MAX_ID_CAPACITY)
    return EMBQ_FAIL_ARGUMENT("its capacity is %" PRId64 " ids, outside 1 to %" PRId64,
                              routed->capacity, EMBQ_MAX_ID_CAPACITY);
  embq_mix_text(fingerprint, routed->planned->name);
  embq_mix(fingerprint, feature->pooling);
  embq_mix(fingerprint, routed->bags);
  embq_mix(fingerprint, routed->capacity);
  return lock_own_shards(lookup, exchange->spec.rank, feature->table, routed);
}

static embq_status list_replicas(const embq_lookup *lookup, embq_exchange *exchange) {
  const embq_lookup_spec *all = &lookup->spec;
  bool any_sharded = false;
  for (int64_t index = 0; index < all->feature_count; index++)
    any_sharded |= exchange->features[index].planned->placement != EMBQ_PLACE_REPLICATE;
  embq_lookup_spec *replicas = &exchange->replicas;
  *replicas = (embq_lookup_spec){.pooled = all->pooled || any_sharded,
                                 .tolerate_bad_ids = all->tolerate_bad_ids,
                                 .prefetches_pages = all->prefetches_pages,
                                 .shares_its_jobs = any_sharded};
  if (embq_routes_replicas(exchange->spec.wire, all->pooled, any_sharded))
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(replicas->features, embq_alloc_array(all->feature_count, sizeof *all->features));
  for (int64_t index = 0; index < all->feature_count; index++) {
    embq_routed_feature *routed = &exchange->features[index];
    if (routed->planned->placement != EMBQ_PLACE_REPLICATE)
      continue;
    embq_feature_spec *feature = &replicas->features[replicas->feature_count++];
    *feature = all->features[index];
    feature->table = *routed->shards;
    feature->ids_per_bag = embq_expected_ids(&exchange->spec, index);
    replicas->output_columns =
        (all->pooled ? replicas->output_columns : 0) + feature->table.shape.dim;
    routed->planned = NULL;
  }
  return EMBQ_OK;
}

/* Sets the most bags of any feature, now that each has its own. */
static embq_status count_bags(embq_exchange_spec *spec) {
  int64_t total = 0;
  spec->samples = 0;
  for (int64_t index = 0; index < spec->lookup->feature_count; index++) {
    spec->samples = (int32_t)embq_max(spec->samples, spec->features[index].bags);
    total += spec->features[index].bags;
  }
  if (total > EMBQ_MAX_BATCH_LENGTH)
    return EMBQ_FAIL_ARGUMENT("the features' batches add up to %" PRId64
                              " bags, and a batch has at most %d",
                              total, EMBQ_MAX_BATCH_LENGTH);
  return EMBQ_OK;
}

static embq_status set_up_device(embq_lookup *lookup, embq_exchange *exchange,
                                 const embq_scope *scope) {
  const embq_backend *backend = scope->backend;
  EMBQ_TRY(embq_create_backend_state(lookup, &exchange->replicas, scope));
  EMBQ_TRY(embq_exchange_buffers_create(&exchange->buffers, &exchange->spec, scope));
  if (!exchange->buffers.memory) {
    embq_add_stage(lookup, &embq_pool_stage, NULL);
  } else if (exchange->buffers.owned.feature_count > 0) {
    void *owned;
    EMBQ_TRY(backend->lookup->create(&exchange->buffers.owned, &owned));
    embq_add_stage(lookup, &embq_owned_pool_stage, owned);
  }
  EMBQ_TRY(backend->exchange->prepare());
  if (!backend->is_asynchronous)
    return EMBQ_OK;
  for (int index = 0; index < EMBQ_EXCHANGE_EVENTS; index++)
    EMBQ_TRY(backend->queue->event_create(&exchange->events[index]));
  return backend->device->stream_create(&exchange->side_stream);
}

static embq_status set_up(embq_lookup *lookup, embq_exchange **made,
                          const embq_lookup_options *options, const embq_scope *scope,
                          uint64_t fingerprints[LIKENESSES]) {
  const embq_plan *plan = options->plan;
  const embq_transport *transport = &options->communicator->transport;
  if (!plan)
    return EMBQ_FAIL_ARGUMENT("there is a communicator, but no plan");
  if (plan->options.ranks != transport->ranks)
    return EMBQ_FAIL_ARGUMENT("the plan is for %d ranks, but the communicator has %d",
                              plan->options.ranks, transport->ranks);
  const int64_t samples = options->batch ? options->batch : plan->options.batch;
  if (samples < 1 || samples > EMBQ_MAX_ID_CAPACITY)
    return EMBQ_FAIL_ARGUMENT("%s is %" PRId64, embq_worded("options.batch", "the batch", "batch"),
                              samples);
  EMBQ_TRY(embq_check_batch_size(&lookup->spec, samples, 0));
  lookup->most_samples = samples;
  lookup->plan = (embq_plan *)plan;
  lookup->plan->borrowers++;
  EMBQ_TRY(embq_mix_mappings(lookup, &fingerprints[MAPPINGS]));
  embq_add_stage(lookup, &embq_uneven_stage, NULL);
  embq_add_resolve_stage(lookup);
  embq_exchange *exchange;
  EMBQ_TRY_ALLOC(exchange, *made = embq_alloc_array(1, sizeof *exchange));
  embq_add_stage(lookup, &embq_exchange_stage, exchange);
  lookup->communicator = exchange->communicator = embq_communicator_retain(options->communicator);
  EMBQ_TRY_ALLOC(exchange->features,
                 embq_alloc_array(lookup->spec.feature_count, sizeof *exchange->features));
  const bool weighted =
      options->flags & EMBQ_LOOKUP_WEIGHTED || plan->options.flags & EMBQ_PLAN_WEIGHTED;
  const int32_t rank = embq_rank_in_group(plan, transport->rank);
  exchange->spec = (embq_exchange_spec){&lookup->spec,
                                        exchange->features,
                                        plan->options.wire,
                                        transport->rank - rank,
                                        rank,
                                        plan->options.group_ranks,
                                        (int32_t)samples,
                                        weighted && lookup->rules.weightless_feature < 0};
  fingerprints[PLAN] = plan->fingerprint;
  embq_mix(&fingerprints[BATCH], samples);
  embq_mix(&fingerprints[BATCH], exchange->spec.weighted);
  for (int64_t index = 0; index < lookup->spec.feature_count; index++)
    EMBQ_TRY_AS(match_feature(lookup, exchange, plan, index, &fingerprints[FEATURES]),
                "feature %" PRId64, index);
  EMBQ_TRY(count_bags(&exchange->spec));
  embq_lock_set_sort(&lookup->locks);
  EMBQ_TRY(list_replicas(lookup, exchange));
  EMBQ_TRY(embq_finish_resolve_stage(lookup, &exchange->replicas, scope));
  return set_up_device(lookup, exchange, scope);
}

/* NCCL connects two ranks at their first message, which allocates and waits for the peer. */
static embq_status warm_up(const embq_lookup *lookup, const embq_exchange *exchange,
                           embq_scope *scope) {
  if (!exchange->buffers.memory)
    return EMBQ_OK;
  const embq_checked_batch nothing = {0};
  embq_fault_report seen = {0};
  const embq_status status = embq_run_locked(lookup, scope, &nothing, &seen);
  return status == EMBQ_OK ? embq_await_stream(exchange->communicator, scope) : status;
}

static void forget_shards(const embq_lookup *lookup, const embq_exchange *exchange) {
  for (int64_t index = 0; exchange && exchange->features && index < lookup->spec.feature_count;
       index++) {
    embq_routed_feature *routed = &exchange->features[index];
    free((void *)routed->shards);
    routed->shards = NULL;
    routed->planned = NULL;
  }
}

embq_status embq_sharded_create(embq_lookup *lookup, const embq_lookup_options *options,
                                embq_status status) {
  embq_communicator *communicator = options->communicator;
  EMBQ_TRY(embq_check_unbroken(communicator));
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, communicator->transport.device, communicator->stream));
  uint64_t fingerprints[LIKENESSES] = {0};
  embq_exchange *exchange = NULL;
  if (status == EMBQ_OK) /* setting up waits for the GPU, with no deadline */
    status = embq_await_lookups(communicator, &scope);
  if (status == EMBQ_OK) {
    status = set_up(lookup, &exchange, options, &scope, fingerprints);
    forget_shards(lookup, exchange);
  }
  for (int like = 0; like < LIKENESSES && (like == 0 || status == EMBQ_OK); like++)
    status = embq_agree_on(communicator, status, fingerprints[like], likeness_names[like]);
  return embq_leave(&scope,
                    status == EMBQ_OK && exchange ? warm_up(lookup, exchange, &scope) : status);
}

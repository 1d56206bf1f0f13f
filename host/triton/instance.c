#include "host/triton/instance.h"

#include <inttypes.h>

/* The ranks notice a stalled one first, and their message says more. */
enum { GRACE_MS = 1000 };

static embq_status create_buffers_on(void *context, int32_t rank) {
  const triton_instance *instance = context;
  const triton_settings *settings = instance->tables->settings;
  return triton_rank_create(&instance->ranks[rank], settings, settings->devices[rank]);
}

/* Connecting may take longer than a lookup may, so it has the library's usual timeout. */
static embq_status join_nccl_on(void *context, int32_t index) {
  const triton_instance *instance = context;
  triton_rank *rank = &instance->ranks[index];
  return plugin_adopt_error(embq_communicator_create_nccl(&rank->communicator, &instance->nccl_id,
                                                          index, instance->tables->settings->ranks,
                                                          rank->device, NULL));
}

static embq_status connect_gpus(triton_instance *instance) {
  TRY_EMBQ(embq_nccl_make_id(&instance->nccl_id));
  return triton_crew_run(&instance->crew, join_nccl_on, instance, TRITON_NEVER);
}

static embq_status create_lookups_on(void *context, int32_t index) {
  const triton_instance *instance = context;
  triton_rank *rank = &instance->ranks[index];
  TRY(triton_rank_create_lookups(rank,
                                 embq_follower_model(instance->tables->followers[index].handle)));
  if (rank->communicator)
    TRY_EMBQ(embq_communicator_set_timeout(rank->communicator, triton_timeout_ms(rank->settings)));
  return EMBQ_OK;
}

static embq_status connect_threads(const triton_instance *instance, int32_t ranks) {
  embq_communicator **communicators;
  TRY(triton_connect_threads(&communicators, ranks, NULL));
  for (int32_t rank = 0; rank < ranks; rank++)
    instance->ranks[rank].communicator = communicators[rank];
  free(communicators);
  return EMBQ_OK;
}

embq_status triton_instance_create(triton_instance *instance) {
  const triton_settings *settings = instance->tables->settings;
  const triton_features *features = &settings->features;
  /* Every rank may be full when one more request is read. */
  const int64_t most_extent = (settings->ranks + 1) * settings->numbers[TRITON_MAX_SAMPLES];
  TRY_CALLOC(instance->request_words,
             triton_request_words(features, settings->max_requests, most_extent));
  TRY_CALLOC(instance->requests, settings->max_requests);
  TRY_CALLOC(instance->sizes, features->group_count);
  TRY_CALLOC(instance->ranks, settings->ranks);
  TRY(triton_outputs_create(&instance->outputs, features));
  TRY(triton_crew_start(&instance->crew, settings->ranks));
  TRY(triton_crew_run(&instance->crew, create_buffers_on, instance, TRITON_NEVER));
  if (settings->plan)
    TRY(settings->devices->kind == EMBQ_DEVICE_CPU ? connect_threads(instance, settings->ranks)
                                                   : connect_gpus(instance));
  return triton_crew_run(&instance->crew, create_lookups_on, instance, TRITON_NEVER);
}

bool triton_instance_free(triton_instance *instance) {
  if (!triton_crew_stop(&instance->crew))
    return false;
  for (int32_t rank = 0; instance->ranks && rank < instance->tables->settings->ranks; rank++)
    triton_rank_free(&instance->ranks[rank]);
  triton_outputs_free(&instance->outputs);
  free(instance->ranks);
  free(instance->sizes);
  free(instance->requests);
  free(instance->request_words);
  return true;
}

static void choose_sizes(const triton_instance *instance) {
  const triton_settings *settings = instance->tables->settings;
  for (int64_t group = 0; group < settings->features.group_count; group++) {
    for (int32_t rank = 0; rank < settings->ranks; rank++) {
      const int size = triton_rank_smallest_size(&instance->ranks[rank], group);
      if (rank == 0 || size < instance->sizes[group])
        instance->sizes[group] = size;
    }
  }
}

static embq_status run_on(void *context, int32_t rank) {
  const triton_instance *instance = context;
  return triton_rank_run(&instance->ranks[rank], instance->sizes);
}

embq_status triton_instance_run(triton_instance *instance, int64_t *version) {
  triton_tables *tables = instance->tables;
  const int64_t timeout_ms = triton_timeout_ms(tables->settings);
  choose_sizes(instance);
  if (!triton_begin_lookup(&tables->gate, timeout_ms))
    return FAIL(EMBQ_ERROR_PEER,
                "a refresh has failed while it stored, or has held up the lookups for over %" PRId64
                " s",
                timeout_ms / 1000);
  *version = triton_tables_version(tables);
  const embq_status status = triton_crew_run(&instance->crew, run_on, instance,
                                             triton_deadline_after(timeout_ms + GRACE_MS));
  triton_end_lookup(&tables->gate);
  return status;
}

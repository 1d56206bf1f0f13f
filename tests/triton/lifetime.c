/* Loading a model, following its checkpoint, and its failure. */
#include "host/triton/gate.h"
#include "tests/triton/traffic.h"

#include <pthread.h>
#include <stdatomic.h>

#if EMBQ_SIMULATED
#include "tests/cudasim/cudasim.h"
#endif

enum { BATCH = 3 };

/* It gives the version of the last answer. */
static int64_t serve_a_batch(int instance, embq_random *random) {
  question asked[BATCH];
  TRITONBACKEND_Request requests[BATCH];
  for (int index = 0; index < BATCH; index++) {
    asked[index] = random_question(random, EVEN, MOST_SAMPLES, false);
    requests[index] = request_for(&asked[index], embq_cpu(), 1);
    requests[index].output_device = embq_cpu();
  }
  execute(instance, requests, BATCH);
  for (int index = 0; index < BATCH; index++)
    expect_answer(&requests[index], &asked[index]);
  return requests[BATCH - 1].version;
}

typedef struct client {
  int instance;
  int64_t last_version;
  _Atomic int64_t seen;
  pthread_t thread;
} client;

static void *keep_asking(void *argument) {
  client *self = argument;
  embq_random random = {0};
  while (self->seen < self->last_version) {
    const int64_t version = serve_a_batch(self->instance, &random);
    cr_assert(version >= self->seen);
    self->seen = version;
  }
  return NULL;
}

static void follow_under_load(int32_t ranks, int instances, const char *const *parameters) {
  enum { VERSIONS = 12 };
  begin_with_a_checkpoint();
  cr_assert(try_to_serve(ranks, instances, parameters), "%s", triton.failure);
  client clients[MOST_INSTANCES] = {{0, .last_version = VERSIONS}, {1, .last_version = VERSIONS}};
  for (int index = 0; index < instances; index++)
    cr_assert(pthread_create(&clients[index].thread, NULL, keep_asking, &clients[index]) == 0);
  for (int64_t version = 1; version <= VERSIONS; version++) {
    publish_version(version, version % 4 ? AS_DELTA : NULL);
    EVENTUALLY(clients->seen == version);
  }
  for (int index = 0; index < instances; index++)
    cr_assert(pthread_join(clients[index].thread, NULL) == 0);
  EVENTUALLY(metric("embq_checkpoint_version", NULL) == VERSIONS);
  cr_assert(triton.errors_logged == 0, "%s", error_log());
}

CONFORMANCE(each_response_has_one_version_with_two_instances) {
  follow_under_load(1, 2, WORDS("shard", "auto"));
  unload_model();
}

CONFORMANCE(each_response_has_one_version_with_row_shards) {
  follow_under_load(3, 1, WORDS("shard", "row"));
  unload_model();
}

CONFORMANCE(each_response_has_one_version_with_replicas) {
  follow_under_load(2, 1, WORDS("shard", "replicate"));
  unload_model();
}

CONFORMANCE(each_response_has_one_version_with_groups) {
  follow_under_load(
      4, 1,
      WORDS("plan",
            double_quoted(
                "{'ranks': 4, 'group_ranks': 2, 'tables': ["
                "{'name': 'wide', 'rows': 40, 'dim': 4, 'format': 'fp32', 'kind': 'row'},"
                "{'name': 'keyed', 'rows': 40, 'dim': 2, 'format': 'fp32', 'kind': 'table'},"
                "{'name': 'narrow', 'rows': 40, 'dim': 3, 'format': 'fp32', 'kind': 'column'}]}")));
  unload_model();
}

/* Each of the three tables gets 8 slots. */
static void refresh_under_load(int32_t ranks, int instances) {
  follow_under_load(ranks, instances,
                    WORDS("hot_bytes", "3072", "hot_refresh_ms", "1", "shard", "replicate"));
  embq_random random = {0};
  EVENTUALLY((serve_a_batch(0, &random),
              metric("embq_hot_hits_total", NULL) > 0 && metric("embq_hot_hit_rate", NULL) > 0));
  cr_assert(metric("embq_hot_misses_total", NULL) > 0 && metric("embq_hot_hit_rate", NULL) <= 1);
  unload_model();
}

GPU_CASE(hot_rows_are_refreshed_and_counted_beside_two_instances_and_new_versions) {
  refresh_under_load(1, 2);
}

GPU_CASE(hot_rows_are_refreshed_on_every_rank) {
  refresh_under_load(2, 1);
}

Test(scalar, mapped_tables_follow_new_versions) {
  follow_under_load(1, 2, WORDS("map", "1", "prefetch", "1"));
  unload_model();
}

CONFORMANCE(a_save_that_cannot_be_served_is_counted_once_and_tried_again) {
  embq_random random = {0};
  begin_with_a_checkpoint();
  SERVE(2, "shard", "row");
  OK(save_tables("c",
                 TABLES({"wide", owned(table_of_values(EMBQ_FORMAT_FP32, SAMPLE, 3, 4).handle)}),
                 SAVING(.flags = EMBQ_SAVE_DISCARD_STORED_ROWS)));
  EVENTUALLY(metric("embq_refresh_failures_total", NULL) == 1);
  for (int batch = 0; batch < 20; batch++) {
    cr_assert(serve_a_batch(0, &random) == 0);
    wait_a_moment(0, "");
  }
  MENTIONS(error_log(), "model 'embq' stays at version 0", "table 'wide'", "restart the server");
  cr_assert(triton.errors_logged == 1 && metric("embq_refresh_failures_total", NULL) == 1 &&
            model_is_ready());
  publish_version(2, NULL);
  EVENTUALLY(serve_a_batch(0, &random) == 2);
  unload_model();
}

Test(scalar, no_lookup_passes_after_a_pause_has_stalled_or_failed) {
  for (int stalls = 0; stalls < 2; stalls++) {
    triton_gate gate = {.monitor = TRITON_MONITOR};
    cr_assert(triton_begin_lookup(&gate, 1) && triton_begin_lookup(&gate, 1));
    triton_end_lookup(&gate);
    triton_end_lookup(&gate);
    triton_pause_lookups(&gate);
    cr_assert(!stalls || !triton_begin_lookup(&gate, 1));
    triton_resume_lookups(&gate, !stalls);
    cr_assert(!triton_begin_lookup(&gate, 1));
    triton_pause_lookups(&gate); /* it must not wait for the lookups that gave up */
  }
}

#define REFUSES_TO_LOAD(ranks, key, value, ...)                                                    \
  (trying("%s", HERE), expect_no_load(ranks, 1, WORDS(key, double_quoted(value))),                 \
   MENTIONS(triton.failure, __VA_ARGS__))

static void expect_no_load(int32_t ranks, int instances, const char *const *parameters) {
  cr_assert(!try_to_serve(ranks, instances, parameters), "[%s]", what_is_tried());
}

static const char *loaded_version = EMBQ_VERSION_TEXT;

/* It takes the place of the library's own. */
const char *embq_version(void) {
  return loaded_version;
}

Test(scalar, a_backend_refuses_an_older_library_that_the_server_has_loaded) {
  begin_with_a_checkpoint();
  loaded_version = "0.1.10";
  REFUSES_TO_LOAD(1, "max_ids", "100", "already loaded embq 0.1.10", "export that again");
  loaded_version = "10.0.0";
  SERVE(1, "max_ids", "100");
  unload_model();
}

#define BAD_FEATURES(list, ...)                                                                    \
  REFUSES_TO_LOAD(1, "features", "{'features': " list "}", __VA_ARGS__)

Test(scalar, a_wrong_configuration_is_refused_with_its_cause) {
  begin_with_a_checkpoint();
  REFUSES_TO_LOAD(1, "max_sample", "4", "no parameter 'max_sample'");
  REFUSES_TO_LOAD(1, "max_samples", "0", "max_samples is '0'", "from 1 to");
  REFUSES_TO_LOAD(1, "max_ids", "1e6", "max_ids is '1e6'");
  REFUSES_TO_LOAD(1, "hot_bytes", "9999", "hot rows are for a GPU");
  REFUSES_TO_LOAD(1, "prefetch", "1", "needs");
  REFUSES_TO_LOAD(1, "checkpoint", "absent", "absent");
  REFUSES_TO_LOAD(1, "devices", "cpu,meta", "all cpu, or all GPUs");
  REFUSES_TO_LOAD(1, "devices", "tpu", "the parameter devices", "'tpu'");
  REFUSES_TO_LOAD(2, "shard", "diagonal", "shard is 'diagonal'");
  REFUSES_TO_LOAD(
      2, "plan",
      "{'ranks': 3, 'tables': [{'name': 'wide', 'rows': 40, 'dim': 4, 'format': 'fp32'}]}",
      "for 3 ranks", "2 devices");
  REFUSES_TO_LOAD(
      2, "plan",
      "{'ranks': 2, 'tables': [{'name': 'wide', 'rows': 40, 'dim': 4, 'format': 'fp32'}]}", "plan",
      "'keyed'");
  REFUSES_TO_LOAD(1, "features", "[", "features must be JSON");
  BAD_FEATURES("[]", "one or more");
  BAD_FEATURES("['wide']", "feature 0", "an object such as");
  BAD_FEATURES("[{'table': 'wide'}, {'table': 'absent'}]", "feature 1", "no table 'absent'");
  BAD_FEATURES("[{'table': 'unused'}]", "saved as meta");
  BAD_FEATURES("[{'table': 'wide', 'poling': 'sum'}]", "\"poling\" is not a known key");
  BAD_FEATURES("[{'table': 'wide', 'pooling': 'median'}]", "'median'");
  BAD_FEATURES("[{'table': 'wide', 'padding_id': '0'}]", "\"padding_id\" is not a whole number");
  BAD_FEATURES("[{'table': 'wide', 'ids_per_bag': 0}]", "above 0");
  BAD_FEATURES("[{'table': 'wide', 'max_ids': 201}]", "201", "max_ids of 200");
  BAD_FEATURES("[{'table': 'wide', 'output': 'x'}]", "pooling none");
  BAD_FEATURES("[{'table': 'wide', 'pooling': 'none'}, {'table': 'wide'}]", "must come before");
  BAD_FEATURES("[{'table': 'wide', 'pooling': 'none'}, {'table': 'wide', 'pooling': 'none'}]",
               "'wide' is taken");
  BAD_FEATURES("[{'table': 'wide', 'pooling': 'none', 'output': 'pooled'}]", "'pooled' is taken");
  expect_no_load(2, 2, WORDS(NULL));
  MENTIONS(triton.failure, "one instance");
}

#if EMBQ_SIMULATED
static void expect_failure_of_model(const char *cause) {
  embq_random random = {0};
  const question asked = random_question(&random, EVEN, 2, false);
  for (int batch = 0; batch < 2; batch++) {
    TRITONBACKEND_Request requests[] = {request_for(&asked, embq_cpu(), 1),
                                        request_for(&asked, embq_cpu(), 1)};
    execute(0, requests, 2);
    for (int index = 0; index < 2; index++)
      EXPECT_ERROR(&requests[index], TRITON_UNAVAILABLE, "the model has failed", cause);
  }
  EVENTUALLY(!model_is_ready() && triton.questions > 0);
  cr_assert(triton.stops == (triton.kind == ONLY_STOPS) &&
            triton.unloads == (triton.kind == UNLOADS_MODELS));
  MENTIONS(error_log(), "model 'embq' has failed", cause);
}

static void lose_a_rank(triton_kind kind) {
  triton.kind = kind;
  begin_with_a_checkpoint();
  SERVE(3, "shard", "row");
  cr_assert(model_is_ready());
  cudasim_kill_rank(target.index - 1);
  expect_failure_of_model("NCCL");
  unload_model();
}

GPU_CASE(a_dead_rank_makes_the_model_unready) {
  lose_a_rank(ASKS_THE_BACKEND);
}

GPU_CASE(a_dead_rank_unloads_the_model_of_an_older_triton) {
  lose_a_rank(UNLOADS_MODELS);
}

GPU_CASE(a_dead_rank_stops_an_older_triton_that_cannot_unload) {
  lose_a_rank(ONLY_STOPS);
}

GPU_CASE(a_broken_gpu_makes_the_model_unready) {
  begin_with_a_checkpoint();
  SERVE(1, NULL);
  cudasim_break_context(target.index);
  expect_failure_of_model(target_name());
  unload_model();
}

/* It stays loaded: the library keeps a sharded lookup whose GPU may still run, which looks like a
 * leak. */
GPU_CASE(a_broken_gpu_among_ranks_ends_the_others_wait) {
  begin_with_a_checkpoint();
  SERVE(2, "shard", "row", "timeout", "100000");
  cudasim_break_context(target.index - 1);
  expect_failure_of_model(text_of("on cuda:%d", target.index - 1));
}

GPU_CASE(a_gpu_that_breaks_before_a_refresh_makes_an_idle_model_unready) {
  begin_with_a_checkpoint();
  SERVE(1, NULL);
  cudasim_break_context(target.index);
  publish_version(1, AS_DELTA);
  EVENTUALLY(!model_is_ready() && triton.questions > 0);
  const double age = metric("embq_checkpoint_age_seconds", NULL);
  EVENTUALLY(metric("embq_checkpoint_age_seconds", NULL) > age);
  unload_model();
}

GPU_CASE(a_save_for_which_one_gpu_has_no_memory_is_served_later) {
  embq_random random = {0};
  begin_with_a_checkpoint();
  for (int64_t version = 1; version <= 12; version++) {
    SERVE(2, "shard", "column", "max_samples", "8");
    cudasim_fail_allocation(version - 1);
    publish_version(version, NULL);
    EVENTUALLY(metric("embq_checkpoint_version", NULL) == version);
    cudasim_fail_allocation(-1);
    cr_assert(serve_a_batch(0, &random) == version && model_is_ready());
    unload_model();
  }
  MENTIONS(error_log(), "stays at version", "out of memory on cuda");
}

GPU_CASE(running_out_of_gpu_memory_at_any_point_of_a_load_leaks_nothing) {
  begin_with_a_checkpoint();
  for (int32_t ranks = 1; ranks <= 2; ranks++) {
    SERVE(ranks, "shard", "row", "max_samples", "4");
    unload_model();
    const int64_t held = cudasim_get_counts().live_allocations;
    int64_t successes = 0;
    for (bool is_loaded = false; !is_loaded; successes++) {
      cudasim_fail_allocation(successes);
      is_loaded = try_to_serve(ranks, 1, WORDS("shard", "row", "max_samples", "4"));
      cudasim_fail_allocation(-1);
      if (is_loaded)
        unload_model();
      else
        MENTIONS(triton.failure, "memory");
      cr_assert(cudasim_get_counts().live_allocations == held, "after %d allocations",
                (int)successes);
    }
    cr_assert(successes > 8);
  }
}
#endif

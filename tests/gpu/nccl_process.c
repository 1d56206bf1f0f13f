/* One rank of a job whose ranks are processes, as scripts/gpu/launch-ranks starts them. Each case
 * counts its messages, and fails unless it sent some. */
#include "host/comm/communicator.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CUDA(call) cr_assert((call) == cudaSuccess)

static embq_transport real_transport;
static int64_t sent;

static const char *count_and_start(void *context, const embq_message *messages, int64_t count,
                                   void *stream) {
  for (int64_t index = 0; index < count; index++)
    sent += messages[index].is_send;
  return real_transport.start(context, messages, count, stream);
}

static const char *shared_path(const char *name) {
  const char *folder = getenv("EMBQ_RANKS_FOLDER");
  cr_assert(folder, "scripts/gpu/launch-ranks must start this program");
  return text_of("%s/%s", folder, name);
}

static test_rank join(const char *id_name) {
  embq_launch launch = {.struct_size = sizeof launch};
  OK(embq_get_launch(&launch));
  target = launch.device;
  test_rank self = {launch.rank, .ranks = launch.ranks};
  const embq_communicator_options options = {sizeof options, .timeout_ms = 60000};
  OK(embq_communicator_create_launched(&self.communicator, shared_path(id_name), &options));
  real_transport = self.communicator->transport;
  self.communicator->transport.start = count_and_start;
  return self;
}

static void leave(const test_rank *self) {
  OK(embq_communicator_agree(self->communicator, EMBQ_OK));
  embq_communicator_free(self->communicator);
}

enum { SAMPLES = 37, KINDS = 4 };

/* A table of each kind of sharding, and a batch of this rank's own. */
static scenario draw_job(const test_rank *self, bool pooled, embq_random *own) {
#define TABLE(kind)                                                                                \
  "{'name': '" kind "', 'kind': '" kind                                                            \
  "', 'rows': 100, 'dim': 64, 'format': 'int4', 'ids_per_bag': 3}"
  const embq_plan *placing = plan_of("{'tables': [" TABLE("replicate") "," TABLE("table") "," TABLE(
                                         "row") "," TABLE("column") "]}",
                                     PLANNING(.ranks = self->ranks, .batch = SAMPLES));
  test_feature *features = temporary(KINDS * sizeof *features);
  const embq_device gpu = target;
  for (int index = 0; index < KINDS; index++) {
    target = embq_cpu();
    const test_table whole =
        owned_rows(random_table(&(embq_random){index}, EMBQ_FORMAT_INT4, 100, 64));
    target = gpu;
    features[index] = placed_feature(self, placing, index, whole);
    features[index].pooling = pooled ? EMBQ_POOLING_SUM : EMBQ_POOLING_NONE;
  }
  int64_t lengths[KINDS * SAMPLES];
  for (int bag = 0; bag < KINDS * SAMPLES; bag++)
    lengths[bag] = random_between(own, 0, 3);
  scenario plan = {features, KINDS, .wide_ids = true, .communicator = self->communicator,
                   .plan = placing};
  draw_bags(&plan, own, (numbers){lengths, EMBQ_COUNT_OF(lengths)});
  return plan;
}

/* Only the lookups' own messages count, and not those of setting up. */
static int64_t run_and_count(const staged_lookup *staged, void *stream) {
  const int64_t before = sent;
  OK(embq_lookup_run(staged->lookup, &staged->batch, stream));
  cr_assert(sent > before, "no message was sent");
  return sent - before;
}

static void note_messages(const test_rank *self, int64_t messages) {
  if (self->rank == 0)
    printf("Note: rank 0 of %d processes sent %ld messages in its lookups\n", self->ranks,
           messages);
}

static int64_t serve(const test_rank *self, bool pooled) {
  const scenario plan = draw_job(self, pooled, &(embq_random){(uint64_t)self->rank + 10});
  staged_lookup staged = stage(&plan);
  const int64_t messages = run_and_count(&staged, NULL);
  OK(embq_lookup_check(staged.lookup, NULL, NULL));
  expect_values(&plan, unstage(&staged));
  return messages;
}

Test(rank, lookups) {
  const test_rank self = join("id");
  const int64_t messages = serve(&self, true);
  note_messages(&self, messages + serve(&self, false));
  leave(&self);
}

Test(rank, graph) {
  const test_rank self = join("id");
  embq_random own = {(uint64_t)self.rank + 20};
  const scenario plan = draw_job(&self, true, &own);
  staged_lookup staged = stage(&plan);
  void *stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(embq_stream_create(&stream, target));
  CUDA(cudaSetDevice(target.index));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  const int64_t messages = run_and_count(&staged, stream);
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaGraphInstantiate(&executable, graph, 0));

  enum { REPLAYS = 3 };
  const embq_view ids = embq_vector(plan.ids.at, EMBQ_DTYPE_I64, plan.ids.count, embq_cpu());
  const int64_t columns = staged.batch.output.columns;
  const embq_view sums =
      embq_matrix(temporary(SAMPLES * columns * 4), EMBQ_DTYPE_F32, SAMPLES, columns, embq_cpu());
  for (int replay = 0; replay < REPLAYS; replay++) {
    for (int64_t position = 0; position < ids.rows; position++)
      ((int64_t *)ids.data)[position] = embq_random_below(&own, 100);
    OK(embq_copy(&ids, &staged.batch.indices, stream));
    CUDA(cudaGraphLaunch(executable, stream));
    OK(embq_lookup_check(staged.lookup, NULL, stream));
    OK(embq_copy(&staged.batch.output, &sums, stream));
    expect_values(&plan, sums.data);
  }
  note_messages(&self, REPLAYS * messages);
  CUDA(cudaGraphExecDestroy(executable));
  CUDA(cudaGraphDestroy(graph));
  embq_stream_free(stream, target);
  const int64_t guard_bytes = (uint8_t *)staged.ids.view.data - staged.ids.memory;
  memcpy(staged.ids.before + guard_bytes, ids.data, (size_t)ids.rows * 8);
  unstage(&staged);
  leave(&self);
}

/* The last rank stalls until rank 0 has given up on it. Then all start again. */
Test(rank, abort) {
  test_rank self = join("id");
  const scenario plan = draw_job(&self, true, &(embq_random){(uint64_t)self.rank + 30});
  staged_lookup staged = stage(&plan);
  OK(embq_communicator_set_timeout(self.communicator, 1000));
  while (self.rank + 1 == self.ranks && !exists(shared_path("gave-up")))
    (void)usleep(10000);
  FAILS(run_and_check(&staged, NULL), EMBQ_ERROR_PEER, "rank");
  unstage(&staged);
  embq_communicator_free(self.communicator);
  if (self.rank == 0)
    write_file(shared_path("gave-up"), "", 0);

  self = join("second-id");
  note_messages(&self, serve(&self, true));
  leave(&self);
}

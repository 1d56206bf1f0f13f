/* Sharded lookups and the interaction in CUDA graphs, on as many GPUs as there are. */
#include "tests/support/ranks.h"

#include <cuda_runtime_api.h>

#define CUDA(call) cr_assert((call) == cudaSuccess)

static float *read_back(embq_view source, void *stream) {
  const embq_view copy = embq_matrix(temporary(source.rows * source.columns * 4), EMBQ_DTYPE_F32,
                                     source.rows, source.columns, embq_cpu());
  OK(embq_copy(&source, &copy, stream));
  return copy.data;
}

static void replay(test_rank *self) {
  const embq_plan *placing = plan_of(
      "{'batch': 1, 'tables': ["
      "{'name': 'a', 'rows': 3, 'dim': 4, 'format': 'fp32', 'ids_per_bag': 2, 'kind': 'row'},"
      "{'name': 'b', 'rows': 3, 'dim': 4, 'format': 'fp32', 'kind': 'replicate'}]}",
      PLANNING(.ranks = self->ranks));
  const test_feature features[] = {placed_feature(self, placing, 0, sample_table()),
                                   placed_feature(self, placing, 1, sample_table())};
  scenario plan = sharded_bags(self, placing, features, NUMBERS(0, 0, 0), NUMBERS(0, 2, 3));
  plan.feature_count = 2;
  staged_lookup staged = stage(&plan);
  embq_interaction *interaction;
  OK(embq_interaction_create(
      &interaction, 2, 4,
      &(embq_interaction_options){sizeof(embq_interaction_options), .device = target}));
  guarded dense = guard_input((float[]){1, 0, 0, 0}, EMBQ_DTYPE_F32, 1, 4, (placement){0});
  guarded output = guard_output(EMBQ_DTYPE_F32, 1, 7, (placement){0});
  embq_interaction_batch pairs = {sizeof pairs, dense.view, staged.batch.output,
                                  .output = output.view};
  OK(embq_interaction_workspace_size(interaction, 1, &pairs.workspace_bytes));
  OK(embq_memory_alloc(&pairs.workspace, target, pairs.workspace_bytes));
  void *stream;
  OK(embq_stream_create(&stream, target));
  OK(embq_interaction_run(interaction, &pairs, stream));
  OK(embq_communicator_agree(self->communicator, embq_stream_wait(stream, target)));

  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CUDA(cudaSetDevice(target.index));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  OK(embq_lookup_run(staged.lookup, &staged.batch, stream));
  OK(embq_interaction_run(interaction, &pairs, stream));
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaGraphInstantiate(&executable, graph, 0));
  const numbers batches[] = {NUMBERS(2, self->rank % 3, 1), NUMBERS(1, 77, 2), plan.ids};
  for (int index = 0; index < EMBQ_COUNT_OF(batches); index++) {
    plan.ids = batches[index];
    const embq_view ids = embq_vector(plan.ids.at, EMBQ_DTYPE_I64, 3, embq_cpu());
    OK(embq_copy(&ids, &staged.batch.indices, stream));
    CUDA(cudaGraphLaunch(executable, stream));
    cr_assert(embq_lookup_check(staged.lookup, NULL, stream) ==
              (index == 1 ? EMBQ_ERROR_INDEX : EMBQ_OK));
    const float *pooled = read_back(staged.batch.output, stream);
    expect_values(&plan, pooled);
    const float *products = read_back(output.view, stream) + 4;
    cr_assert(products[0] == pooled[0] && products[1] == pooled[4]);
  }
  meet();
  CUDA(cudaGraphExecDestroy(executable));
  CUDA(cudaGraphDestroy(graph));
  embq_stream_free(stream, target);
  embq_memory_free(pairs.workspace, target);
  embq_interaction_free(interaction);
  guard_release(&dense);
  guard_release(&output);
  unstage(&staged);
}

GPU_CASE(graph_replays_a_sharded_lookup_and_an_interaction) {
  run_on_ranks((int32_t)embq_min(target.index + 1, 8), replay, NULL);
}

/* An optimizer's steps in CUDA graphs, on one GPU and on as many as there are. */
#include "tests/support/training.h"

#include <cuda_runtime_api.h>

#define CUDA(call) cr_assert((call) == cudaSuccess)

enum { ROWS = 7, DIM = 12, SAMPLES = 4, BAG = 2, MOST_RANKS = 4 };

static trained_batch draw_full_batch(scenario batch, embq_random *random) {
  batch.wide_ids = true;
  draw_bags(&batch, random, NUMBERS(BAG, BAG, BAG, BAG));
  return with_gradient(&batch, random);
}

static void copy_in(const trained_batch *given, const embq_batch *batch, const embq_view *gradient,
                    void *stream) {
  const embq_view ids =
      embq_vector(given->batch.ids.at, EMBQ_DTYPE_I64, given->batch.ids.count, embq_cpu());
  const embq_view floats = embq_matrix(given->gradient, EMBQ_DTYPE_F32, SAMPLES, DIM, embq_cpu());
  OK(embq_copy(&ids, &batch->indices, stream));
  OK(embq_copy(&floats, gradient, stream));
}

/* A replay takes the batch, the rate and the step's number that it finds. */
static void replay(const scenario *model) {
  embq_random random = {1};
  training run = begin_training(model, OPTIMIZING(ADAGRAD, 0.5F, .seed = 3));
  const trained_batch captured = draw_full_batch(*model, &random);
  trained_batch batches[MOST_RANKS];
  staged_lookup staged = stage(&captured.batch);
  guarded gradient = stage_gradient(&captured, &staged);
  void *stream;
  OK(embq_stream_create(&stream, target));
  if (!model->communicator)
    OK(embq_optimizer_reserve(run.optimizer, &staged.batch, &gradient.view, stream));
  else
    meet();

  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CUDA(cudaSetDevice(target.index));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  OK(embq_lookup_run(staged.lookup, &staged.batch, stream));
  OK(embq_optimizer_step(run.optimizer, &staged.batch, &gradient.view, stream));
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaGraphInstantiate(&executable, graph, 0));
  for (int step = 0; step < 4; step++) {
    for (int32_t rank = 0; rank < run.ranks; rank++)
      batches[rank] = draw_full_batch(*model, &random);
    if (step == 2 && !model->communicator) /* it needs more room, and the graph keeps the old */
      take_step(&run, (trained_batch[]){draw_batch(model, &random, 300, 9)});
    run.options.learning_rate /= 2;
    OK(embq_optimizer_set_learning_rate(run.optimizer, run.options.learning_rate, stream));
    copy_in(&batches[run.rank], &staged.batch, &gradient.view, stream);
    CUDA(cudaGraphLaunch(executable, stream));
    OK(embq_optimizer_check(run.optimizer, NULL, stream));
    if (model->communicator)
      meet();
    (void)predict_step(&run, batches);
    expect_trained(&run);
    if (model->communicator)
      meet();
  }
  copy_in(&captured, &staged.batch, &gradient.view, stream); /* for their guards */
  CUDA(cudaGraphExecDestroy(executable));
  CUDA(cudaGraphDestroy(graph));
  embq_stream_free(stream, target);
  guard_release(&gradient);
  unstage(&staged);
  end_training(&run);
}

GPU_CASE(graph_replays_steps_with_new_batches_and_learning_rates) {
  const test_table table = bell_table(&(embq_random){2}, EMBQ_FORMAT_INT8, ROWS, DIM);
  replay(&(scenario){&(test_feature){.table = &table}, .feature_count = 1});
}

static void replay_on_ranks(test_rank *self) {
  const embq_plan *plan =
      plan_of("{'batch': 4, 'training': true, 'tables': [{'name': 'w', 'rows': 7, "
              "'dim': 12, 'format': 'int4', 'ids_per_bag': 2, 'kind': 'column'}]}",
              PLANNING(.ranks = self->ranks));
  const embq_device own = target;
  target = embq_cpu();
  const test_table whole = bell_table(&(embq_random){2}, EMBQ_FORMAT_INT4, ROWS, DIM);
  target = own;
  const test_feature feature = placed_feature(self, plan, 0, whole);
  replay(&(scenario){&feature, 1, .communicator = self->communicator, .plan = plan});
}

GPU_CASE(graph_replays_a_sharded_step) {
  run_on_ranks((int32_t)embq_min(target.index + 1, MOST_RANKS), replay_on_ranks, NULL);
}

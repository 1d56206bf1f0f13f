/* Refreshing hot rows beside streams, graphs and threads. */
#include "tests/support/hot.h"
#include "tests/support/scenario.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>

#define CUDA(call) cr_assert((call) == cudaSuccess)

enum { DIM = 16, USED_ROWS = 64 };

static test_table table;
static const test_feature feature = {.table = &table};

static scenario use_some_rows(void) {
  table = offloaded_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_INT8, ROWS_FOR_HOT, DIM), 2);
  static const int64_t offsets[] = {0, USED_ROWS};
  return (scenario){&feature, 1, counting(0, USED_ROWS), .offsets = {offsets, 2}};
}

static void expect_output(const scenario *plan, const staged_lookup *staged, void *stream) {
  float values[DIM];
  const embq_view here = embq_matrix(values, EMBQ_DTYPE_F32, 1, DIM, embq_cpu());
  OK(embq_lookup_check(staged->lookup, NULL, stream));
  OK(embq_copy(&staged->batch.output, &here, stream));
  expect_values(plan, values);
}

static atomic_int refreshes;
static atomic_bool is_done;

static void *keep_changing_hot_rows(void *unused) {
  int64_t rows[USED_ROWS / 2];
  for (; !is_done; refreshes++) {
    for (int index = 0; index < EMBQ_COUNT_OF(rows); index++)
      rows[index] = (refreshes * 23L + index) % USED_ROWS;
    OK(refreshes % 3 == 2 ? embq_table_refresh(table.handle)
                          : set_hot(table.handle, (numbers){rows, EMBQ_COUNT_OF(rows)}));
  }
  return unused;
}

static void serve_while_refreshing(bool replays) {
  const scenario plan = use_some_rows();
  staged_lookup staged = stage(&plan);
  void *stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable = NULL;
  OK(embq_stream_create(&stream, target));
  CUDA(cudaSetDevice(target.index));
  if (replays) {
    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(embq_lookup_run(staged.lookup, &staged.batch, stream));
    CUDA(cudaStreamEndCapture(stream, &graph));
    CUDA(cudaGraphInstantiate(&executable, graph, 0));
    CUDA(cudaGraphDestroy(graph));
  }
  pthread_t thread;
  cr_assert(pthread_create(&thread, NULL, keep_changing_hot_rows, NULL) == 0);
  const int rounds = target_is_simulated() ? 30 : 3000;
  for (int round = 0; round < rounds || refreshes < rounds; round++) {
    if (replays)
      CUDA(cudaGraphLaunch(executable, stream));
    else
      OK(embq_lookup_run(staged.lookup, &staged.batch, stream));
    expect_output(&plan, &staged, stream);
  }
  is_done = true;
  cr_assert(pthread_join(thread, NULL) == 0);
  cr_assert(hot_info_of(table.handle).hits > 0 && hot_info_of(table.handle).misses > 0);
  if (replays)
    CUDA(cudaGraphExecDestroy(executable));
  embq_stream_free(stream, target);
  unstage(&staged);
}

GPU_CASE(hot_rows_are_refreshed_beside_lookups) {
  serve_while_refreshing(false);
}

GPU_CASE(hot_rows_are_refreshed_beside_a_graphs_replays) {
  serve_while_refreshing(true);
}

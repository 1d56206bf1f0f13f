/* What may be done while a stream captures a graph. */
#include "tests/support/files.h"
#include "tests/support/observers.h"

#include <cuda_runtime_api.h>
#include <pthread.h>

#define CUDA(call) cr_assert((call) == cudaSuccess)

static void *begin_capture(unsigned stream_flags) {
  cudaStream_t stream;
  CUDA(cudaSetDevice(target.index));
  CUDA(cudaStreamCreateWithFlags(&stream, stream_flags));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  return stream;
}

static void expect_whole_capture(void *stream) {
  cudaGraph_t graph;
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaGraphDestroy(graph));
  embq_stream_free(stream, target);
}

GPU_CASE(a_call_that_would_wait_for_a_capturing_stream_is_refused_and_spoils_nothing) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const test_feature feature = {.table = &table};
  staged_lookup staged = stage(&(scenario){&feature, 1, NUMBERS(1), .offsets = NUMBERS(0, 1)});
  const embq_view values = embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 1, 4, embq_cpu());
  const embq_table_options options = options_for(EMBQ_FORMAT_INT8);
  embq_table *made;
  void *stream = begin_capture(cudaStreamNonBlocking);
  REFUSED(embq_lookup_check(staged.lookup, NULL, stream), "capturing");
  REFUSED(embq_stream_wait(stream, target), "capturing");
  REFUSED(embq_copy(&values, &staged.batch.output, stream), "capturing");
  REFUSED(embq_table_quantize(&made, &values, &options, stream), "capturing");
  REFUSED(embq_table_to(&made, table.handle, &options, stream), "capturing");
  REFUSED(
      embq_table_update(table.handle, &staged.batch.indices, &staged.batch.output, NULL, stream),
      "capturing");
  REFUSED(embq_table_dequantize(table.handle, 0, &values, stream), "capturing");
  expect_whole_capture(stream);
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  unstage(&staged);
  embq_table_free(table.handle);
}

static void *make_and_free_a_table(void *gpu) {
  const embq_view values = embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 3, 4, embq_cpu());
  const embq_table_options options = {sizeof options, .device = *(embq_device *)gpu};
  embq_table *table;
  const embq_status status = embq_table_quantize(&table, &values, &options, NULL);
  embq_table_free(table);
  return status == EMBQ_OK ? gpu : NULL;
}

/* A garbage collector frees whenever it likes, and a server loads one model while it serves one. */
GPU_CASE(allocating_and_freeing_spoil_no_capture_in_this_thread_or_another) {
  embq_table *table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4).handle;
  embq_lookup *lookup;
  OK(embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = table}, 1, NULL));
  void *stream = begin_capture(cudaStreamNonBlocking);
  embq_lookup_free(lookup);
  embq_table_free(table);
  pthread_t thread;
  void *succeeded;
  cr_assert(pthread_create(&thread, NULL, make_and_free_a_table, &target) == 0);
  cr_assert(pthread_join(thread, &succeeded) == 0 && succeeded);
  expect_whole_capture(stream);
  enum cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  CUDA(cudaThreadExchangeStreamCaptureMode(&mode));
  cr_assert(mode == cudaStreamCaptureModeGlobal);
}

/* None of these calls is given a stream. */
static void *bring_up_a_model(void *gpu) {
  target = *(embq_device *)gpu;
  const embq_view values = embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 3, 4, embq_cpu());
  embq_table *table;
  OK(embq_table_quantize(&table, &values, PLACING(EMBQ_FORMAT_FP16, .device = target), NULL));
  embq_observer *observer;
  OK(embq_observer_create(&observer, 0, 3, target, NULL));
  OK(embq_observer_resize(observer, 5));
  embq_observer_free(observer);
  OK(save_tables("saved", TABLES({"w", owned(table)}), NULL));
  embq_table *again = loaded("saved", "w", LOADING(.device = target));
  OK(embq_table_copy_from(owned(blank_table(EMBQ_FORMAT_FP16, 3, 4, target)), again));
  (void)sharded(again, SHARDS(EMBQ_SHARD_COLUMN, target, target));
  embq_lookup *lookup;
  OK(embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = again}, 1, NULL));
  embq_lookup_free(lookup);
  return moved(again, embq_cpu());
}

GPU_CASE(a_blocking_streams_capture_survives_another_threads_new_model) {
  enter_scratch_folder();
  void *stream = begin_capture(cudaStreamDefault);
  pthread_t thread;
  void *on_cpu;
  cr_assert(pthread_create(&thread, NULL, bring_up_a_model, &target) == 0);
  cr_assert(pthread_join(thread, &on_cpu) == 0);
  expect_whole_capture(stream);
  SAME_BYTES(exported_rows(on_cpu), oracle_quantize(EMBQ_FORMAT_FP16, SAMPLE, 3, 4), 24);
}

GPU_CASE(a_blocking_streams_capture_refuses_calls_that_need_the_default_stream) {
  guarded values = guard_input(SAMPLE, EMBQ_DTYPE_F32, 3, 4, (placement){0});
  const test_table served = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
  const test_feature feature = {.table = &served};
  staged_lookup staged = stage(&(scenario){&feature, 1, NUMBERS(1), .offsets = NUMBERS(0, 1)});
  void *other;
  void *event;
  void *refused;
  OK(embq_stream_create(&other, target));
  OK(embq_event_record(&event, target, other));
  void *stream = begin_capture(cudaStreamDefault);
  embq_table *table;
  FAILS(embq_table_quantize(&table, &values.view, NULL, NULL), EMBQ_ERROR_DEVICE, "blocking stream",
        "another stream");
  FAILS(embq_stream_wait(NULL, target), EMBQ_ERROR_DEVICE, "blocking stream");
  FAILS(embq_lookup_run(staged.lookup, &staged.batch, NULL), EMBQ_ERROR_DEVICE, "blocking stream");
  FAILS(embq_event_follow(event, target, NULL), EMBQ_ERROR_DEVICE, "blocking stream");
  FAILS(embq_event_record(&refused, target, NULL), EMBQ_ERROR_DEVICE, "blocking stream");
  OK(embq_lookup_run(staged.lookup, &staged.batch, other));
  OK(embq_table_quantize(&table, &values.view, NULL, other));
  embq_table_free(table);
  expect_whole_capture(stream);
  embq_event_free(event, target);
  embq_stream_free(other, target);
  unstage(&staged);
  guard_release(&values);
}

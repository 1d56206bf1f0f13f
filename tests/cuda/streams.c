/* What only a GPU has: streams, graphs, faults that surface later, and a current device. */
#include "tests/support/files.h"
#include "tests/support/observers.h"

#include <cuda_runtime_api.h>

#define CUDA(call) cr_assert((call) == cudaSuccess)

static void set_ids(const staged_lookup *staged, numbers ids) {
  const embq_view source = embq_vector(ids.at, EMBQ_DTYPE_I64, ids.count, embq_cpu());
  OK(embq_copy(&source, &staged->batch.indices, NULL));
}

static const float *output_of(const staged_lookup *staged) {
  embq_view copy = staged->batch.output;
  copy.data = temporary(copy.rows * copy.row_stride_bytes);
  copy.device = embq_cpu();
  OK(embq_copy(&staged->batch.output, &copy, NULL));
  return copy.data;
}

/* The captured launch is the kernel's first. */
static void replay(const scenario *first, size_t expected_launches) {
  staged_lookup staged = stage(first);
  void *stream;
  OK(embq_stream_create(&stream, target));
  CUDA(cudaSetDevice(target.index));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  int64_t *sizes = temporary(first->batch_sizes.count * 8);
  for (int64_t index = 0; index < first->batch_sizes.count; index++)
    sizes[index] = first->batch_sizes.at[index];
  staged.batch.batch_sizes.data = first->batch_sizes.at ? sizes : NULL;
  OK(embq_lookup_run(staged.lookup, &staged.batch, stream));
  memset(sizes, -1, (size_t)first->batch_sizes.count * 8); /* the graph has its own */
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  size_t launches;
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaGraphGetNodes(graph, NULL, &launches));
  cr_assert(launches == expected_launches);
  CUDA(cudaGraphInstantiate(&executable, graph, 0));

  scenario plan = *first;
  const numbers batches[] = {NUMBERS(2, 2, 0, 1), NUMBERS(0, 1, 77, 1), first->ids};
  for (int index = 0; index < EMBQ_COUNT_OF(batches); index++) {
    plan.ids = batches[index];
    set_ids(&staged, plan.ids);
    CUDA(cudaGraphLaunch(executable, stream));
    if (index == 1)
      FAILS(embq_lookup_check(staged.lookup, NULL, stream), EMBQ_ERROR_INDEX, "id 77 ");
    else
      OK(embq_lookup_check(staged.lookup, NULL, stream));
    expect_values(&plan, output_of(&staged));
  }
  CUDA(cudaGraphExecDestroy(executable));
  CUDA(cudaGraphDestroy(graph));
  embq_stream_free(stream, target);
  unstage(&staged);
}

GPU_CASE(graph_replays_a_lookup_on_new_ids) {
  const test_table tables[] = {table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4),
                               table_of_values(EMBQ_FORMAT_INT2, SAMPLE, 3, 4)};
  test_feature features[] = {{&tables[0], .pooling = EMBQ_POOLING_MEAN},
                             {&tables[1], .pooling = EMBQ_POOLING_MAX}};
  const scenario plan = {features, 2, NUMBERS(0, 1, 2, 0), NUMBERS(0, 2, 4), .wide_ids = true};
  replay(&plan, 1);
  scenario uneven = {
      features, 2, plan.ids, NUMBERS(0, 2, 3, 4), .wide_ids = true, .batch_sizes = NUMBERS(1, 2)};
  replay(&uneven, 2);
  uneven.inverse = NUMBERS(0, 0, 0, 1, 0, 1);
  replay(&uneven, 3);
  features[0].pooling = features[1].pooling = EMBQ_POOLING_NONE;
  replay(&plan, 2);
  replay(&(scenario){features, 1, plan.ids, NUMBERS(0, 4), .wide_ids = true, .omits_offsets = true},
         1);
  embq_table_free(tables[0].handle);
  embq_table_free(tables[1].handle);
}

GPU_CASE(a_later_lookup_reports_a_fault_until_it_is_checked) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT4, SAMPLE, 3, 4);
  const test_feature feature = {.table = &table};
  const scenario plan = {&feature, 1, NUMBERS(1, 2), NUMBERS(0, 2), .wide_ids = true};
  staged_lookup staged = stage(&plan);
  set_ids(&staged, NUMBERS(5, 0));
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  set_ids(&staged, plan.ids);
  for (int call = 0; call < 2; call++)
    FAILS(embq_lookup_run(staged.lookup, &staged.batch, NULL), EMBQ_ERROR_INDEX, "earlier",
          "id 5 ");
  expect_values(&plan, output_of(&staged));
  embq_faults faults = {.struct_size = sizeof faults};
  FAILS(embq_lookup_check(staged.lookup, &faults, NULL), EMBQ_ERROR_INDEX, "id 5 ");
  cr_assert(faults.bad_ids == 1 && faults.sample == 0);
  OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
  OK(embq_lookup_check(staged.lookup, &faults, NULL));
  cr_assert(faults.bad_ids == 0);
  unstage(&staged);
  embq_table_free(table.handle);
}

static embq_status update_to_zeros(embq_table *table, const embq_table *zeros) {
  (void)zeros;
  return update_rows(table, NUMBERS(0, 1, 2), (const float[12]){0}, NULL);
}

static embq_status load_zeros(embq_table *table, const embq_table *zeros) {
  (void)zeros;
  return embq_table_load_into(table, opened("zeros"), "w", LOADING(.flags = EMBQ_LOAD_IN_PLACE));
}

GPU_CASE(a_queued_lookup_sees_the_rows_from_before_a_later_write) {
  embq_status (*const writes[])(embq_table *, const embq_table *) = {update_to_zeros, load_zeros,
                                                                     embq_table_copy_from};
  const test_table zeros = owned_rows(table_of_values(EMBQ_FORMAT_INT8, (float[12]){0}, 3, 4));
  enter_scratch_folder();
  OK(save_tables("zeros", TABLES({"w", zeros.handle}), NULL));
  void *stream;
  OK(embq_stream_create(&stream, target));
  for (int index = 0; index < EMBQ_COUNT_OF(writes); index++) {
    const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4));
    const test_feature feature = {.table = &table};
    staged_lookup staged =
        stage(&(scenario){&feature, 1, NUMBERS(0, 1, 2), .offsets = NUMBERS(0, 3)});
    OK(embq_lookup_run(staged.lookup, &staged.batch, stream));
    OK(writes[index](table.handle, zeros.handle));
    OK(embq_lookup_check(staged.lookup, NULL, stream));
    cr_assert(*output_of(&staged) == 30, "write %d", index);
    OK(embq_lookup_run(staged.lookup, &staged.batch, NULL));
    cr_assert(unstage(&staged)[0] == 0, "write %d", index);
  }
  embq_stream_free(stream, target);
}

GPU_CASE(work_stays_in_the_stream_that_it_is_given) {
  void *stream;
  OK(embq_stream_create(&stream, target));
  const uint8_t *packed = oracle_quantize(EMBQ_FORMAT_INT4, SAMPLE, 3, 4);
  guarded rows = guard_input(packed, EMBQ_DTYPE_U8, 3, 6, (placement){0});
  guarded values = guard_output(EMBQ_DTYPE_F32, 3, 4, (placement){0});
  OK(embq_dequantize(&rows.view, EMBQ_FORMAT_INT4, &values.view, stream));
  embq_table *table;
  const embq_table_options options = options_for(EMBQ_FORMAT_FP32);
  OK(embq_table_quantize(&table, &values.view, &options, stream));
  SAME_BYTES(exported_rows(table), oracle_decode(EMBQ_FORMAT_INT4, packed, 3, 4), 48);
  embq_table_free(table);
  embq_stream_free(stream, target);
  guard_release(&rows);
  guard_release(&values);
}

GPU_CASE(a_buffer_on_another_device_is_refused) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const test_feature feature = {.table = &table, .pooling = EMBQ_POOLING_NONE};
  staged_lookup staged = stage(&(scenario){&feature, 1, NUMBERS(1), .offsets = NUMBERS(0, 1)});
  embq_batch batch = staged.batch;
  batch.indices = embq_vector(&(int32_t){1}, EMBQ_DTYPE_I32, 1, embq_cpu());
  REFUSED(embq_lookup_run(staged.lookup, &batch, NULL), "indices is on cpu",
          embq_device_to_name(target).text);
  batch = staged.batch;
  batch.workspace_bytes--;
  REFUSED(embq_lookup_run(staged.lookup, &batch, NULL), "workspace");
  unstage(&staged);
  embq_table_free(table.handle);
}

GPU_CASE(running_out_of_memory_says_how_much_is_free) {
  void *memory;
  FAILS(embq_memory_alloc(&memory, target, (size_t)1 << 50), EMBQ_ERROR_MEMORY,
        embq_device_to_name(target).text, "1125899906842624 bytes needed", "free");
  CUDA(cudaGetLastError());
  embq_table_free(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4).handle);
}

GPU_CASE(an_event_orders_another_stream_and_a_capture_gives_none) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const test_feature feature = {.table = &table};
  const scenario plan = {&feature, 1, NUMBERS(0, 1, 2), NUMBERS(0, 3), .wide_ids = true};
  staged_lookup staged = stage(&plan);
  void *stream;
  void *event;
  bool is_done;
  OK(embq_stream_create(&stream, target));
  OK(embq_lookup_run(staged.lookup, &staged.batch, stream));
  OK(embq_event_record(&event, target, stream));
  OK(embq_event_follow(event, target, NULL));
  cr_assert(*output_of(&staged) == 30);
  OK(embq_event_query(event, target, &is_done));
  cr_assert(is_done);
  REFUSED(embq_event_query(event, embq_cpu(), &is_done), "only a GPU has events");
  embq_event_free(event, target);

  cudaGraph_t graph;
  CUDA(cudaSetDevice(target.index));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(embq_event_record(&event, target, stream));
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaGraphDestroy(graph));
  cr_assert(!event);
  embq_stream_free(stream, target);
  unstage(&staged);
  embq_table_free(table.handle);
}

GPU_CASE(the_legacy_handle_is_the_default_stream) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const test_feature feature = {.table = &table};
  const scenario plan = {&feature, 1, NUMBERS(0, 1, 2), .offsets = NUMBERS(0, 3)};
  staged_lookup staged = stage(&plan);
  OK(embq_lookup_run(staged.lookup, &staged.batch, cudaStreamLegacy));
  cr_assert(*output_of(&staged) == 30);
  unstage(&staged);
  embq_table_free(table.handle);
}

/* More streams than embq has events for, each gone before its work has run. */
GPU_CASE(freeing_waits_for_the_lookups_of_any_number_of_streams) {
  enum { STREAMS = 70 };
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const test_feature feature = {.table = &table};
  staged_lookup staged =
      stage(&(scenario){&feature, 1, NUMBERS(0, 1, 2), .offsets = NUMBERS(0, 3)});
  guarded sums = guard_output(EMBQ_DTYPE_F32, STREAMS, 4, (placement){0});
  for (int64_t index = 0; index < STREAMS; index++) {
    void *stream;
    OK(embq_stream_create(&stream, target));
    staged.batch.output.data = (float *)sums.view.data + 4 * index;
    OK(embq_lookup_run(staged.lookup, &staged.batch, stream));
    embq_stream_free(stream, target);
  }
  embq_lookup_free(staged.lookup);
  embq_table_free(table.handle);
  const float *values = guard_release(&sums);
  for (int64_t index = 0; index < STREAMS; index++)
    cr_assert(values[4 * index] == 30);
  staged.lookup = NULL;
  unstage(&staged);
}

GPU_CASE(freeing_a_buffer_waits_for_the_call_that_reads_it) {
  void *stream;
  OK(embq_stream_create(&stream, target));
  const guarded rows = guard_input(oracle_quantize(EMBQ_FORMAT_INT4, SAMPLE, 3, 4), EMBQ_DTYPE_U8,
                                   3, 6, (placement){0});
  guarded values = guard_output(EMBQ_DTYPE_F32, 3, 4, (placement){0});
  OK(embq_dequantize(&rows.view, EMBQ_FORMAT_INT4, &values.view, stream));
  embq_memory_free(rows.memory, target);
  cr_assert(((float *)guard_release(&values))[8] == 20);
  embq_stream_free(stream, target);
}

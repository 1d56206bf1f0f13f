#include "host/base/clock.h"
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/base/text.h"
#include "host/cli/command.h"
#include "host/cli/commands/demo_model.h"
#include "host/cli/console.h"
#include "host/cli/scratch.h"
#include "host/file/file.h"
#include "host/source/buffer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define RESULT_ROW "%-6s  %10s  %7s  %9s  %10s  %12s"
enum { TIMED_RUNS = 21, OUTPUT_COLUMNS = MLPERF_TABLES * MLPERF_DIM };

typedef struct demo_run {
  embq_device device;
  bool simulated; /* its speed means nothing, and it is too slow for a large model */
  char *folder;
  demo_model model;
  embq_batch batch;
  embq_table *tables[MLPERF_TABLES];
  embq_checkpoint *checkpoint;
  embq_lookup *lookup;
  embq_buffer indices;
  embq_buffer offsets;
  embq_buffer device_output;
  embq_buffer exact;
  embq_buffer result;
} demo_run;

static void release_tables(demo_run *run) {
  embq_lookup_free(run->lookup);
  embq_checkpoint_free(run->checkpoint);
  run->lookup = NULL;
  run->checkpoint = NULL;
  for (int index = 0; index < MLPERF_TABLES; index++) {
    embq_table_free(run->tables[index]);
    run->tables[index] = NULL;
  }
}

static embq_status quantize_and_save(demo_run *run, embq_format format) {
  release_tables(run);
  embq_named_table named[MLPERF_TABLES];
  for (int index = 0; index < MLPERF_TABLES; index++) {
    const demo_table *table = &run->model.tables[index];
    const embq_table_options options = {.struct_size = sizeof options,
                                        .format = format,
                                        .device = run->device,
                                        .name = table->name};
    EMBQ_TRY(embq_table_quantize(&run->tables[index], &table->values, &options, NULL));
    named[index] = (embq_named_table){table->name, run->tables[index]};
  }
  embq_model *model;
  EMBQ_TRY(embq_model_create(&model, named, MLPERF_TABLES));
  const embq_status status = embq_checkpoint_save(run->folder, model, NULL);
  embq_model_free(model);
  return status;
}

static embq_status load(demo_run *run) {
  release_tables(run);
  EMBQ_TRY(embq_checkpoint_open(&run->checkpoint, run->folder));
  const embq_load_options options = {.struct_size = sizeof options, .device = run->device};
  embq_feature features[MLPERF_TABLES];
  for (int index = 0; index < MLPERF_TABLES; index++) {
    const demo_table *table = &run->model.tables[index];
    EMBQ_TRY(embq_table_load(&run->tables[index], run->checkpoint, table->name, &options));
    features[index] = (embq_feature){.struct_size = sizeof(embq_feature),
                                     .table = run->tables[index],
                                     .ids_per_bag = (double)table->ids_per_bag};
  }
  return embq_lookup_create(&run->lookup, features, MLPERF_TABLES, NULL);
}

static embq_status look_up(demo_run *run, embq_buffer *result, double *median_seconds) {
  double seconds[TIMED_RUNS];
  const int runs = run->simulated ? 1 : TIMED_RUNS;
  for (int index = 0; index < runs; index++) {
    const double start = embq_seconds();
    EMBQ_TRY(embq_lookup_run(run->lookup, &run->batch, NULL));
    EMBQ_TRY(embq_stream_wait(NULL, run->device));
    seconds[index] = embq_seconds() - start;
  }
  *median_seconds = embq_median(seconds, runs);
  EMBQ_TRY(embq_lookup_check(run->lookup, NULL, NULL));
  embq_view copy =
      embq_matrix(NULL, EMBQ_DTYPE_F32, run->model.samples, OUTPUT_COLUMNS, embq_cpu());
  EMBQ_TRY(embq_buffer_back(result, &copy));
  return embq_copy(&run->batch.output, &copy, NULL);
}

static double relative_error(const float *result, const float *exact, int64_t count) {
  double error = 0;
  double size = 0;
  for (int64_t at = 0; at < count; at++) {
    error += ((double)result[at] - exact[at]) * ((double)result[at] - exact[at]);
    size += (double)exact[at] * exact[at];
  }
  return sqrt(error / size);
}

static embq_status try_format(demo_run *run, embq_format format) {
  embq_buffer *result = format == EMBQ_FORMAT_FP32 ? &run->exact : &run->result;
  double seconds;
  EMBQ_TRY(quantize_and_save(run, format));
  EMBQ_TRY(load(run));
  EMBQ_TRY(look_up(run, result, &seconds));
  const int64_t row_bytes = embq_row_bytes(format, MLPERF_DIM);
  char smaller[16];
  char error[16];
  char time[24] = "-";
  char rate[24] = "-";
  (void)snprintf(smaller, sizeof smaller, "%.1fx", MLPERF_DIM * sizeof(float) / (double)row_bytes);
  (void)snprintf(
      error, sizeof error, "%.2f%%",
      100 * relative_error(result->memory, run->exact.memory, run->model.samples * OUTPUT_COLUMNS));
  if (!run->simulated) {
    (void)snprintf(time, sizeof time, "%.3f ms", seconds * 1e3);
    (void)snprintf(rate, sizeof rate, "%.0f M", (double)run->batch.indices.rows / seconds / 1e6);
  }
  cli_print(RESULT_ROW, embq_format_name(format),
            embq_size_to_text(run->model.rows * row_bytes).text, smaller, error, time, rate);
  return embq_check_interrupt();
}

static embq_status place_batch(demo_run *run) {
  run->batch = (embq_batch){
      .struct_size = sizeof run->batch,
      .indices = run->model.indices,
      .offsets = run->model.offsets,
      .output = embq_matrix(NULL, EMBQ_DTYPE_F32, run->model.samples, OUTPUT_COLUMNS, run->device)};
  EMBQ_TRY(embq_buffer_place(&run->indices, run->device, &run->batch.indices));
  EMBQ_TRY(embq_buffer_place(&run->offsets, run->device, &run->batch.offsets));
  return embq_buffer_back(&run->device_output, &run->batch.output);
}

static embq_status demonstrate(demo_run *run, cli_call *call) {
  static const embq_format formats[] = {EMBQ_FORMAT_FP32, EMBQ_FORMAT_INT8, EMBQ_FORMAT_INT4,
                                        EMBQ_FORMAT_INT2};
  embq_device_info info = {.struct_size = sizeof info};
  EMBQ_TRY(cli_get_device(call, &run->device));
  EMBQ_TRY(embq_device_get_info(run->device, &info));
  run->simulated = strstr(info.model, "simulator");
  EMBQ_TRY(demo_model_make(&run->model, run->simulated ? 32 : 10000, run->simulated ? 8 : 1024));
  EMBQ_TRY(place_batch(run));
  EMBQ_TRY(cli_scratch_create(&run->folder, NULL));

  cli_print("Device: %s (%s, %s)", embq_device_to_name(run->device).text, info.model, info.kernels);
  cli_print("Model:  %d tables shaped like DLRM's, %" PRId64 " rows in all, dim %d, random weights",
            MLPERF_TABLES, run->model.rows, MLPERF_DIM);
  cli_print("Batch:  %" PRId64 " samples, %" PRId64 " ids, summed in one call", run->model.samples,
            run->model.indices.rows);
  cli_print("%s", "");
  cli_print(RESULT_ROW, "format", "size", "smaller", "error", "lookup", "ids a second");
  for (int index = 0; index < EMBQ_COUNT_OF(formats); index++)
    EMBQ_TRY(try_format(run, formats[index]));
  cli_print("%s", "");
  cli_print("Each format was quantized, saved, loaded and looked up. The error is the relative L2");
  cli_print("distance from fp32's result. %s", run->simulated
                                                   ? "A simulated device is not timed."
                                                   : "The time is a median, with the wait.");
  return EMBQ_OK;
}

static embq_status run_command(cli_call *call) {
  demo_run run = {0};
  const embq_status status = demonstrate(&run, call);
  release_tables(&run);
  cli_scratch_free(run.folder);
  demo_model_free(&run.model);
  embq_buffer_free(&run.indices);
  embq_buffer_free(&run.offsets);
  embq_buffer_free(&run.device_output);
  embq_buffer_free(&run.exact);
  embq_buffer_free(&run.result);
  return status;
}

const cli_command cli_demo = {
    .name = "demo",
    .summary = "Quantize, save, load and look up a small made-up model",
    .details =
        "It prints each format's size, error and speed. It downloads nothing, and deletes the\n"
        "checkpoint that it writes under TMPDIR.",
    .options = (const cli_option[]){CLI_DEVICE_OPTION, {0}},
    .run = run_command,
};

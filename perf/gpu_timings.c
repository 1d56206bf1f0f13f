/* Times lookups on cuda:0 beside a pure gather of the same rows, and quantizing. Each result is
 * first compared with the CPU's. With --check it does only that, at sizes that suit the simulator.
 */
#include "embq/embq.h"
#include "host/base/clock.h"
#include "host/base/random.h"
#include "host/base/sizes.h"
#include "host/base/text.h"
#include "perf/pure_gather.h"
#include "perf/require.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A table repeats SEED_ROWS rows, which is quick to build and lets a small one check it. */
enum { SEED_ROWS = 64, SAMPLES = 11, CALLS_PER_SAMPLE = 10, MOST_BUFFERS = 16 };

typedef struct bench {
  bool only_checks;
  embq_format format;
  int64_t dim;
  embq_view seed;
  embq_lookup *lookup;
  embq_batch batch;
  gather_job gather;
  embq_view values;
  embq_view rows;
  embq_view buffers[MOST_BUFFERS];
  int buffer_count;
} bench;

static int64_t size_of(embq_view view) {
  return view.rows * view.columns * embq_dtype_bytes(view.dtype);
}

static embq_view allocate(bench *run, embq_view view) {
  require(run->buffer_count < MOST_BUFFERS, "too many buffers");
  must(embq_memory_alloc(&view.data, view.device, (size_t)size_of(view)));
  return run->buffers[run->buffer_count++] = view;
}

static void free_buffers(bench *run) {
  for (; run->buffer_count > 0; run->buffer_count--)
    embq_memory_free(run->buffers[run->buffer_count - 1].data,
                     run->buffers[run->buffer_count - 1].device);
}

static embq_view copy_to(bench *run, embq_view source, embq_device device) {
  const embq_view copy =
      allocate(run, embq_matrix(NULL, source.dtype, source.rows, source.columns, device));
  must(embq_copy(&source, &copy, NULL));
  return copy;
}

/* Fills a matrix from its first SEED_ROWS rows. */
static void repeat_rows(embq_view whole) {
  for (int64_t filled = SEED_ROWS; filled < whole.rows; filled *= 2) {
    embq_view head = whole;
    head.rows = embq_min(filled, whole.rows - filled);
    embq_view tail = head;
    tail.data = (char *)whole.data + size_of(whole) / whole.rows * filled;
    must(embq_copy(&head, &tail, NULL));
  }
}

static void make_seed(bench *run) {
  run->seed = allocate(run, embq_matrix(NULL, EMBQ_DTYPE_F32, SEED_ROWS, run->dim, embq_cpu()));
  embq_random random = {1};
  for (int64_t at = 0; at < SEED_ROWS * run->dim; at++)
    ((float *)run->seed.data)[at] = embq_random_bell(&random);
}

static embq_lookup *lookup_over(embq_table *table) {
  embq_lookup *lookup;
  must(embq_lookup_create(&lookup, &(embq_feature){sizeof(embq_feature), .table = table}, 1, NULL));
  embq_table_free(table);
  return lookup;
}

/* Gives the table's rows, as they lie in its memory. */
static embq_view make_table(bench *run, int64_t bytes) {
  embq_table_options options = {sizeof options, run->format, .device = embq_cuda(0)};
  size_t fixed;
  size_t with_one_row;
  must(embq_table_memory_size(0, run->dim, &options, &fixed, NULL));
  must(embq_table_memory_size(1, run->dim, &options, &with_one_row, NULL));
  const int64_t stride = (int64_t)(with_one_row - fixed);
  const int64_t rows = embq_max(SEED_ROWS, bytes / stride);
  options.memory_bytes = fixed + (size_t)(rows * stride);
  options.memory =
      allocate(run, embq_vector(NULL, EMBQ_DTYPE_U8, (int64_t)options.memory_bytes, options.device))
          .data;
  embq_table *table;
  must(embq_table_quantize(&table, &run->seed, &options, NULL));
  embq_table_free(table);
  const embq_view stored =
      embq_matrix((char *)options.memory + fixed, EMBQ_DTYPE_U8, rows, stride, options.device);
  repeat_rows(stored);
  must(embq_table_open(&table, rows, run->dim, &options));
  run->lookup = lookup_over(table);
  return stored;
}

static void look_up(bench *run) {
  must(embq_lookup_run(run->lookup, &run->batch, NULL));
}

static void gather(bench *run) {
  require(launch_pure_gather(&run->gather) == cudaSuccess, "the gather did not launch");
}

static void quantize(bench *run) {
  const embq_quantize_options options = {sizeof options, .format = run->format};
  must(embq_quantize(&run->values, &run->rows, &options, NULL));
}

static double median_seconds(bench *run, void (*work)(bench *)) {
  double seconds[SAMPLES];
  for (int sample = 0; sample < SAMPLES; sample++) {
    const double start = embq_seconds();
    for (int call = 0; call < CALLS_PER_SAMPLE; call++)
      work(run);
    must(embq_stream_wait(embq_cuda(0), NULL));
    seconds[sample] = (embq_seconds() - start) / CALLS_PER_SAMPLE;
  }
  return embq_median(seconds, SAMPLES);
}

/* `on_cpu` is the batch, with its ids folded into the seed's rows. */
static void check_lookup(bench *run, const embq_batch *on_cpu) {
  look_up(run);
  must(embq_lookup_check(run->lookup, NULL, NULL));
  embq_table *table;
  const embq_table_options options = {sizeof options, .format = run->format};
  must(embq_table_quantize(&table, &run->seed, &options, NULL));
  embq_lookup *lookup = lookup_over(table);
  must(embq_lookup_run(lookup, on_cpu, NULL));
  embq_lookup_free(lookup);
  require(memcmp(copy_to(run, run->batch.output, embq_cpu()).data, on_cpu->output.data,
                 (size_t)size_of(on_cpu->output)) == 0,
          "the GPU's lookup differs from the CPU's");
}

static void check_gather(bench *run, embq_view stored, embq_view digests, const int32_t *ids) {
  gather(run);
  stored.rows = SEED_ROWS;
  const uint32_t *words = copy_to(run, stored, embq_cpu()).data;
  const uint32_t *found = copy_to(run, digests, embq_cpu()).data;
  const int64_t row_words = stored.columns / 4;
  for (int64_t at = 0; at < digests.rows * digests.columns; at++) {
    uint32_t digest = 0;
    for (int word = 0; word < 4 * GATHER_IDS_PER_BAG; word++) {
      const int64_t id = ids[at / digests.columns * GATHER_IDS_PER_BAG + word / 4];
      digest ^= words[id * row_words + at % digests.columns * 4 + word % 4];
    }
    require(found[at] == digest, "the gather fetched the wrong rows");
  }
}

static void time_lookup(bench *run, int64_t table_bytes, int32_t bags) {
  make_seed(run);
  const embq_view stored = make_table(run, table_bytes);
  const int64_t id_count = (int64_t)bags * GATHER_IDS_PER_BAG;
  const embq_batch on_cpu = {
      sizeof on_cpu, allocate(run, embq_vector(NULL, EMBQ_DTYPE_I32, id_count, embq_cpu())),
      allocate(run, embq_vector(NULL, EMBQ_DTYPE_I32, bags + 1, embq_cpu())),
      .output = allocate(run, embq_matrix(NULL, EMBQ_DTYPE_F32, bags, run->dim, embq_cpu()))};
  int32_t *ids = on_cpu.indices.data;
  embq_random random = {2};
  for (int64_t at = 0; at < id_count; at++)
    ids[at] = (int32_t)embq_random_below(&random, stored.rows);
  for (int32_t bag = 0; bag <= bags; bag++)
    ((int32_t *)on_cpu.offsets.data)[bag] = bag * GATHER_IDS_PER_BAG;
  const embq_device gpu = stored.device;
  run->batch = (embq_batch){
      sizeof run->batch, copy_to(run, on_cpu.indices, gpu), copy_to(run, on_cpu.offsets, gpu),
      .output = allocate(run, embq_matrix(NULL, EMBQ_DTYPE_F32, bags, run->dim, gpu))};
  const embq_view digests = allocate(
      run, embq_matrix(NULL, EMBQ_DTYPE_I32, bags, stored.columns / GATHER_PIECE_BYTES, gpu));
  run->gather = (gather_job){stored.data, (int32_t)digests.columns, run->batch.indices.data, bags,
                             digests.data};
  for (int64_t at = 0; at < id_count; at++)
    ids[at] %= SEED_ROWS;
  check_lookup(run, &on_cpu);
  check_gather(run, stored, digests, ids);
  if (!run->only_checks) {
    const double ours = median_seconds(run, look_up);
    const double floor = median_seconds(run, gather);
    printf("lookup    %-5s dim %3d  %9s  %7.1f us  %5.1f G rows/s  gather %7.1f us  ratio %.2f\n",
           embq_format_name(run->format), (int)run->dim, embq_size_to_text(table_bytes).text,
           ours * 1e6, (double)id_count / ours / 1e9, floor * 1e6, floor / ours);
  }
  embq_lookup_free(run->lookup);
  free_buffers(run);
}

static void time_quantize(bench *run, int64_t bytes) {
  make_seed(run);
  const int64_t rows = embq_max(SEED_ROWS, bytes / 4 / run->dim);
  const int64_t row_bytes = embq_row_bytes(run->format, run->dim);
  run->values = run->seed;
  run->rows = allocate(run, embq_matrix(NULL, EMBQ_DTYPE_U8, SEED_ROWS, row_bytes, embq_cpu()));
  quantize(run);
  const embq_view expected = run->rows;
  run->values = allocate(run, embq_matrix(NULL, EMBQ_DTYPE_F32, rows, run->dim, embq_cuda(0)));
  run->rows = allocate(run, embq_matrix(NULL, EMBQ_DTYPE_U8, rows, row_bytes, embq_cuda(0)));
  const embq_view head =
      embq_matrix(run->values.data, EMBQ_DTYPE_F32, SEED_ROWS, run->dim, embq_cuda(0));
  must(embq_copy(&run->seed, &head, NULL));
  repeat_rows(run->values);
  quantize(run);
  const embq_view last = embq_matrix((char *)run->rows.data + (rows - SEED_ROWS) * row_bytes,
                                     EMBQ_DTYPE_U8, SEED_ROWS, row_bytes, embq_cuda(0));
  require(memcmp(copy_to(run, last, embq_cpu()).data, expected.data, (size_t)size_of(last)) == 0,
          "the GPU's rows differ from the CPU's");
  if (!run->only_checks) {
    const double seconds = median_seconds(run, quantize);
    printf("quantize  %-5s dim %3d  %9s  %7.1f us  %5.0f GB/s read\n",
           embq_format_name(run->format), (int)run->dim, embq_size_to_text(bytes).text,
           seconds * 1e6, (double)bytes / seconds / 1e9);
  }
  free_buffers(run);
}

int main(int argc, char **argv) {
  static const embq_format formats[] = {EMBQ_FORMAT_INT8, EMBQ_FORMAT_INT4, EMBQ_FORMAT_INT2};
  bench run = {.only_checks = argc == 2 && strcmp(argv[1], "--check") == 0};
  require(argc == 1 || run.only_checks, "usage: embq-gpu-timings [--check]");
  embq_device_info info = {.struct_size = sizeof info};
  must(embq_device_get_info(embq_cuda(0), &info));
  require(run.only_checks || !strstr(info.model, "simulator"), "a simulated device is not timed");
  const int32_t bags = run.only_checks ? 9 : 131072;
  const int64_t large = run.only_checks ? 128 << 10 : 2048 * EMBQ_MIB;
  printf("%s, %s; %d bags of %d ids; a ratio of 1 is the gather's speed\n", info.model,
         info.kernels, bags, GATHER_IDS_PER_BAG);
  for (int index = 0; index < EMBQ_COUNT_OF(formats); index++) {
    run.format = formats[index];
    for (run.dim = 32; run.dim <= 256; run.dim *= 2) {
      time_lookup(&run, large / 512, bags);
      time_lookup(&run, large, bags);
      time_quantize(&run, large);
    }
  }
  puts("Every result equals the CPU's.");
  return EXIT_SUCCESS;
}

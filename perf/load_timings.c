/* Times a verified load from the page cache, beside a plain read of the same files into the same
 * kind of memory. Both use one thread, and then the load uses all. */
#include "embq/embq.h"
#include "host/base/clock.h"
#include "host/base/random.h"
#include "host/io/checkpoint_read.h"
#include "perf/require.h"

#include <string.h>

enum { SEED_ROWS = 1024, SAMPLES = 9, SHARDS = 4 };

typedef struct load_case {
  embq_format format;
  int32_t dim;
  embq_shard_kind kind;
} load_case;

typedef struct bench {
  const char *path;
  int64_t table_bytes;
  embq_view rows; /* what was saved */
  embq_device device;
} bench;

static void make_rows(bench *run, load_case timed) {
  const int64_t row_bytes = embq_row_bytes(timed.format, timed.dim);
  run->rows = embq_matrix(NULL, EMBQ_DTYPE_U8, run->table_bytes / row_bytes, row_bytes, embq_cpu());
  must(embq_memory_alloc(&run->rows.data, embq_cpu(), (size_t)run->table_bytes));
  float *values;
  must(embq_memory_alloc((void **)&values, embq_cpu(), sizeof *values * SEED_ROWS * timed.dim));
  embq_random random = {1};
  for (int64_t index = 0; index < (int64_t)SEED_ROWS * timed.dim; index++)
    values[index] = embq_random_bell(&random);
  const embq_quantize_options options = {.struct_size = sizeof options, .format = timed.format};
  for (int64_t first = 0; first < run->rows.rows; first += SEED_ROWS) {
    const int64_t count = embq_min(SEED_ROWS, run->rows.rows - first);
    const embq_view source = embq_matrix(values, EMBQ_DTYPE_F32, count, timed.dim, embq_cpu());
    const embq_view target = embq_matrix((char *)run->rows.data + first * row_bytes, EMBQ_DTYPE_U8,
                                         count, row_bytes, embq_cpu());
    must(embq_quantize(&source, &target, &options, NULL));
  }
  embq_memory_free(values, embq_cpu());
}

static void save(const bench *run, load_case timed) {
  const embq_prepack_source source = {sizeof source, .dim = timed.dim, .data = run->rows};
  const embq_table_options options = {sizeof options, .format = timed.format};
  embq_named_table named = {.name = "table"};
  must(embq_table_prepack(&named.table, &source, &options, NULL));
  embq_model *model;
  must(embq_model_create(&model, &named, 1));
  const embq_sharding files = {sizeof files, timed.kind, SHARDS, NULL};
  must(embq_checkpoint_save(run->path, model,
                            &(embq_save_options){sizeof(embq_save_options), .sharding = &files}));
  embq_model_free(model);
  embq_table_free(named.table);
}

static double time_plain_read(const embq_checkpoint *checkpoint) {
  int64_t bytes = 0;
  for (int64_t index = 0; index < checkpoint->file_count; index++)
    bytes += checkpoint->files[index].file.bytes;
  const double start = embq_seconds();
  char *memory;
  must(embq_memory_alloc((void **)&memory, embq_cpu(), (size_t)bytes));
  for (int64_t index = 0, done = 0; index < checkpoint->file_count; index++) {
    const embq_file *file = &checkpoint->files[index].file;
    must(embq_file_read(file, 0, memory + done, file->bytes));
    done += file->bytes;
  }
  const double seconds = embq_seconds() - start;
  embq_memory_free(memory, embq_cpu());
  return seconds;
}

static void check_rows(const bench *run, const embq_table *table) {
  embq_view loaded = run->rows;
  const size_t bytes = (size_t)(loaded.rows * loaded.columns);
  must(embq_memory_alloc(&loaded.data, embq_cpu(), bytes));
  must(embq_table_export(table, 0, EMBQ_LAYOUT_PACKED, &loaded, NULL));
  require(memcmp(loaded.data, run->rows.data, bytes) == 0, "the loaded rows differ from the saved");
  embq_memory_free(loaded.data, embq_cpu());
}

static double time_load(const bench *run, int32_t threads, bool checks) {
  must(embq_set_num_threads(threads));
  const embq_load_options options = {sizeof options, .device = run->device};
  const double start = embq_seconds();
  embq_checkpoint *checkpoint;
  embq_table *table;
  must(embq_checkpoint_open(&checkpoint, run->path));
  must(embq_table_load(&table, checkpoint, "table", &options));
  const double seconds = embq_seconds() - start;
  if (checks)
    check_rows(run, table);
  embq_table_free(table);
  embq_checkpoint_free(checkpoint);
  return seconds;
}

static void time_case(bench *run, load_case timed) {
  make_rows(run, timed);
  save(run, timed);
  embq_checkpoint *checkpoint;
  must(embq_checkpoint_open(&checkpoint, run->path));
  (void)time_load(run, 0, true);
  double plain[SAMPLES];
  double alone[SAMPLES];
  double together[SAMPLES];
  for (int sample = 0; sample < SAMPLES; sample++) {
    plain[sample] = time_plain_read(checkpoint);
    alone[sample] = time_load(run, 1, false) / plain[sample];
    together[sample] = time_load(run, 0, false) / plain[sample];
  }
  printf("%-5s dim %3d  by %-6s  plain read %6.1f ms  load %.2fx  on %d threads %.2fx\n",
         embq_format_name(timed.format), (int)timed.dim,
         timed.kind == EMBQ_SHARD_ROWS ? "row" : "column", 1e3 * embq_median(plain, SAMPLES),
         embq_median(alone, SAMPLES), embq_get_num_threads(), embq_median(together, SAMPLES));
  embq_checkpoint_free(checkpoint);
  embq_memory_free(run->rows.data, embq_cpu());
}

int main(int argc, char **argv) {
  static const load_case cases[] = {
      {EMBQ_FORMAT_INT8, 128, EMBQ_SHARD_ROWS},    {EMBQ_FORMAT_INT4, 64, EMBQ_SHARD_ROWS},
      {EMBQ_FORMAT_INT2, 32, EMBQ_SHARD_ROWS},     {EMBQ_FORMAT_FP16, 128, EMBQ_SHARD_ROWS},
      {EMBQ_FORMAT_INT8, 128, EMBQ_SHARD_COLUMNS}, {EMBQ_FORMAT_INT4, 64, EMBQ_SHARD_COLUMNS}};
  require(argc == 2 || argc == 3, "usage: embq-load-timings NEW_FOLDER [DEVICE]");
  bench run = {argv[1], 512 * EMBQ_MIB, .device = embq_cpu()};
  require(embq_path_is_missing(run.path), "the folder exists; name one that it can create");
  if (argc == 3)
    must(embq_device_parse(argv[2], &run.device));
  embq_device_info info = {.struct_size = sizeof info};
  must(embq_device_get_info(run.device, &info));
  require(!strstr(info.model, "simulator"), "a simulated device is not timed");
  printf("%s, %s; 512 MiB in %d files; medians of %d\n", info.model, info.kernels, SHARDS, SAMPLES);
  for (int index = 0; index < EMBQ_COUNT_OF(cases); index++)
    time_case(&run, cases[index]);
  return EXIT_SUCCESS;
}

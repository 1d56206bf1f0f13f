/* Wrong calls, and structs from older and newer programs. */
#include "host/device/views.h"
#include "tests/support/scenario.h"

#include <pthread.h>
#include <stdlib.h>

static embq_view sample(void) {
  return embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 3, 4, embq_cpu());
}

static embq_status quantize_view(embq_view values) {
  embq_table *table;
  const embq_status status = embq_table_quantize(&table, &values, NULL, NULL);
  embq_table_free(table);
  return status;
}

Test(arguments, a_malformed_view_is_refused) {
  embq_view view = sample();
  view.row_stride_bytes = 12;
  REFUSED(quantize_view(view), "stride of 12");
  view.row_stride_bytes = -16;
  REFUSED(quantize_view(view), "stride of -16");
  view.row_stride_bytes = 18;
  REFUSED(quantize_view(view), "aligned to 4");
  view.row_stride_bytes = INT64_MAX - 3;
  REFUSED(quantize_view(view), "too large");
  REFUSED(quantize_view(embq_matrix(NULL, EMBQ_DTYPE_F32, 3, 4, embq_cpu())), "no data");
  REFUSED(quantize_view(embq_matrix(SAMPLE, EMBQ_DTYPE_F32, -1, 4, embq_cpu())), "shape [-1, 4]");
  REFUSED(quantize_view(embq_matrix(SAMPLE, EMBQ_DTYPE_I32, 3, 4, embq_cpu())), "I32");
  REFUSED(quantize_view(embq_matrix(SAMPLE, (embq_dtype)99, 3, 4, embq_cpu())), "dtype");
  REFUSED(quantize_view(embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 3, 0, embq_cpu())), "dim 0");
  REFUSED(quantize_view(embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 0, 65537, embq_cpu())), "dim 65537");
  REFUSED(quantize_view(embq_matrix(SAMPLE, EMBQ_DTYPE_F32, 3, 4, (embq_device){0})), "embq_cpu()");
}

Test(arguments, an_output_must_have_its_shape_and_not_overlap_the_input) {
  embq_view values = sample();
  values.data = temporary(48);
  const embq_view short_rows = embq_matrix(temporary(33), EMBQ_DTYPE_U8, 3, 11, embq_cpu());
  REFUSED(embq_quantize(&values, &short_rows, NULL, NULL), "11", "12");
  const embq_view in_place = embq_matrix(values.data, EMBQ_DTYPE_U8, 3, 12, embq_cpu());
  REFUSED(embq_quantize(&values, &in_place, NULL, NULL), "overlaps");
}

Test(arguments, a_view_whose_stride_is_left_out_is_sliced_at_the_right_row) {
  const embq_view whole = sample();
  const embq_view last = embq_slice_rows(&whole, 2, 1);
  cr_assert(last.data == (float *)whole.data + 8 && last.row_stride_bytes == 16);
}

Test(arguments, null_is_refused_or_ignored) {
  const embq_view values = sample();
  embq_table *table;
  embq_lookup *lookup;
  REFUSED(embq_table_quantize(NULL, &values, NULL, NULL), "table is NULL");
  REFUSED(embq_table_quantize(&table, NULL, NULL, NULL), "values is NULL");
  REFUSED(embq_table_prepack(&table, NULL, NULL, NULL), "source is NULL");
  REFUSED(embq_quantize(&values, NULL, NULL, NULL), "rows is NULL");
  REFUSED(embq_lookup_create(&lookup, NULL, 1, NULL), "features is NULL");
  REFUSED(embq_lookup_run(NULL, NULL, NULL), "lookup is NULL");
  REFUSED(embq_checkpoint_save(NULL, NULL, NULL), "path is NULL");
  REFUSED(embq_table_load(&table, NULL, "a", NULL), "checkpoint is NULL");
  cr_assert(!table && !lookup);
  embq_table_free(NULL);
  embq_lookup_free(NULL);
  embq_checkpoint_free(NULL);
}

Test(arguments, a_shorter_struct_is_extended_and_a_longer_one_must_end_in_zeros) {
  const embq_view values = sample();
  struct {
    embq_table_options known;
    int64_t later;
  } options = {{offsetof(embq_table_options, device), EMBQ_FORMAT_INT4, .device = embq_cuda(99)},
               1};
  embq_table *table;
  OK(embq_table_quantize(&table, &values, &options.known, NULL));
  embq_table_info info = {offsetof(embq_table_info, dim), .dim = -7};
  OK(embq_table_get_info(table, &info));
  cr_assert(info.rows == 3 && info.dim == -7);
  embq_table_free(table);

  options.known = (embq_table_options){.struct_size = sizeof options};
  REFUSED(embq_table_quantize(&table, &values, &options.known, NULL), "does not have");
  options.later = 0;
  OK(embq_table_quantize(&table, &values, &options.known, NULL));
  embq_table_free(table);
  options.known.struct_size = 0;
  REFUSED(embq_table_quantize(&table, &values, &options.known, NULL), "struct_size is 0");
  options.known.struct_size = sizeof(void *);
  REFUSED(embq_table_quantize(&table, &values, &options.known, NULL), "struct_size is 8");
}

Test(arguments, features_that_cannot_share_a_lookup_are_refused) {
  const test_table four = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const test_table three = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 4, 3);
  embq_feature features[] = {{sizeof *features, four.handle, .pooling = EMBQ_POOLING_NONE},
                             {sizeof *features, three.handle, .pooling = EMBQ_POOLING_SUM}};
  embq_lookup *lookup;
  REFUSED(embq_lookup_create(&lookup, features, 2, NULL), "feature 1", "with and without pooling");
  features[1].pooling = EMBQ_POOLING_NONE;
  REFUSED(embq_lookup_create(&lookup, features, 2, NULL), "dim is 3", "dim 4");
  REFUSED(embq_lookup_create(&lookup, features, 0, NULL), "not 0");
  features[0].padding_id = 2;
  REFUSED(embq_lookup_create(&lookup, features, 1, NULL), "has_padding_id");
  embq_table_free(four.handle);
  embq_table_free(three.handle);
}

Test(arguments, a_batch_of_the_wrong_shape_is_refused) {
  const test_table table = table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4);
  const test_feature features[] = {{.table = &table}, {.table = &table}};
  staged_lookup staged =
      stage(&(scenario){features, 2, NUMBERS(0, 1), .offsets = NUMBERS(0, 1, 2)});
  embq_batch batch = staged.batch;
  batch.offsets.rows = 2;
  REFUSED(embq_lookup_run(staged.lookup, &batch, NULL), "2 offsets", "one more");
  batch = staged.batch;
  batch.output.columns = 4;
  REFUSED(embq_lookup_run(staged.lookup, &batch, NULL), "[1, 4]", "[1, 8]");
  batch = staged.batch;
  batch.indices.dtype = EMBQ_DTYPE_F32;
  REFUSED(embq_lookup_run(staged.lookup, &batch, NULL), "indices", "F32");
  batch = staged.batch;
  batch.indices.data = batch.output.data;
  REFUSED(embq_lookup_run(staged.lookup, &batch, NULL), "overlaps");
  unstage(&staged);
  embq_table_free(table.handle);
}

Test(arguments, names_are_read_in_any_case_and_wrong_ones_list_the_choices) {
  embq_format format;
  embq_device device;
  OK(embq_format_parse("Int8H", &format));
  OK(embq_device_parse("CUDA:3", &device));
  cr_assert(format == EMBQ_FORMAT_INT8H && device.kind == EMBQ_DEVICE_CUDA && device.index == 3);
  REFUSED(embq_format_parse("int3", &format), "'int3'", "int2");
  for (const char *const *text = WORDS("gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:4294967296");
       *text; text++)
    REFUSED(embq_device_parse(*text, &device), *text, "cuda:N");
  REFUSED(embq_format_parse("\033[2J\n", &format), "'\\x1b[2J\\x0a'");
}

Test(arguments, an_unknown_cpu_path_is_an_error) {
  setenv("EMBQ_CPU", "sse2", 1);
  FAILS(quantize_view(sample()), EMBQ_ERROR_DEVICE, "EMBQ_CPU", "'sse2'", "neon");
}

/* The vector kernels' own tests would skip in a build that had lost them. */
Test(arguments, the_best_cpu_path_is_the_default) {
  unsetenv("EMBQ_CPU");
  embq_device_info info = {.struct_size = sizeof info};
  OK(embq_device_get_info(embq_cpu(), &info));
#if defined(__x86_64__) && EMBQ_WANTS_VECTOR_KERNELS
  if (EMBQ_WANTS_AVX512 && __builtin_cpu_supports("avx512bw"))
    cr_assert(strcmp(info.kernels, "avx512") == 0, "%s", info.kernels);
  else if (__builtin_cpu_supports("avx2"))
    cr_assert(strncmp(info.kernels, "avx", 3) == 0, "%s", info.kernels);
#elif defined(__aarch64__) && EMBQ_WANTS_VECTOR_KERNELS
  cr_assert(strcmp(info.kernels, "neon") == 0, "%s", info.kernels);
#else
  cr_assert(strcmp(info.kernels, "scalar") == 0, "%s", info.kernels);
#endif
}

static void *fail_differently(void *unused) {
  embq_format format;
  (void)embq_format_parse("theirs", &format);
  return unused;
}

Test(arguments, each_thread_has_its_own_message) {
  embq_format format;
  REFUSED(embq_format_parse("ours", &format), "ours");
  pthread_t thread;
  cr_assert(pthread_create(&thread, NULL, fail_differently, NULL) == 0);
  cr_assert(pthread_join(thread, NULL) == 0);
  MENTIONS(embq_last_error(), "ours");
}

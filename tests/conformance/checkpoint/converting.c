/* The converter, and the progress of long calls. tests/cli has its rules for files. */
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/sources.h"

static embq_source *sample_source(void) {
  embq_source *source;
  OK(create_sample_source(&source));
  return source;
}

static void expect_sample(const char *name, embq_format format) {
  expect_rows(loaded("made", name, NULL),
              &(test_table){format, 3, 4, .packed = oracle_quantize(format, SAMPLE, 3, 4)});
}

CONFORMANCE(a_callers_source_is_converted_on_the_device) {
  enter_scratch_folder();
  embq_source *source = sample_source();
  EACH_FORMAT(format) {
    watched seen = {.steps_left = INT64_MAX};
    OK(embq_convert("made", source,
                    CONVERTING(format, .device = target, .progress = watching(&seen))));
    expect_sample("w", format);
    expect_sample("tied", format);
    expect_sample("q", EMBQ_FORMAT_INT2);
    cr_assert(seen.done == seen.total &&
              seen.total == 3 * (16 + oracle_row_bytes(EMBQ_FORMAT_INT2, 4)));
    MENTIONS(seen.notes, "left out: bias, F32 [3]", "q: left as it is", "tied: tied to w");
  }
  const embq_table_rule rules[] = {{"tied", "INT4"}, {"[wq]", NULL}};
  OK(embq_convert("made", source, CONVERTING(.tables = rules, 2, .device = target)));
  expect_sample("w", EMBQ_FORMAT_INT4);
  OK(embq_convert("made", source, CONVERTING(.budget_bytes = 30, .device = target)));
  expect_sample("w", EMBQ_FORMAT_INT2);
  embq_source_free(source);
}

static const char *fail_to_read(void *context, int64_t index, int64_t first_row, int64_t rows,
                                void *data) {
  (void)index, (void)first_row, (void)rows, (void)data;
  return context;
}

Test(scalar, a_bad_source_or_option_is_refused_with_its_cause) {
  enter_scratch_folder();
  const embq_source_reader reader = {sizeof reader, "the disk is gone", "mine",
                                     .read = fail_to_read};
  const embq_source_tensor good = {sizeof good, "w", .dtype = "F16", (int64_t[]){3, 4}, .rank = 2};
  embq_source *source;
#define REFUSED_WITH(change, ...)                                                                  \
  do {                                                                                             \
    embq_source_tensor tensor = good;                                                              \
    change;                                                                                        \
    REFUSED(embq_source_create(&source, &tensor, 1, &reader), __VA_ARGS__);                        \
    cr_assert_null(source);                                                                        \
  } while (0)
  REFUSED_WITH(tensor.name = NULL, "name is NULL");
  REFUSED_WITH(tensor.dtype = NULL, "'w'", "dtype is NULL");
  REFUSED_WITH(tensor.shape = NULL, "shape is NULL");
  REFUSED_WITH(tensor.shape = ((int64_t[]){-1, 4}), "possible sizes");
  REFUSED_WITH(tensor.shape = ((int64_t[]){INT64_MAX / 4, 4}), "possible sizes");
  REFUSED_WITH((tensor.aliases = WORDS("w"), tensor.alias_count = 1), "'w' is used twice");
  REFUSED_WITH(tensor.alias_count = 1, "aliases are NULL");
  REFUSED_WITH((tensor.is_quantized = true, tensor.rank = 1), "[rows, dim]");
  REFUSED_WITH((tensor.is_quantized = true, tensor.format = (embq_format)99), "not an embq_format");
  REFUSED(embq_source_create(&source, &good, 1, NULL), "reader.read");
  REFUSED(embq_source_create(&source, &good, 0, &reader), "no tensors");

  OK(embq_source_create(&source, &good, 1, &reader));
  FAILS(embq_convert("made", source, NULL), EMBQ_ERROR_IO, "'mine'", "'w'", "the disk is gone");
  REFUSED(embq_convert("made", NULL, NULL), "source is NULL");
  REFUSED(embq_convert("made", source, CONVERTING(.table_count = 1)), "tables is NULL");
  REFUSED(embq_convert("made", source, CONVERTING(.method = (embq_method)7)), "embq_method");
  REFUSED(embq_convert("made", source, CONVERTING(EMBQ_FORMAT_INT4, .budget_bytes = 99)), "budget");
  const embq_format formats[] = {EMBQ_FORMAT_TQ4, (embq_format)99};
  REFUSED(embq_convert("made", source, CONVERTING(.formats = formats, 1)), "only for a budget");
  REFUSED(embq_convert("made", source, CONVERTING(.counts_gpu_bytes = true)), "only for a budget");
  REFUSED(embq_convert("made", source, CONVERTING(.budget_bytes = 99, .formats = formats, 2)),
          "99 is not an embq_format");
  REFUSED(embq_convert("made", source, CONVERTING(.budget_bytes = 99, .format_count = 1)),
          "formats is NULL");
  REFUSED(embq_convert("made", source, CONVERTING(.meta_patterns = WORDS("x"), 1)),
          "'x' matches no");
  cr_assert(!exists("made"));
  OK(embq_convert("made", source, CONVERTING(.device = embq_meta())));
  cr_assert(info_of(loaded("made", "w", NULL)).device.kind == EMBQ_DEVICE_META);
  embq_source_free(source);
}

static bool check_report(void *context, const embq_table_report *report) {
  cr_assert(strcmp(report->name, "w") == 0 && report->rows == 3 && report->sampled_rows == 3);
  uint32_t formats = 0;
  for (int64_t index = 0; index < report->score_count; index++) {
    const embq_score *score = report->scores[index];
    formats |= 1U << score->format;
    cr_assert(score->bytes == 3 * oracle_row_bytes(score->format, 4) && !score->refusal &&
              score->worst_error < (oracle_is_trellis(score->format) ? 0.3 : 0.01));
  }
  cr_assert(formats == (1U << format_count()) - 1 && report->scores[0]->format == EMBQ_FORMAT_FP32);
  return (*(int *)context)++ == 0;
}

Test(scalar, evaluating_reports_every_format_until_it_is_cancelled) {
  embq_source *source = sample_source();
  int reports = 0;
  OK(embq_evaluate(source, check_report, &reports, NULL));
  cr_assert(reports == 1);
  FAILS(embq_evaluate(source, check_report, &reports, NULL), EMBQ_ERROR_CANCELLED, "interrupted");
  REFUSED(embq_evaluate(source, NULL, NULL, NULL), "handle is NULL");
  embq_source_free(source);
}

/* At each step in turn, until the call has no more. */
#define CANCEL_EVERYWHERE(call)                                                                    \
  for (int64_t step = 0;; step++) {                                                                \
    watched seen = {.steps_left = step};                                                           \
    const embq_progress *progress = watching(&seen);                                               \
    const char *before = listing("made/*");                                                        \
    const embq_status status = (call);                                                             \
    cr_assert(status == (seen.steps_left < 0 ? EMBQ_ERROR_CANCELLED : EMBQ_OK), #call);            \
    if (status == EMBQ_OK) {                                                                       \
      cr_assert(step > 0 && seen.done == seen.total, #call);                                       \
      break;                                                                                       \
    }                                                                                              \
    cr_assert(strcmp(before, listing("made/*")) == 0, #call);                                      \
  }

Test(scalar, a_cancelled_call_leaves_its_output_as_it_was) {
  enter_scratch_folder();
  embq_source *source = sample_source();
  OK(embq_convert("made", source, NULL));
  CANCEL_EVERYWHERE(
      embq_convert("made", source, CONVERTING(.budget_bytes = 999, .progress = progress)));
  CANCEL_EVERYWHERE(embq_checkpoint_reshard(
      "made", opened("made"), SAVING(.sharding = FILES(EMBQ_SHARD_ROW, 2), .progress = progress)));
  CANCEL_EVERYWHERE(
      embq_checkpoint_resize("made", opened("made"), "w", 5, RESIZING(.progress = progress)));
  CANCEL_EVERYWHERE(
      embq_checkpoint_save("made", loaded_model("made", NULL), SAVING(.progress = progress)));
  CANCEL_EVERYWHERE(embq_verify(
      "made", &(embq_verify_options){sizeof(embq_verify_options), .progress = progress}));
  flip_bit(data_file_of("made"), -1);
  FAILS(embq_verify("made", NULL), EMBQ_ERROR_FILE, "1 damaged table: ", "table '");
  embq_source_free(source);
}

static void cancel_on_one_rank(test_rank *self) {
  const embq_plan *plan = sample_plan(2, "", "'kind': 'row'");
  const table_list tables =
      TABLES({"w", placed_feature(self, plan, 0, sample_table()).table->handle});
  watched seen = {.steps_left = self->rank};
  const embq_save_options *options =
      SAVING(.communicator = self->communicator, .progress = watching(&seen));
  cr_assert(save_tables("made", tables, options) != EMBQ_OK);
  MENTIONS(embq_last_error(), "interrupted");
  meet();
  cr_assert(!exists("made/manifest.json"));
  seen.steps_left = 1;
  OK(save_tables("made", tables, options));
  cr_assert(seen.done == seen.total && seen.total == (2 - self->rank) * 16L);
}

CONFORMANCE(a_save_that_one_rank_cancels_fails_on_all) {
  enter_scratch_folder();
  run_on_ranks(2, cancel_on_one_rank, NULL);
}

#include "tests/support/sources.h"

#include <stdio.h>

static const char *read_sample(void *context, int64_t index, int64_t first_row, int64_t rows,
                               void *data) {
  (void)context;
  const embq_format format = index == 0 ? EMBQ_FORMAT_FP32 : EMBQ_FORMAT_INT2;
  memcpy(data, oracle_quantize(format, SAMPLE + 4 * first_row, rows, 4),
         (size_t)(rows * oracle_row_bytes(format, 4)));
  return NULL;
}

embq_status create_sample_source(embq_source **source) {
  const int64_t shape[] = {3, 4};
  const embq_source_tensor tensors[] = {
      {sizeof *tensors, "w", WORDS("tied"), 1, "F32", shape, .rank = 2},
      {sizeof *tensors, "q", .shape = shape, 2, .is_quantized = true, .format = EMBQ_FORMAT_INT2},
      {sizeof *tensors, "bias", .dtype = "F32", shape, .rank = 1}};
  const embq_source_reader reader = {sizeof reader, .read = read_sample};
  return embq_source_create(source, tensors, EMBQ_COUNT_OF(tensors), &reader);
}

static bool count_step(void *context, const char *activity, int64_t done, int64_t total) {
  watched *seen = context;
  cr_assert(*activity && done <= total);
  seen->done = done;
  seen->total = total;
  return seen->steps_left-- > 0;
}

static void keep_note(void *context, const char *text) {
  watched *seen = context;
  const size_t used = strlen(seen->notes);
  (void)snprintf(seen->notes + used, sizeof seen->notes - used, "%s\n", text);
}

const embq_progress *watching(watched *seen) {
  embq_progress *progress = temporary(sizeof *progress);
  *progress = (embq_progress){sizeof *progress, seen, count_step, keep_note};
  return progress;
}

/* Linked in place of the calls that embq-perf times, to give it something to find.
 *   PLANT_WRONG=1       each gives a result with one wrong value at its end, and a step moves
 * nothing PLANT_PERCENT=N     lookups take that much longer, on every rank or on PLANT_RANK's alone
 */
#include "embq/embq.h"
#include "host/base/clock.h"
#include "host/base/error.h"

#include <stdlib.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap dictates these names
__typeof__(embq_lookup_run) __real_embq_lookup_run;
__typeof__(embq_quantize) __real_embq_quantize;
__typeof__(embq_table_prepack) __real_embq_table_prepack;
__typeof__(embq_table_load) __real_embq_table_load;
__typeof__(embq_optimizer_step) __real_embq_optimizer_step;

static bool plants_wrong;
static double planted_share;

__attribute__((constructor)) static void read_wishes(void) {
  const char *percent = getenv("PLANT_PERCENT");
  const char *rank = getenv("PLANT_RANK");
  embq_launch launch = {.struct_size = sizeof launch};
  plants_wrong = getenv("PLANT_WRONG");
  if (percent &&
      (!rank || (embq_get_launch(&launch) == EMBQ_OK && launch.rank == strtol(rank, NULL, 10))))
    planted_share = strtod(percent, NULL) / 100;
}

static embq_status flip_last_byte(const embq_view *output, void *stream) {
  const int64_t bytes = output->rows * output->columns * embq_dtype_bytes(output->dtype);
  uint8_t byte = 0;
  const embq_view there =
      embq_vector((char *)output->data + bytes - 1, EMBQ_DTYPE_U8, 1, output->device);
  const embq_view here = embq_vector(&byte, EMBQ_DTYPE_U8, 1, embq_cpu());
  EMBQ_TRY(embq_copy(&there, &here, stream));
  byte ^= 1;
  return embq_copy(&here, &there, stream);
}

static embq_status zero_last_row(embq_table *table) {
  static const float zeros[256];
  embq_table_info info = {.struct_size = sizeof info};
  EMBQ_TRY(embq_table_get_info(table, &info));
  const embq_view id = embq_vector(&(int64_t){info.rows - 1}, EMBQ_DTYPE_I64, 1, embq_cpu());
  const embq_view row = embq_matrix(zeros, EMBQ_DTYPE_F32, 1, info.dim, embq_cpu());
  return embq_table_update(table, &id, &row, NULL, NULL);
}

embq_status __wrap_embq_lookup_run(embq_lookup *lookup, const embq_batch *batch, void *stream) {
  const double start = embq_seconds();
  EMBQ_TRY(__real_embq_lookup_run(lookup, batch, stream));
  const double end = start + (1 + planted_share) * (embq_seconds() - start);
  while (embq_seconds() < end)
    continue;
  return plants_wrong ? flip_last_byte(&batch->output, stream) : EMBQ_OK;
}

embq_status __wrap_embq_quantize(const embq_view *values, const embq_view *rows,
                                 const embq_quantize_options *options, void *stream) {
  EMBQ_TRY(__real_embq_quantize(values, rows, options, stream));
  return plants_wrong ? flip_last_byte(rows, stream) : EMBQ_OK;
}

embq_status __wrap_embq_table_prepack(embq_table **table, const embq_prepack_source *source,
                                      const embq_table_options *options, void *stream) {
  EMBQ_TRY(__real_embq_table_prepack(table, source, options, stream));
  return plants_wrong && options->memory ? zero_last_row(*table) : EMBQ_OK;
}

embq_status __wrap_embq_table_load(embq_table **table, const embq_checkpoint *checkpoint,
                                   const char *name, const embq_load_options *options) {
  EMBQ_TRY(__real_embq_table_load(table, checkpoint, name, options));
  return plants_wrong && !options->region ? zero_last_row(*table) : EMBQ_OK;
}

embq_status __wrap_embq_optimizer_step(embq_optimizer *optimizer, const embq_batch *batch,
                                       const embq_view *gradient, void *stream) {
  if (plants_wrong)
    EMBQ_TRY(embq_optimizer_set_learning_rate(optimizer, 0, stream));
  return __real_embq_optimizer_step(optimizer, batch, gradient, stream);
}
// NOLINTEND(bugprone-reserved-identifier)

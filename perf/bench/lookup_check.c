#include "perf/bench/lookup_check.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

typedef struct checker {
  const perf_model *model;
  const perf_bags *bags;
  double output_rounding; /* relative */
  double least_tolerance;
  int64_t table;
  embq_pooling pooling;
  float *row;
  double *expected;
} checker;

/* Gives the most that rounding can explain, which is far less than a wrong row would add. */
static embq_status pool(const checker *check, int64_t begin, int64_t end, double *tolerance) {
  const perf_model *model = check->model;
  const embq_pooling pooling = check->pooling;
  const int64_t dim = model->tables[check->table].dim;
  memset(check->expected, 0, (size_t)dim * sizeof *check->expected);
  double magnitude = 0;
  double counted = 0;
  for (int64_t at = begin; at < end; at++) {
    if (check->bags->rows[at] < 0)
      continue;
    EMBQ_TRY(model->read_row(model, check->table, check->bags->rows[at], check->row));
    double largest = 0;
    for (int64_t column = 0; column < dim; column++) {
      const double value = (double)check->bags->weights[at] * check->row[column];
      double *pooled = &check->expected[column];
      *pooled = pooling == EMBQ_POOLING_MAX && counted ? fmax(*pooled, value) : *pooled + value;
      largest = fabs(value) > largest ? fabs(value) : largest;
    }
    magnitude += largest;
    counted++;
  }
  for (int64_t column = 0; column < dim && pooling == EMBQ_POOLING_MEAN && counted; column++)
    check->expected[column] /= counted;
  *tolerance = magnitude * (4 * (counted + 2) * FLT_EPSILON + check->output_rounding) +
               check->least_tolerance;
  return EMBQ_OK;
}

static embq_status check_bag(const checker *check, int64_t begin, int64_t end, const float *found) {
  double tolerance;
  EMBQ_TRY(pool(check, begin, end, &tolerance));
  for (int64_t column = 0; column < check->model->tables[check->table].dim; column++)
    if (!(fabs(found[column] - check->expected[column]) <= tolerance))
      return EMBQ_FAIL(EMBQ_ERROR_VALUE, "column %" PRId64 " is %g, and should be %g", column,
                       found[column], check->expected[column]);
  return EMBQ_OK;
}

static embq_status check_feature(const checker *check, int64_t ids, const float *found,
                                 int64_t stride) {
  const perf_model *model = check->model;
  const bool is_pooled = perf_is_pooled(model);
  const int64_t *offsets = check->bags->offsets;
  const int64_t step = embq_max(1, embq_ceil_div(ids, model->checked_ids));
  for (int64_t row = 0; row < (is_pooled ? model->samples : ids); row += step)
    EMBQ_TRY_AS(check_bag(check, is_pooled ? offsets[row] : row,
                          is_pooled ? offsets[row + 1] : row + 1, found + row * stride),
                "wrong result for '%s', in output row %" PRId64, model->tables[check->table].name,
                row);
  return EMBQ_OK;
}

static embq_status fetch_as_f32(perf_arena *arena, embq_view *output) {
  EMBQ_TRY(perf_arena_place(arena, embq_cpu(), output));
  if (output->dtype == EMBQ_DTYPE_F32)
    return EMBQ_OK;
  const embq_view halves =
      embq_matrix(output->data, EMBQ_DTYPE_U8, output->rows, 2 * output->columns, embq_cpu());
  output->dtype = EMBQ_DTYPE_F32;
  EMBQ_TRY(perf_arena_back(arena, output));
  return embq_dequantize(&halves, EMBQ_FORMAT_FP16, output, NULL);
}

static embq_status allow_for_wire(checker *check, const embq_plan *plan) {
  static const double roundings[] = {
      [EMBQ_WIRE_FP16] = 0x1p-10, [EMBQ_WIRE_BF16] = 0x1p-7, [EMBQ_WIRE_INT8] = 0x1p-7};
  embq_plan_options options = {.struct_size = sizeof options};
  if (plan)
    EMBQ_TRY(embq_plan_get_options(plan, &options));
  check->output_rounding += roundings[options.wire];
  if (roundings[options.wire] > 0)
    check->least_tolerance = 0x1p-24; /* fp16's least step */
  return EMBQ_OK;
}

embq_status perf_check_lookup(const perf_model *model, const embq_plan *plan, const perf_bags *bags,
                              embq_view output) {
  perf_arena *arena = &model->trial->arena;
  checker check = {model, bags, .output_rounding = output.dtype == EMBQ_DTYPE_F16 ? 0x1p-10 : 0,
                   FLT_MIN};
  EMBQ_TRY(allow_for_wire(&check, plan));
  EMBQ_TRY(fetch_as_f32(arena, &output));
  EMBQ_TRY_ALLOC(check.row, perf_arena_array(arena, output.columns, sizeof *check.row));
  EMBQ_TRY_ALLOC(check.expected, perf_arena_array(arena, output.columns, sizeof *check.expected));
  const float *found = output.data;
  for (int64_t index = 0; index < model->feature_count; index++) {
    const perf_feature *feature = &model->features[index];
    check.table = feature->table;
    check.pooling = feature->lookup.pooling;
    model->fill_bags(model, model->trial->rig->rank, 0, index, bags);
    EMBQ_TRY(check_feature(&check, feature->id_count, found, output.columns));
    found += perf_is_pooled(model) ? model->tables[feature->table].dim
                                   : feature->id_count * output.columns;
  }
  return EMBQ_OK;
}

/* Bringing a batch's gradient to where the shards' owners read it. */
#include "host/base/error.h"
#include "host/base/float_mode.h"
#include "host/base/sizes.h"
#include "host/cpu/faults.h"
#include "host/cpu/operations.h"
#include "host/threads/thread_pool.h"

enum { PANEL_COLUMNS = 256 };

typedef struct gradient_call {
  const embq_step_job *job;
  const embq_lookup_job *batch;
  const embq_cpu_kernels *kernels;
  int64_t rows; /* of each feature */
  embq_cpu_lookup *lookup;
  const embq_expand_job *expansion;
  embq_fault_report *report;
} gradient_call;

static void convert(const gradient_call *call, const void *source, embq_dtype from, int32_t columns,
                    embq_dtype to, void *target) {
  embq_row_shape shape;
  if (from == to) {
    memcpy(target, source, (size_t)columns * embq_float_bytes(to));
  } else {
    (void)embq_make_row_shape(embq_format_of_floats(from), columns, &shape);
    call->kernels->decode_row(&shape, source, to, target);
  }
}

static void add_row(const gradient_call *call, const uint8_t *given, embq_dtype dtype, int32_t dim,
                    float *sums) {
  float panel[PANEL_COLUMNS];
  for (int64_t first = 0; first < dim; first += PANEL_COLUMNS) {
    const int32_t columns = (int32_t)embq_min(PANEL_COLUMNS, dim - first);
    convert(call, given + first * embq_float_bytes(dtype), dtype, columns, EMBQ_DTYPE_F32, panel);
    for (int32_t column = 0; column < columns; column++)
      sums[first + column] += panel[column];
  }
}

static void fold_features(void *context, int64_t begin, int64_t end) {
  const gradient_call *call = context;
  const embq_expand_job *expansion = call->expansion;
  embq_fault_report report = {0};
  const embq_float_mode mode = embq_float_mode_enter();
  for (int32_t feature = (int32_t)begin; feature < end; feature++) {
    const embq_feature_place *place = &expansion->places[feature];
    const int64_t dim = place->row_step;
    float *sums = (float *)expansion->results + place->first_column;
    memset(sums, 0, (size_t)(place->most_bags * dim) * sizeof *sums);
    for (int32_t sample = 0; sample < expansion->samples; sample++) {
      const int64_t bag = embq_inverse_index_at(expansion, feature, sample);
      if (bag < 0 || bag >= place->most_bags)
        embq_note_bad_bag(&report, embq_inverse_fault(feature, sample, bag, place->most_bags));
      else
        add_row(call,
                expansion->output + sample * expansion->output_stride_bytes +
                    (int64_t)place->expanded_column * expansion->element_bytes,
                call->batch->output_dtype, (int32_t)dim, sums + bag * dim);
    }
  }
  embq_float_mode_leave(mode);
  embq_hand_in(call->lookup, call->report, &report);
}

embq_status embq_cpu_fold(void *state, const embq_step_job *job, const embq_expand_job *expansion,
                          const embq_lookup_job *batch, embq_fault_report *seen, void *stream) {
  (void)stream;
  embq_cpu_lookup *lookup = state;
  embq_fault_report report = {0};
  gradient_call call = {job, batch, lookup->kernels, 0, lookup, expansion, &report};
  EMBQ_TRY(embq_parallel_for(job->feature_count,
                             EMBQ_CPU_GRAIN_ELEMENTS / job->sizes.dim /
                                 (expansion->samples + INT64_C(1)),
                             fold_features, &call));
  embq_keep_report(lookup, seen, &report);
  return EMBQ_OK;
}

static void write_row(const gradient_call *call, const uint8_t *given, int32_t dim, int32_t count,
                      uint8_t *target) {
  const embq_dtype dtype = call->batch->output_dtype;
  const embq_dtype wire = call->job->wire;
  if (count <= 1) {
    convert(call, given, dtype, dim, wire, target);
    return;
  }
  float panel[PANEL_COLUMNS];
  for (int64_t first = 0; first < dim; first += PANEL_COLUMNS) {
    const int32_t columns = (int32_t)embq_min(PANEL_COLUMNS, dim - first);
    convert(call, given + first * embq_float_bytes(dtype), dtype, columns, EMBQ_DTYPE_F32, panel);
    for (int32_t column = 0; column < columns; column++)
      panel[column] /= (float)count;
    convert(call, panel, EMBQ_DTYPE_F32, columns, wire, target + first * embq_float_bytes(wire));
  }
}

static void spread_row(const gradient_call *call, int32_t index, int32_t row) {
  const embq_step_job *job = call->job;
  const embq_lookup_job *batch = call->batch;
  const embq_gradient_feature *feature = &job->features[index];
  const int64_t given_row = feature->offsets ? embq_position_of_place(job, batch, index, row) : row;
  if (given_row < 0 || (job->pooled && row >= embq_bag_count_of(batch, index)))
    return;
  const int32_t count =
      feature->is_mean
          ? embq_count_rows(feature, batch,
                            embq_bag_at(batch, embq_first_bag_of(batch, index) + row), 0, 1)
          : 1;
  const embq_gradient_target *targets = job->targets + feature->first_target;
  for (const embq_gradient_target *target = targets; target < targets + feature->target_count;
       target++) {
    const int64_t place = target->places ? target->places[row] : row;
    if (place >= 0)
      write_row(call, embq_given_gradient(job, batch, index, given_row), feature->dim, count,
                target->rows + place * feature->stride_bytes);
  }
}

static void spread_rows(void *context, int64_t begin, int64_t end) {
  const gradient_call *call = context;
  const embq_float_mode mode = embq_float_mode_enter();
  for (int64_t at = begin; at < end; at++)
    spread_row(call, (int32_t)(at / call->rows), (int32_t)(at % call->rows));
  embq_float_mode_leave(mode);
}

embq_status embq_cpu_spread(const embq_step_job *job, const embq_lookup_job *batch, void *stream) {
  (void)stream;
  gradient_call call = {job, batch, .rows = embq_spread_rows(job, batch)};
  EMBQ_TRY(embq_cpu_select_kernels(&call.kernels));
  return embq_parallel_for(embq_spread_features(job) * call.rows,
                           EMBQ_CPU_GRAIN_ELEMENTS / job->sizes.dim, spread_rows, &call);
}

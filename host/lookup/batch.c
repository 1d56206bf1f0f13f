#include "host/lookup/batch.h"

#include "host/base/error.h"
#include "host/base/sized_struct.h"
#include "host/device/views.h"

#include <inttypes.h>

enum { WORKSPACE_ALIGNMENT = 16 };

embq_status embq_check_batch_size(const embq_lookup_spec *spec, int64_t samples, int64_t ids) {
  if (ids < 0 || ids > EMBQ_MAX_BATCH_LENGTH || samples < 0 ||
      samples > EMBQ_MAX_BATCH_LENGTH / spec->feature_count)
    return EMBQ_FAIL_ARGUMENT("a batch has 0 to %d ids and as many bags, not %" PRId64
                              " ids and %" PRId64 " samples of %" PRId64 " features",
                              EMBQ_MAX_BATCH_LENGTH, ids, samples, spec->feature_count);
  return EMBQ_OK;
}

static embq_status check_input(const embq_batch_rules *rules, embq_view *input, const char *what,
                               embq_dtype_set dtypes, const embq_view *output) {
  EMBQ_TRY(embq_check_vector(input, what, dtypes, input));
  EMBQ_TRY(embq_check_on(input, what, rules->device, "the lookup"));
  return embq_check_apart(output, "output", input, what);
}

static bool is_absent(const embq_view *view) {
  return view->dtype == EMBQ_DTYPE_NONE && !view->data;
}

static embq_status count_bags(const embq_batch_rules *rules, embq_batch *batch, int64_t *bags) {
  const embq_lookup_spec *spec = rules->spec;
  *bags = 1;
  if (is_absent(&batch->offsets) && !spec->pooled && spec->feature_count == 1)
    return EMBQ_OK;
  if (is_absent(&batch->offsets))
    return EMBQ_FAIL_ARGUMENT("there are no offsets, and only a lookup of one feature with no "
                              "pooling can do without them");
  EMBQ_TRY(check_input(rules, &batch->offsets, "offsets", EMBQ_ANY_INDEX, &batch->output));
  *bags = batch->offsets.rows - 1;
  if (*bags < 0 || *bags % spec->feature_count != 0)
    return EMBQ_FAIL_ARGUMENT("there are %" PRId64 " offsets; there must be %" PRId64
                              " for each sample, and one more for the end of the last bag",
                              batch->offsets.rows, spec->feature_count);
  return EMBQ_OK;
}

static embq_status check_weights(const embq_batch_rules *rules, embq_batch *batch) {
  if (is_absent(&batch->weights))
    return EMBQ_OK;
  if (rules->weightless_feature >= 0)
    return EMBQ_FAIL_ARGUMENT("weights were given, but feature %" PRId64
                              " has %s pooling, which takes none",
                              rules->weightless_feature, rules->spec->pooled ? "max" : "no");
  EMBQ_TRY(check_input(rules, &batch->weights, "weights", EMBQ_ONLY_F32, &batch->output));
  if (batch->weights.rows != batch->indices.rows)
    return EMBQ_FAIL_ARGUMENT("there are %" PRId64 " weights for %" PRId64 " ids",
                              batch->weights.rows, batch->indices.rows);
  return EMBQ_OK;
}

embq_status embq_check_batch(const embq_batch_rules *rules, const embq_batch *batch,
                             embq_lookup_job *job) {
  EMBQ_REQUIRE(batch);
  const embq_lookup_spec *spec = rules->spec;
  embq_batch ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, batch, "batch"));
  EMBQ_TRY(embq_check_view(&ours.output, "output", EMBQ_ANY_FLOAT, &ours.output));
  EMBQ_TRY(embq_check_on(&ours.output, "output", rules->device, "the lookup"));
  EMBQ_TRY(check_input(rules, &ours.indices, "indices", EMBQ_ANY_INDEX, &ours.output));
  int64_t bags;
  EMBQ_TRY(count_bags(rules, &ours, &bags));
  EMBQ_TRY(check_weights(rules, &ours));
  EMBQ_TRY(embq_check_workspace(ours.workspace, ours.workspace_bytes,
                                is_absent(&ours.offsets) ? 0 : rules->workspace_bytes,
                                WORKSPACE_ALIGNMENT, rules->device));

  const int64_t samples = bags / spec->feature_count;
  EMBQ_TRY(embq_check_batch_size(spec, samples, ours.indices.rows));
  EMBQ_TRY(embq_check_shape(&ours.output, "output", spec->pooled ? samples : ours.indices.rows,
                            spec->output_columns));
  *job = (embq_lookup_job){.ids = ours.indices.data,
                           .offsets = ours.offsets.data,
                           .weights = ours.weights.data,
                           .output = ours.output.data,
                           .workspace = ours.workspace,
                           .output_stride_bytes = ours.output.row_stride_bytes,
                           .id_count = (int32_t)ours.indices.rows,
                           .samples = (int32_t)samples,
                           .bag_count = (int32_t)bags,
                           .feature_stride = (int32_t)samples,
                           .output_dtype = ours.output.dtype,
                           .wide_ids = ours.indices.dtype == EMBQ_DTYPE_I64,
                           .wide_offsets = ours.offsets.dtype == EMBQ_DTYPE_I64};
  return EMBQ_OK;
}

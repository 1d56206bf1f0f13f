#include "host/lookup/batch.h"

#include "host/base/error.h"
#include "host/base/sized_struct.h"
#include "host/base/sizes.h"
#include "host/device/views.h"
#include "host/lookup/planes.h"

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
  return embq_check_apart(output, rules->output_name, input, what);
}

static bool is_absent(const embq_view *view) {
  return view->dtype == EMBQ_DTYPE_NONE && !view->data;
}

static bool has_places(const embq_batch *batch) {
  return !is_absent(&batch->batch_sizes) || !is_absent(&batch->first_bags);
}

static embq_status check_bag_form(const embq_lookup_spec *spec, const embq_batch *batch) {
  if ((unsigned)batch->bag_form > EMBQ_BAGS_EQUAL)
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_bag_form", (int)batch->bag_form);
  if (batch->bag_form != EMBQ_BAGS_BOUNDED && (!spec->pooled || has_places(batch)))
    return EMBQ_FAIL_ARGUMENT(
        "bag_form is set, which needs pooling, and neither batch_sizes nor first_bags");
  if (batch->bag_form == EMBQ_BAGS_EQUAL && !is_absent(&batch->offsets))
    return EMBQ_FAIL_ARGUMENT("there are offsets, but EMBQ_BAGS_EQUAL takes none");
  return EMBQ_OK;
}

static embq_status count_bags(const embq_batch_rules *rules, embq_batch *batch, int64_t *bags) {
  const embq_lookup_spec *spec = rules->spec;
  EMBQ_TRY(check_bag_form(spec, batch));
  *bags = 1;
  if (is_absent(&batch->offsets) && !spec->pooled && spec->feature_count == 1)
    return EMBQ_OK;
  if (batch->bag_form == EMBQ_BAGS_EQUAL) {
    EMBQ_TRY(embq_check_batch_size(spec, batch->output.rows, batch->indices.rows));
    *bags = batch->output.rows * spec->feature_count;
    if (*bags > 0 ? batch->indices.rows % *bags : batch->indices.rows)
      return EMBQ_FAIL_ARGUMENT("%" PRId64 " ids cannot be shared evenly among %" PRId64 " bags",
                                batch->indices.rows, *bags);
    return EMBQ_OK;
  }
  if (is_absent(&batch->offsets))
    return EMBQ_FAIL_ARGUMENT("there are no offsets, and only a lookup of one feature with no "
                              "pooling can do without them");
  EMBQ_TRY(check_input(rules, &batch->offsets, "offsets", EMBQ_ANY_INDEX, &batch->output));
  *bags = batch->offsets.rows - (batch->bag_form == EMBQ_BAGS_BOUNDED);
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

static embq_status check_even(const embq_batch_rules *rules, const embq_batch *batch, int64_t bags,
                              embq_lookup_job *job) {
  const embq_lookup_spec *spec = rules->spec;
  if (bags < 0 || bags % spec->feature_count != 0)
    return EMBQ_FAIL_ARGUMENT("there are %" PRId64 " offsets; there must be %" PRId64
                              " for each sample%s",
                              batch->offsets.rows, spec->feature_count,
                              batch->bag_form ? "" : ", and one more for the end of the last bag");
  EMBQ_TRY(embq_check_workspace(batch->workspace, batch->workspace_bytes,
                                is_absent(&batch->offsets) ? 0 : rules->workspace_bytes,
                                WORKSPACE_ALIGNMENT, rules->device));
  const int64_t samples = bags / spec->feature_count;
  EMBQ_TRY(embq_check_batch_size(spec, samples, batch->indices.rows));
  job->samples = job->feature_stride = (int32_t)samples;
  return embq_check_shape(&batch->output, rules->output_name,
                          spec->pooled ? samples : batch->indices.rows, spec->output_columns);
}

/* What an uneven batch's sizes come to. Its workspace has the backend's part, the features' places,
 * and any results that are to be expanded. */
typedef struct uneven_totals {
  int64_t bags;
  int64_t most_bags;
  int64_t values;
  int64_t places_at;
  int64_t results_at;
  int64_t workspace_bytes;
} uneven_totals;

static embq_status check_feature_list(const embq_lookup_spec *spec, embq_view *list,
                                      const char *what) {
  EMBQ_TRY(embq_check_vector(list, what, EMBQ_ANY_INDEX, list));
  if (list->device.kind != EMBQ_DEVICE_CPU)
    return EMBQ_FAIL_ARGUMENT("%s is on %s, and must be on cpu", what,
                              embq_device_to_name(list->device).text);
  if (list->rows != spec->feature_count)
    return EMBQ_FAIL_ARGUMENT("there are %" PRId64 " %s for %" PRId64 " features", list->rows, what,
                              spec->feature_count);
  return EMBQ_OK;
}

static embq_status add_up_sizes(const embq_batch_rules *rules, embq_batch *batch,
                                uneven_totals *totals) {
  const embq_lookup_spec *spec = rules->spec;
  embq_view *sizes = &batch->batch_sizes;
  const bool has_sizes = !is_absent(sizes);
  if (has_sizes)
    EMBQ_TRY(check_feature_list(spec, sizes, "batch_sizes"));
  *totals = (uneven_totals){0};
  for (int64_t index = 0; has_sizes && index < spec->feature_count; index++) {
    const int64_t size = embq_entry_at(sizes, index);
    if (size < 0 || size > EMBQ_MAX_BATCH_LENGTH - totals->bags)
      return EMBQ_FAIL_ARGUMENT("batch_sizes[%" PRId64 "] is %" PRId64
                                ", but a batch has 0 to %d bags in all",
                                index, size, EMBQ_MAX_BATCH_LENGTH);
    totals->bags += size;
    totals->most_bags = embq_max(totals->most_bags, size);
    totals->values += spec->pooled ? size * spec->features[index].table.shape.dim : 0;
  }
  if (totals->values > EMBQ_MAX_BATCH_LENGTH)
    return EMBQ_FAIL_ARGUMENT("batch_sizes give %" PRId64
                              " values, and an uneven batch has at most %d",
                              totals->values, EMBQ_MAX_BATCH_LENGTH);
  const int64_t place_bytes = (spec->feature_count + 1) * (int64_t)sizeof(embq_feature_place);
  totals->places_at = embq_round_up(rules->uneven_workspace_bytes, WORKSPACE_ALIGNMENT);
  totals->results_at = totals->places_at + embq_round_up(place_bytes, WORKSPACE_ALIGNMENT);
  totals->workspace_bytes =
      totals->results_at + (is_absent(&batch->inverse_indices)
                                ? 0
                                : totals->values * embq_float_bytes(batch->output.dtype));
  return EMBQ_OK;
}

/* Where resolving keeps what it writes: after the rest of the workspace. */
typedef struct resolving_room {
  int64_t rows_at;
  int64_t offsets_at;
  int64_t weights_at;
  int64_t verdicts_at;
  int64_t end;
  int32_t planes;
} resolving_room;

static resolving_room lay_out_resolving(int64_t start, int64_t ids, int64_t bags, int32_t planes,
                                        bool has_weights) {
  resolving_room room = {embq_round_up(start, WORKSPACE_ALIGNMENT), .planes = planes};
  room.offsets_at = room.rows_at + planes * ids * (int64_t)sizeof(int64_t);
  room.weights_at = room.offsets_at + planes * (bags + 1) * (int64_t)sizeof(int32_t);
  room.verdicts_at =
      room.weights_at + (has_weights && planes > 1 ? planes * ids * (int64_t)sizeof(float) : 0);
  room.end = room.verdicts_at + EMBQ_OFFSET_VERDICTS * (int64_t)sizeof(uint32_t);
  return room;
}

int64_t embq_even_workspace(const embq_batch_rules *rules, int64_t samples, int64_t ids) {
  const int64_t bags = embq_max(samples * rules->spec->feature_count, 1);
  return rules->resolves ? lay_out_resolving(rules->workspace_bytes, ids, bags, 1, false).end
                         : rules->workspace_bytes;
}

static embq_status make_room_to_resolve(const embq_batch_rules *rules, embq_batch *batch,
                                        resolving_room *room) {
  const embq_lookup_spec *spec = rules->spec;
  uneven_totals totals = {.workspace_bytes = rules->workspace_bytes};
  if (has_places(batch))
    EMBQ_TRY(add_up_sizes(rules, batch, &totals));
  const int64_t ids = batch->indices.rows;
  const bool is_equal = batch->bag_form == EMBQ_BAGS_EQUAL;
  EMBQ_TRY(embq_check_batch_size(spec, is_equal ? batch->output.rows : 0, ids));
  const int64_t listed = embq_min(batch->offsets.rows, INT64_C(1) + EMBQ_MAX_BATCH_LENGTH) -
                         (batch->bag_form == EMBQ_BAGS_BOUNDED);
  const int64_t bags =
      is_equal ? batch->output.rows * spec->feature_count : embq_max(listed, totals.bags);
  int32_t planes = 1;
  if (!is_absent(&batch->first_bags)) {
    EMBQ_TRY(check_feature_list(spec, &batch->first_bags, "first_bags"));
    planes = embq_deal_planes(&batch->first_bags, &batch->batch_sizes, batch->output.rows, NULL);
  }
  if (planes > 1 && planes * embq_max(ids, bags + 1) > EMBQ_MAX_BATCH_LENGTH)
    return EMBQ_FAIL_ARGUMENT("%d features share bags, and with a mapping each counts all the "
                              "batch's ids and bags, which is more than %d",
                              planes, EMBQ_MAX_BATCH_LENGTH);
  *room = lay_out_resolving(totals.workspace_bytes, ids, bags, planes, !is_absent(&batch->weights));
  return EMBQ_OK;
}

static embq_status check_resolution(const embq_batch_rules *rules, embq_batch *batch,
                                    embq_resolve_job *job) {
  resolving_room room;
  EMBQ_TRY(make_room_to_resolve(rules, batch, &room));
  EMBQ_TRY_AS(embq_check_workspace(batch->workspace, batch->workspace_bytes, room.end,
                                   WORKSPACE_ALIGNMENT, rules->device),
              "a table has a mapping");
  uint8_t *workspace = batch->workspace;
  const bool is_one_bag = is_absent(&batch->offsets) && !rules->spec->pooled;
  *job = (embq_resolve_job){
      .rows = (int64_t *)(workspace + room.rows_at),
      .offsets = is_one_bag ? NULL : (int32_t *)(workspace + room.offsets_at),
      .weights = room.verdicts_at > room.weights_at ? (float *)(workspace + room.weights_at) : NULL,
      .verdicts = (uint32_t *)(workspace + room.verdicts_at),
      .planes = room.planes,
      .pooled = rules->spec->pooled};
  return EMBQ_OK;
}

embq_status embq_measure_workspace(const embq_batch_rules *rules, const embq_batch *batch,
                                   int64_t *bytes) {
  EMBQ_REQUIRE(batch);
  embq_batch ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, batch, "batch"));
  uneven_totals totals = {.workspace_bytes = rules->workspace_bytes};
  const embq_dtype dtype = ours.output.dtype;
  if (!is_absent(&ours.inverse_indices) && (dtype < EMBQ_DTYPE_F32 || dtype > EMBQ_DTYPE_BF16))
    return EMBQ_FAIL_ARGUMENT("%s.dtype is %s, and must be F32, F16 or BF16", rules->output_name,
                              embq_dtype_name(dtype));
  if (has_places(&ours))
    EMBQ_TRY(add_up_sizes(rules, &ours, &totals));
  resolving_room room = {.end = totals.workspace_bytes};
  if (rules->resolves)
    EMBQ_TRY(make_room_to_resolve(rules, &ours, &room));
  *bytes = room.end;
  return EMBQ_OK;
}

static embq_status check_expansion(const embq_batch_rules *rules, embq_batch *batch,
                                   uint8_t *results, embq_checked_batch *checked) {
  const embq_lookup_spec *spec = rules->spec;
  embq_view *inverse = &batch->inverse_indices;
  if (!spec->pooled)
    return EMBQ_FAIL_ARGUMENT("there are inverse_indices, but with no pooling there is a row for "
                              "each id and none for a bag");
  EMBQ_TRY(embq_check_view(inverse, "inverse_indices", EMBQ_ANY_INDEX, inverse));
  EMBQ_TRY(embq_check_on(inverse, "inverse_indices", rules->device, "the lookup"));
  EMBQ_TRY(embq_check_apart(&batch->output, rules->output_name, inverse, "inverse_indices"));
  EMBQ_TRY(embq_check_shape(inverse, "inverse_indices", spec->feature_count, inverse->columns));
  EMBQ_TRY(embq_check_batch_size(spec, inverse->columns, 0));
  EMBQ_TRY(
      embq_check_shape(&batch->output, rules->output_name, inverse->columns, spec->output_columns));
  checked->job.output = results;
  checked->expansion = (embq_expand_job){.places = checked->job.places,
                                         .results = results,
                                         .inverse_indices = inverse->data,
                                         .output = batch->output.data,
                                         .inverse_stride_bytes = inverse->row_stride_bytes,
                                         .output_stride_bytes = batch->output.row_stride_bytes,
                                         .feature_count = (int32_t)spec->feature_count,
                                         .samples = (int32_t)inverse->columns,
                                         .element_bytes = embq_float_bytes(batch->output.dtype),
                                         .wide_inverse = inverse->dtype == EMBQ_DTYPE_I64};
  return EMBQ_OK;
}

static embq_status check_first_bags(const embq_lookup_spec *spec, embq_batch *batch, int64_t bags,
                                    embq_checked_batch *checked) {
  if (!spec->pooled)
    return EMBQ_FAIL_ARGUMENT(
        "there are first_bags, but with no pooling the output follows the ids");
  if (bags < 0 || bags > EMBQ_MAX_BATCH_LENGTH)
    return EMBQ_FAIL_ARGUMENT("there are %" PRId64
                              " offsets, but a batch has 0 to %d bags and one more offset",
                              batch->offsets.rows, EMBQ_MAX_BATCH_LENGTH);
  EMBQ_TRY(check_feature_list(spec, &batch->first_bags, "first_bags"));
  checked->first_bags = batch->first_bags;
  for (int64_t index = 0; index < spec->feature_count; index++) {
    const int64_t first = embq_entry_at(&batch->first_bags, index);
    if (first < 0 || first > bags - embq_bags_in(checked, index))
      return EMBQ_FAIL_ARGUMENT("first_bags[%" PRId64 "] is %" PRId64
                                ", but that feature has %" PRId64 " bags and the batch %" PRId64,
                                index, first, embq_bags_in(checked, index), bags);
  }
  return EMBQ_OK;
}

static embq_status check_placed(const embq_batch_rules *rules, embq_batch *batch, int64_t bags,
                                embq_checked_batch *checked) {
  const embq_lookup_spec *spec = rules->spec;
  uneven_totals totals;
  EMBQ_TRY(add_up_sizes(rules, batch, &totals));
  if (totals.bags != bags && is_absent(&batch->first_bags))
    return EMBQ_FAIL_ARGUMENT("batch_sizes add up to %" PRId64 " bags, which need %" PRId64
                              " offsets, but there are %" PRId64,
                              totals.bags, totals.bags + 1, batch->offsets.rows);
  const bool is_even = is_absent(&batch->batch_sizes);
  EMBQ_TRY(embq_check_batch_size(spec, is_even ? batch->output.rows : 0, batch->indices.rows));
  EMBQ_TRY_AS(embq_check_workspace(batch->workspace, batch->workspace_bytes, totals.workspace_bytes,
                                   WORKSPACE_ALIGNMENT, rules->device),
              is_even ? "a batch with first_bags" : "an uneven batch");
  uint8_t *workspace = batch->workspace;
  embq_lookup_job *job = &checked->job;
  checked->sizes = batch->batch_sizes;
  job->places = (embq_feature_place *)(workspace + totals.places_at);
  job->samples = (int32_t)(is_even ? batch->output.rows : totals.most_bags);
  job->feature_stride = 1;
  if (!is_absent(&batch->first_bags))
    EMBQ_TRY(check_first_bags(spec, batch, bags, checked));
  if (is_even)
    return embq_check_shape(&batch->output, rules->output_name, job->samples, spec->output_columns);
  if (spec->pooled) /* each feature's place has its own */
    job->output_stride_bytes = 0;
  if (!is_absent(&batch->inverse_indices))
    return check_expansion(rules, batch, workspace + totals.results_at, checked);
  if (!spec->pooled)
    return embq_check_shape(&batch->output, rules->output_name, batch->indices.rows,
                            spec->output_columns);
  EMBQ_TRY_AS(embq_check_shape(&batch->output, rules->output_name, totals.values, 1),
              "with batch_sizes and no inverse_indices, the results come in one vector");
  return embq_check_vector(&batch->output, rules->output_name, EMBQ_ANY_FLOAT, &batch->output);
}

static void imply_offsets(const embq_view *offsets, embq_lookup_job *job) {
  const bool has_none = is_absent(offsets);
  job->listed_ends = has_none ? -1 : (int32_t)(offsets->rows - 1);
  job->bag_length = has_none && job->bag_count > 0 ? job->id_count / job->bag_count : 0;
  job->implied_end = has_none ? job->bag_length : job->id_count;
}

embq_status embq_check_batch(const embq_batch_rules *rules, const embq_batch *batch,
                             embq_checked_batch *checked) {
  EMBQ_REQUIRE(batch);
  embq_batch ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, batch, "batch"));
  EMBQ_TRY(embq_check_view(&ours.output, rules->output_name, EMBQ_ANY_FLOAT, &ours.output));
  EMBQ_TRY(embq_check_on(&ours.output, rules->output_name, rules->device, "the lookup"));
  EMBQ_TRY(check_input(rules, &ours.indices, "indices", EMBQ_ANY_INDEX, &ours.output));
  int64_t bags;
  EMBQ_TRY(count_bags(rules, &ours, &bags));
  EMBQ_TRY(check_weights(rules, &ours));
  if (!is_absent(&ours.inverse_indices) && is_absent(&ours.batch_sizes))
    return EMBQ_FAIL_ARGUMENT("there are inverse_indices, but no batch_sizes");
  *checked = (embq_checked_batch){.job = {.ids = ours.indices.data,
                                          .offsets = ours.offsets.data,
                                          .weights = ours.weights.data,
                                          .output = ours.output.data,
                                          .workspace = ours.workspace,
                                          .output_stride_bytes = ours.output.row_stride_bytes,
                                          .id_count = (int32_t)ours.indices.rows,
                                          .bag_count = (int32_t)bags,
                                          .output_dtype = ours.output.dtype,
                                          .wide_ids = ours.indices.dtype == EMBQ_DTYPE_I64,
                                          .wide_offsets = ours.offsets.dtype == EMBQ_DTYPE_I64,
                                          .feature_count = (int32_t)rules->spec->feature_count}};
  imply_offsets(&ours.offsets, &checked->job);
  EMBQ_TRY(has_places(&ours) ? check_placed(rules, &ours, bags, checked)
                             : check_even(rules, &ours, bags, &checked->job));
  return rules->resolves ? check_resolution(rules, &ours, &checked->resolution) : EMBQ_OK;
}

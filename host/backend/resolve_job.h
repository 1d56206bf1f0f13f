/* Resolving a batch's ids into row numbers, which the rest of the lookup then takes in their place.
 *
 * It finds all the batch's faults. An id that adds nothing becomes EMBQ_NO_ROW, which is every
 * feature's padding id from then on. Bad offsets can make valid bags of two features overlap, and
 * one would read the other's row numbers. So with any bad offset, every bag becomes empty.
 *
 * Features that share bags need different rows for the same ids. Each then has a *plane*: its own
 * copy of the batch, whose bags and ids follow those of the plane before. */
#ifndef EMBQ_BACKEND_RESOLVE_JOB_H
#define EMBQ_BACKEND_RESOLVE_JOB_H

#include "host/backend/lookup_job.h"
#include "host/format/map_image.h"

/* The words of workspace in which a GPU's blocks say whether they met a bad bag. */
enum { EMBQ_OFFSET_VERDICTS = 128 };

typedef struct embq_resolved_feature {
  const embq_map_block *image; /* NULL if its ids are row numbers */
  int64_t rows;
  int64_t padding_id;
  bool has_padding_id;
  embq_hot_image hot; /* if it is set, its row numbers are to reach the slots */
} embq_resolved_feature;

/* The pointers are to the device's memory. */
typedef struct embq_resolve_job {
  const embq_resolved_feature *features;
  int64_t *rows;
  int32_t *offsets; /* NULL if all the ids are one bag with no pooling */
  float *weights;   /* NULL unless there are weights and several planes */
  uint32_t *verdicts;
  int32_t planes;
  bool pooled;
} embq_resolve_job;

/* Where a feature's bags and ids lie in the caller's batch. */
typedef struct embq_feature_span {
  int32_t first_bag;
  int32_t bags;
  int32_t plane_start; /* the position of its plane's first id */
} embq_feature_span;

EMBQ_SCALAR embq_feature_span embq_span_of(const embq_lookup_job *batch, int32_t feature) {
  const uint32_t first_bag = (uint32_t)embq_first_bag_of(batch, feature);
  const uint32_t plane_bags = (uint32_t)batch->bag_count + 1;
  /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): bag_count is never negative */
  const uint32_t plane = first_bag < plane_bags ? 0 : first_bag / plane_bags;
  const embq_feature_span span = {(int32_t)(first_bag - plane * plane_bags),
                                  embq_bag_count_of(batch, feature),
                                  (int32_t)plane * batch->id_count};
  return span;
}

/* Every bag must be valid. */
EMBQ_SCALAR embq_bag embq_ids_of(const embq_lookup_job *batch, embq_feature_span span) {
  const embq_bag none = {0, 0};
  if (span.bags == 0)
    return none;
  const embq_bag all = {embq_offset_at(batch, span.first_bag),
                        embq_offset_at(batch, span.first_bag + span.bags)};
  return all;
}

/* Writes every plane's copy of one of the batch's offsets. */
EMBQ_SCALAR void embq_copy_offset(const embq_resolve_job *job, const embq_lookup_job *batch,
                                  int64_t index, bool has_bad_bags) {
  const int32_t offset =
      has_bad_bags || batch->bag_count == 0 ? 0 : (int32_t)embq_offset_at(batch, index);
  for (int32_t plane = 0; plane < job->planes; plane++)
    job->offsets[plane * ((int64_t)batch->bag_count + 1) + index] =
        offset + plane * batch->id_count;
}

/* The bag may be in no feature, and then the one that starts last before it is blamed. */
EMBQ_SCALAR embq_fault embq_unresolved_bag_fault(const embq_lookup_job *batch, int32_t index) {
  int32_t blamed = 0;
  int32_t start = -1;
  for (int32_t feature = 0; feature < batch->feature_count; feature++) {
    const embq_feature_span span = embq_span_of(batch, feature);
    if (span.bags > 0 && span.first_bag <= index && span.first_bag > start) {
      blamed = feature;
      start = span.first_bag;
    }
  }
  return embq_bag_fault(batch, blamed, index - (start < 0 ? 0 : start), embq_bag_at(batch, index));
}

typedef struct embq_resolved_id {
  int64_t row;
  bool is_unknown;
  bool is_bad;
} embq_resolved_id;

/* What a lookup makes of embq_map_id's answer. */
EMBQ_SCALAR embq_resolved_id embq_settle_id(const embq_map_rules *rules, int64_t found) {
  const bool is_unknown = found == EMBQ_NO_ROW;
  const int64_t fallback =
      is_unknown && rules->unknown == EMBQ_UNKNOWN_ROW ? rules->unknown_row : (int64_t)EMBQ_NO_ROW;
  const embq_resolved_id resolved = {found >= 0 ? found : fallback, is_unknown,
                                     found == EMBQ_PAST_THE_END ||
                                         (is_unknown && rules->unknown == EMBQ_UNKNOWN_ERROR)};
  return resolved;
}

/* For a bad id. `length` is that of the feature's array, if it has one. */
EMBQ_SCALAR embq_fault embq_unresolved_id_fault(const embq_resolve_job *job,
                                                const embq_lookup_job *batch, int32_t feature,
                                                int32_t position, bool is_unknown, int64_t length) {
  const embq_feature_span span = embq_span_of(batch, feature);
  int32_t sample = 0; /* the last bag that starts at or before the id */
  for (int32_t limit = span.bags; sample + 1 < limit;) {
    const int32_t middle = sample + (limit - sample) / 2;
    if (embq_offset_at(batch, span.first_bag + middle) <= position)
      sample = middle;
    else
      limit = middle;
  }
  embq_fault fault = embq_id_fault(feature, job->pooled ? sample : -1, position,
                                   embq_index_at(batch->ids, batch->wide_ids, position));
  fault.kind = is_unknown ? EMBQ_FAULT_UNKNOWN : EMBQ_FAULT_ID;
  fault.id_count = length;
  return fault;
}

#endif

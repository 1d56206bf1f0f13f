/* A checked lookup, as the runtime hands it to a backend and a backend to its kernels. */
#ifndef EMBQ_BACKEND_LOOKUP_JOB_H
#define EMBQ_BACKEND_LOOKUP_JOB_H

#include "embq/lookup.h"
#include "host/backend/storage.h"

/* Where a feature's bags lie among a job's, and where their results go. The result of its bag `s`
 * starts `first_column + s * row_step` elements into row `s` of the output. */
typedef struct embq_feature_place {
  int32_t first_bag; /* to be multiplied by the job's feature_stride */
  int32_t most_bags; /* it has this many, or the job's `samples` if that is fewer */
  uint32_t first_column;
  uint32_t row_step;
  int32_t expanded_column; /* where it starts in a row that has all the features */
} embq_feature_place;

typedef struct embq_row_shard {
  int64_t first_row;
  const uint8_t *memory;
} embq_row_shard;

typedef struct embq_feature_spec {
  embq_storage table;
  /* On the CPU a table may instead have its memory in shards of whole rows, in order. */
  embq_row_shard *shards;
  int64_t shard_count;
  embq_pooling pooling;
  bool has_padding_id;
  int64_t padding_id;
  double ids_per_bag;       /* a hint, or 0 */
  embq_feature_place place; /* unless the job has places of its own */
  int32_t index;            /* among the caller's features */
  int32_t weights_offset;   /* from an id's position to its weight's */
  embq_dtype output_dtype;  /* with pooling, it may override the job's; its place counts in it */
} embq_feature_spec;

typedef struct embq_lookup_spec {
  embq_feature_spec *features;
  int64_t feature_count;
  int64_t output_columns;
  bool pooled;
  bool tolerate_bad_ids;
  bool prefetches_pages;
  bool shares_its_jobs; /* their ids and bags are not all its features' */
} embq_lookup_spec;

typedef struct embq_lookup_job {
  const void *ids;
  const void *offsets;  /* NULL if there are none, and then they are not wide */
  const float *weights; /* NULL if there are none */
  uint8_t *output;
  void *workspace;
  int64_t output_stride_bytes;
  int32_t id_count;
  int32_t samples; /* the most bags that a feature has */
  int32_t bag_count;
  /* The first `listed_ends` bags have their ends among the offsets, and it is -1 if there are none.
   * A later bag `i` ends at i * bag_length + implied_end. */
  int32_t listed_ends;
  int32_t bag_length;
  int32_t implied_end;
  int32_t feature_stride; /* 1 if it has places, and otherwise `samples` */
  embq_dtype output_dtype;
  bool wide_ids; /* int64 rather than int32 */
  bool wide_offsets;
  int32_t feature_count; /* the caller's; this and `places` are not set for an owner's requests */
  /* On the device, for a batch with sizes or first bags: one for each feature, and one more. With
   * no pooling they are in the order of their bags, and the last one's first bag is the end. */
  embq_feature_place *places;
} embq_lookup_job;

enum { EMBQ_LISTED_PLACES = 128 };

/* Some of a job's places, on the host. It is small enough to be a kernel's argument. */
typedef struct embq_place_list {
  int32_t first;
  int32_t count;
  embq_feature_place items[EMBQ_LISTED_PLACES];
} embq_place_list;

/* Copying an uneven batch's results to the samples that share them. */
typedef struct embq_expand_job {
  const embq_feature_place *places;
  const uint8_t *results;
  const uint8_t *inverse_indices; /* a row for each feature */
  uint8_t *output;
  int64_t inverse_stride_bytes;
  int64_t output_stride_bytes;
  int32_t feature_count;
  int32_t samples;
  int32_t element_bytes;
  bool wide_inverse;
} embq_expand_job;

typedef enum embq_fault_kind {
  EMBQ_FAULT_NONE,
  EMBQ_FAULT_ID,
  EMBQ_FAULT_BAG,
  EMBQ_FAULT_CAPACITY,
  EMBQ_FAULT_WIRE,
  EMBQ_FAULT_INVERSE,
  EMBQ_FAULT_UNKNOWN,
  EMBQ_FAULT_GRADIENT,
  EMBQ_FAULT_RATE,
  EMBQ_FAULT_CUT_OFF
} embq_fault_kind;

typedef struct embq_fault {
  embq_fault_kind kind;
  int32_t feature;
  int32_t sample;   /* -1 where it is not known */
  int32_t position; /* of a bad id among the indices */
  int64_t id;       /* or a bad inverse index, a row that was kept, or a rank */
  int64_t begin;    /* a bad bag's offsets, and the number of ids that they should lie within */
  int64_t end;
  /* Or the capacity that was passed, the bags that an inverse index may name, or the length of the
   * array that an id is outside. */
  int64_t id_count;
} embq_fault;

typedef struct embq_fault_report {
  int64_t bad_ids;
  int64_t bad_bags;
  int64_t dropped_bags;
  int64_t wire_overflows;
  int64_t unknown_keys;
  int64_t kept_rows;
  embq_fault example; /* one of those that are errors */
} embq_fault_report;

typedef struct embq_bag {
  int64_t begin;
  int64_t end;
} embq_bag;

EMBQ_SCALAR int64_t embq_index_at(const void *array, bool wide, int64_t position) {
  return wide ? ((const int64_t *)array)[position] : ((const int32_t *)array)[position];
}

typedef enum embq_id_kind { EMBQ_ID_ROW, EMBQ_ID_PADDING, EMBQ_ID_BAD } embq_id_kind;

EMBQ_SCALAR embq_id_kind embq_classify_id(int64_t id, int64_t rows, bool has_padding_id,
                                          int64_t padding_id) {
  if (has_padding_id && id == padding_id)
    return EMBQ_ID_PADDING;
  return (uint64_t)id < (uint64_t)rows ? EMBQ_ID_ROW : EMBQ_ID_BAD;
}

EMBQ_SCALAR int64_t embq_offset_at(const embq_lookup_job *job, int64_t index) {
  return index <= job->listed_ends ? embq_index_at(job->offsets, job->wide_offsets, index)
                                   : ((int32_t)index - 1) * job->bag_length + job->implied_end;
}

EMBQ_SCALAR embq_bag embq_bag_at(const embq_lookup_job *job, int64_t index) {
  const embq_bag bag = {embq_offset_at(job, index), embq_offset_at(job, index + 1)};
  return bag;
}

EMBQ_SCALAR bool embq_bag_is_valid(const embq_lookup_job *job, embq_bag bag) {
  return bag.begin >= 0 && bag.begin <= bag.end && bag.end <= job->id_count;
}

/* The next three are for a caller's batch. Feature `feature_count` starts at the end. */
EMBQ_SCALAR int32_t embq_first_bag_of(const embq_lookup_job *job, int32_t feature) {
  return job->places ? job->places[feature].first_bag : feature * job->samples;
}

EMBQ_SCALAR int32_t embq_bag_count_of(const embq_lookup_job *job, int32_t feature) {
  return job->places ? job->places[feature].most_bags : job->samples;
}

EMBQ_SCALAR int32_t embq_feature_of_bag(const embq_lookup_job *job, int32_t index) {
  if (!job->places)
    return index / job->samples;
  int32_t feature = 0; /* the last that starts at or before the bag */
  for (int32_t limit = job->feature_count; feature + 1 < limit;) {
    const int32_t middle = feature + (limit - feature) / 2;
    if (job->places[middle].first_bag <= index)
      feature = middle;
    else
      limit = middle;
  }
  return feature;
}

EMBQ_SCALAR embq_fault embq_bag_fault(const embq_lookup_job *job, int32_t feature, int32_t sample,
                                      embq_bag bag) {
  const embq_fault fault = {EMBQ_FAULT_BAG, feature, sample,       0, 0,
                            bag.begin,      bag.end, job->id_count};
  return fault;
}

/* The same for the bag `index` of a caller's batch. */
EMBQ_SCALAR embq_fault embq_bag_fault_at(const embq_lookup_job *job, int32_t index) {
  const int32_t feature = embq_feature_of_bag(job, index);
  return embq_bag_fault(job, feature, index - embq_first_bag_of(job, feature),
                        embq_bag_at(job, index));
}

EMBQ_SCALAR int64_t embq_inverse_index_at(const embq_expand_job *job, int32_t feature,
                                          int32_t sample) {
  return embq_index_at(job->inverse_indices + feature * job->inverse_stride_bytes,
                       job->wide_inverse, sample);
}

EMBQ_SCALAR embq_fault embq_inverse_fault(int32_t feature, int32_t sample, int64_t bag,
                                          int32_t bags) {
  const embq_fault fault = {EMBQ_FAULT_INVERSE, feature, sample, 0, bag, 0, 0, bags};
  return fault;
}

EMBQ_SCALAR embq_fault embq_id_fault(int32_t feature, int32_t sample, int32_t position,
                                     int64_t id) {
  const embq_fault fault = {EMBQ_FAULT_ID, feature, sample, position, id, 0, 0, 0};
  return fault;
}

/* The feature whose bags hold the id at `position`, or -1. Every bag must be valid. */
EMBQ_SCALAR int32_t embq_feature_of_position(const embq_lookup_job *job, int64_t position) {
  const int32_t feature_count = job->feature_count;
  int32_t started = 0; /* how many of the feature_count + 1 borders are at or before `position` */
  for (int32_t limit = feature_count + 1; started < limit;) {
    const int32_t middle = started + (limit - started) / 2;
    if (embq_offset_at(job, embq_first_bag_of(job, middle)) <= position)
      started = middle + 1;
    else
      limit = middle;
  }
  return started > feature_count ? -1 : started - 1;
}

#endif

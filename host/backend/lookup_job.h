/* A checked lookup, as the runtime hands it to a backend and a backend to its kernels. */
#ifndef EMBQ_BACKEND_LOOKUP_JOB_H
#define EMBQ_BACKEND_LOOKUP_JOB_H

#include "embq/lookup.h"
#include "host/backend/storage.h"

typedef struct embq_feature_spec {
  embq_storage table;
  embq_pooling pooling;
  bool has_padding_id;
  int64_t padding_id;
  double ids_per_bag;      /* a hint, or 0 */
  int64_t first_column;    /* in the output */
  int32_t index;           /* its first bag is this times the job's feature_stride */
  int32_t weights_offset;  /* from an id's position to its weight's */
  embq_dtype output_dtype; /* with pooling, it may override the job's; first_column is in it */
} embq_feature_spec;

typedef struct embq_lookup_spec {
  embq_feature_spec *features;
  int64_t feature_count;
  int64_t output_columns;
  bool pooled;
  bool tolerate_bad_ids;
  bool shares_its_jobs; /* their ids and bags are not all its features' */
} embq_lookup_spec;

typedef struct embq_lookup_job {
  const void *ids;
  const void *offsets;  /* NULL if all the ids are one bag, which is only with no pooling */
  const float *weights; /* NULL if there are none */
  uint8_t *output;
  void *workspace;
  int64_t output_stride_bytes;
  int32_t id_count;
  int32_t samples;
  int32_t bag_count;
  int32_t feature_stride; /* `samples` in a caller's batch, and 1 in an owner's requests */
  embq_dtype output_dtype;
  bool wide_ids; /* int64 rather than int32 */
  bool wide_offsets;
} embq_lookup_job;

typedef enum embq_fault_kind {
  EMBQ_FAULT_NONE,
  EMBQ_FAULT_ID,
  EMBQ_FAULT_BAG,
  EMBQ_FAULT_CAPACITY,
  EMBQ_FAULT_WIRE
} embq_fault_kind;

typedef struct embq_fault {
  embq_fault_kind kind;
  int32_t feature;
  int32_t sample;   /* -1 where it is not known */
  int32_t position; /* of a bad id among the indices */
  int64_t id;
  int64_t begin; /* a bad bag's offsets, and the number of ids that they should lie within */
  int64_t end;
  int64_t id_count; /* or the capacity that was passed */
} embq_fault;

typedef struct embq_fault_report {
  int64_t bad_ids;
  int64_t bad_bags;
  int64_t dropped_bags;
  int64_t wire_overflows;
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
  return job->offsets ? embq_index_at(job->offsets, job->wide_offsets, index)
                      : index * job->id_count;
}

EMBQ_SCALAR embq_bag embq_bag_at(const embq_lookup_job *job, int64_t index) {
  const embq_bag bag = {embq_offset_at(job, index), embq_offset_at(job, index + 1)};
  return bag;
}

/* The same for the pooling kernels, whose jobs always have offsets. */
EMBQ_SCALAR embq_bag embq_listed_bag_at(const embq_lookup_job *job, int64_t index) {
  const embq_bag bag = {embq_index_at(job->offsets, job->wide_offsets, index),
                        embq_index_at(job->offsets, job->wide_offsets, index + 1)};
  return bag;
}

EMBQ_SCALAR bool embq_bag_is_valid(const embq_lookup_job *job, embq_bag bag) {
  return bag.begin >= 0 && bag.begin <= bag.end && bag.end <= job->id_count;
}

EMBQ_SCALAR embq_fault embq_bag_fault(const embq_lookup_job *job, int32_t index, embq_bag bag) {
  const embq_fault fault = {
      EMBQ_FAULT_BAG, index / job->samples, index % job->samples, 0, 0, bag.begin,
      bag.end,        job->id_count};
  return fault;
}

EMBQ_SCALAR embq_fault embq_id_fault(int32_t feature, int32_t sample, int32_t position,
                                     int64_t id) {
  const embq_fault fault = {EMBQ_FAULT_ID, feature, sample, position, id, 0, 0, 0};
  return fault;
}

/* The feature whose bags hold the id at `position`, or -1. Every bag must be valid. */
EMBQ_SCALAR int32_t embq_feature_of_position(const embq_lookup_job *job, int32_t feature_count,
                                             int64_t position) {
  int32_t started = 0; /* how many of the feature_count + 1 borders are at or before `position` */
  for (int32_t limit = feature_count + 1; started < limit;) {
    const int32_t middle = started + (limit - started) / 2;
    if (embq_offset_at(job, (int64_t)middle * job->samples) <= position)
      started = middle + 1;
    else
      limit = middle;
  }
  return started > feature_count ? -1 : started - 1;
}

#endif

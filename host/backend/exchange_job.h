/* A sharded lookup's own steps, as the runtime hands them to a backend and a backend to its
 * kernels.
 *
 * `pack` checks a rank's ids and writes a request for each route. Each owner pools the requests of
 * all ranks with an ordinary lookup, whose output `encode` may narrow. `assemble` puts the results
 * that come back into the caller's output. With no pooling, each id is looked up as a bag of one.
 *
 * So faults are all found by the rank whose batch has them, and an owner sees only its own rows and
 * -1, which it skips. A request to a row shard, or with no pooling, is *compacted*: it has only the
 * shard's ids, in their order. It keeps its full size, so that any skew fits. */
#ifndef EMBQ_BACKEND_EXCHANGE_JOB_H
#define EMBQ_BACKEND_EXCHANGE_JOB_H

#include "host/backend/lookup_job.h"
#include "host/format/arithmetic.h"

/* A GPU packs a route with up to this many blocks. */
enum { EMBQ_ROUTE_BLOCKS = 64 };

/* One feature's way to one shard. */
typedef struct embq_route {
  int32_t *offsets; /* one more than `bags` */
  int32_t *ids;     /* of the bags in order, counted from the shard's first row */
  float *weights;   /* NULL unless the lookup takes weights */
  int32_t
      *counts; /* how many of each bag's ids are the shard's; NULL unless its result is partial */
  /* With no pooling: for each of the feature's ids, its place among the shard's, or -1. `offsets`
   * then count all the feature's ids, and stay on this rank. The request ends with -1s. */
  int32_t *places;
  const uint8_t *results;
  int64_t result_stride_bytes;
  int64_t table_rows;
  int64_t first_row;
  int64_t rows;
  int64_t padding_id;
  int32_t feature;
  int32_t bags; /* in each request; those past the batch's are empty */
  int32_t capacity;
  int32_t first_position; /* what the offsets count from: where the owner will find the ids */
  embq_format result_format;
  bool has_padding_id;
  bool reports_faults; /* as one route of each feature does */
} embq_route;

/* Some columns of the output, and the routes whose results are combined into them. */
typedef struct embq_segment {
  int32_t first_route;
  int32_t route_count;
  int32_t feature;
  int32_t feature_column; /* where the feature starts in the output of an even batch */
  int32_t first_column;   /* within the feature */
  int32_t columns;
  embq_pooling pooling; /* across the routes */
} embq_segment;

/* Some rows of an owner's fp32 results, and where they go in a message. */
typedef struct embq_encoded_slot {
  const uint8_t *source;
  uint8_t *target;
  const int32_t *ids; /* with no pooling, each row's; those of -1 are left alone */
  int64_t source_stride_bytes;
  int64_t target_stride_bytes;
  int32_t rows;
  int32_t columns;
  embq_format format;
} embq_encoded_slot;

/* A request ends with a *mark*, which is new for each batch, and its owner copies that to the end
 * of the results. After an abort, NCCL's queued kernels leave old bytes in a rank's inbox but still
 * send, and tell no other rank. So on a GPU only the mark shows that results are another batch's.
 */
typedef struct embq_echo {
  uint32_t *sent;
  const uint32_t *returned;
} embq_echo;

/* The pointers are to the device's memory. */
typedef struct embq_exchange_job {
  const embq_route *routes;
  const embq_segment *segments;
  const int32_t *first_segments; /* of each feature, and then their count */
  const embq_encoded_slot *slots;
  uint32_t *met_bad_bag;   /* with no pooling: zero before `pack`, which sets it for `assemble` */
  int32_t *block_totals;   /* EMBQ_ROUTE_BLOCKS for each route; NULL if none is compacted */
  const embq_echo *echoes; /* one for each other owner */
  int32_t echo_count;
  int32_t route_count;
  int32_t segment_count;
  int32_t feature_count;
  int32_t slot_count;
  int32_t bags;      /* the most of any route */
  int32_t slot_rows; /* the most of any slot */
  bool pooled;
} embq_exchange_job;

/* What a request holds for an id. */
EMBQ_SCALAR int32_t embq_localize_id(const embq_route *route, int64_t id, embq_id_kind *kind) {
  *kind = embq_classify_id(id, route->table_rows, route->has_padding_id, route->padding_id);
  const uint64_t row = (uint64_t)id - (uint64_t)route->first_row;
  return *kind == EMBQ_ID_ROW && row < (uint64_t)route->rows ? (int32_t)row : -1;
}

EMBQ_SCALAR bool embq_is_compacted(const embq_route *route) {
  return route->counts || route->places;
}

/* With no pooling: how many ids an owner's slot has, before its -1s. */
EMBQ_SCALAR int32_t embq_ids_in_slot(const embq_lookup_job *owned, int32_t first) {
  int32_t count = 0;
  for (int32_t limit = owned->samples; count < limit;) {
    const int32_t middle = count + (limit - count) / 2;
    if (embq_index_at(owned->ids, owned->wide_ids, first + middle) >= 0)
      count = middle + 1;
    else
      limit = middle;
  }
  return count;
}

/* `index` is a sample, or with no pooling an id's place among the feature's. */
EMBQ_SCALAR const uint8_t *embq_result_row(const embq_route *route, int32_t index) {
  return route->results +
         (route->places ? route->places[index] : index) * route->result_stride_bytes;
}

/* Where the segment goes for a sample, or with no pooling for an id. */
EMBQ_SCALAR uint8_t *embq_segment_output(const embq_lookup_job *batch, const embq_segment *segment,
                                         int64_t row) {
  int64_t column = segment->feature_column;
  if (batch->places)
    column = batch->places[segment->feature].first_column +
             row * batch->places[segment->feature].row_step;
  return batch->output + row * batch->output_stride_bytes +
         (column + segment->first_column) * embq_float_bytes(batch->output_dtype);
}

/* How many ids that result stands for. One that is whole counts once. */
EMBQ_SCALAR int32_t embq_result_count(const embq_exchange_job *job, const embq_route *route,
                                      int32_t index) {
  if (!job->pooled)
    return index < route->capacity && route->places[index] >= 0;
  return route->counts ? route->counts[index] : 1;
}

/* A shard with none of a bag's ids gives zeros, which a sum adds and a maximum must not see. */
EMBQ_SCALAR bool embq_result_matters(const embq_exchange_job *job, const embq_segment *segment,
                                     int32_t count) {
  return count > 0 || (job->pooled && segment->pooling != EMBQ_POOLING_MAX);
}

EMBQ_SCALAR float embq_combine(embq_pooling pooling, float earlier, float later) {
  return pooling == EMBQ_POOLING_MAX ? embq_ordered_max(earlier, later) : earlier + later;
}

/* With no pooling: the place among the feature's ids of the one at `position`, which lies in the
 * bag `index` or in a later one with no bad bag between. It may be past their capacity. */
EMBQ_SCALAR int32_t embq_place_in_request(const embq_exchange_job *job,
                                          const embq_lookup_job *batch, int32_t feature,
                                          int32_t index, int64_t position) {
  const embq_route *route = &job->routes[job->segments[job->first_segments[feature]].first_route];
  const int64_t place = route->offsets[index - embq_first_bag_of(batch, feature)] + position -
                        embq_bag_at(batch, index).begin;
  return place < route->capacity ? (int32_t)place : route->capacity;
}

EMBQ_SCALAR embq_fault embq_capacity_fault(const embq_route *route, int32_t sample) {
  const embq_fault fault = {EMBQ_FAULT_CAPACITY, route->feature, sample, 0, 0, 0, 0,
                            route->capacity};
  return fault;
}

EMBQ_SCALAR embq_fault embq_wire_fault(const embq_route *route, int32_t sample) {
  const embq_fault fault = {EMBQ_FAULT_WIRE, route->feature, sample, 0, 0, 0, 0, 0};
  return fault;
}

#endif

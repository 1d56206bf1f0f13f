/* The sizes of what ranks send each other, which the planner predicts and a lookup lays out.
 *
 * A *route* is one feature's way to one shard. Its request is the bags' offsets and their ids, as
 * int32, and perhaps their weights. Its result is a portable row for each sample. */
#ifndef EMBQ_PLAN_MESSAGES_H
#define EMBQ_PLAN_MESSAGES_H

#include "embq/plan.h"
#include "host/base/sizes.h"

#include <math.h>

/* Of one lookup. It keeps a GPU's grid, and the count of output columns, within 32 bits. */
enum { EMBQ_MAX_FEATURES = 32767 };

/* At the end of a lookup's every message. */
enum { EMBQ_ECHO_BYTES = 4 };

/* It leaves room to add two in 32 bits. */
#define EMBQ_MAX_ID_CAPACITY (INT64_C(1) << 29)

/* The ids that a batch may have for one feature. A product such as 10 * 1.1 is not rounded up for
 * its last bit. */
static inline int64_t embq_id_capacity(int64_t samples, double ids_per_bag) {
  return (int64_t)fmin(ceil((double)samples * ids_per_bag * (1 - 1e-12)), 0x1p60);
}

/* A pooled row shard's results are `partial`. They are added up, so rounding them would change the
 * bits of an output that is no wider than the wire. */
static inline embq_format embq_result_format(embq_wire wire, bool partial) {
  return partial || wire == EMBQ_WIRE_FP32 ? EMBQ_FORMAT_FP32
         : wire == EMBQ_WIRE_FP16          ? EMBQ_FORMAT_FP16
         : wire == EMBQ_WIRE_BF16          ? EMBQ_FORMAT_BF16
                                           : EMBQ_FORMAT_INT8;
}

/* Rows are padded to four elements, so that a GPU stores the next one as vectors. */
static inline int64_t embq_result_bytes(embq_format format, int64_t columns) {
  return embq_row_bytes(format, embq_round_up(columns, 4));
}

/* Kernels count an inbox's positions and an output's columns in 32 bits. This takes the bytes
 * that an owner gets from, and gives to, each rank of its group, and those for routed replicas. */
static inline bool embq_messages_fit(int32_t ranks, double requests, double local_requests,
                                     double results) {
  return (requests + 16) * ranks + local_requests < 4.0 * INT32_MAX &&
         (results + 256) * ranks < 2.0 * INT32_MAX;
}

static inline bool embq_scratch_fits(double bytes) {
  return bytes <= 4.0 * UINT32_MAX;
}

/* With these the lookup has no kernel to spare for replicated tables, so they take a route too. */
static inline bool embq_routes_replicas(embq_wire wire, bool pooled, bool any_sharded) {
  return any_sharded && (!pooled || wire == EMBQ_WIRE_INT8);
}

#endif

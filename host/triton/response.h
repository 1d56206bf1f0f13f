/* Giving a request its part of a rank's results. */
#ifndef EMBQ_TRITON_RESPONSE_H
#define EMBQ_TRITON_RESPONSE_H

#include "host/triton/rank.h"

/* The buffers of one response at a time. A zeroed one is empty. */
typedef struct triton_outputs {
  embq_view *
      buffers; /* at each output's first feature, and then the version's; zeroed if not asked for */
  int64_t *next_rows; /* at the same features: where the next request's results start */
} triton_outputs;

/* The caller frees them, also after a failure. */
embq_status triton_outputs_create(triton_outputs *outputs, const triton_features *features);
void triton_outputs_free(triton_outputs *outputs);

/* For a prepared rank with one request: has its lookups write straight to Triton's buffers, where
 * those suit. */
void triton_borrow_outputs(triton_outputs *outputs, triton_rank *rank);

/* For a rank that has run with no fault. Call it for each of its requests in turn. */
embq_status triton_fill_response(triton_outputs *outputs, const triton_rank *rank, int64_t member,
                                 int64_t version);

#endif

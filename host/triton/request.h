/* Reading a request, and checking all that could otherwise harm those that it is merged with. */
#ifndef EMBQ_TRITON_REQUEST_H
#define EMBQ_TRITON_REQUEST_H

#include "host/triton/settings.h"
#include "host/triton/tensors.h"

typedef struct triton_request {
  TRITONBACKEND_Request *handle; /* NULL once it is answered */
  TRITONBACKEND_Response *response;
  bool runs_alone;

  /* triton_read_request sets the rest. The arrays are copies, which no client can change. */
  triton_input inputs[TRITON_INPUTS];
  const int64_t *first_bags; /* of each feature, and then the number of bags */
  const int64_t *offsets;
  const int64_t *inverse; /* [pooled features, samples], or NULL */
  int64_t samples;
  int64_t extent; /* the most of its samples and of any feature's bags */
  int64_t words;  /* that the arrays take */
} triton_request;

/* The words that the arrays of this many requests can take, if their extents add up to `extent`. */
int64_t triton_request_words(const triton_features *features, int64_t requests, int64_t extent);

/* `room` has the words for one request at the limit. One past it has the error kind
 * TRITON_OVERSIZED. */
embq_status triton_read_request(triton_request *request, const triton_settings *settings,
                                int64_t *room);

static inline int64_t triton_bags_of(const triton_request *request, int64_t feature) {
  return request->first_bags[feature + 1] - request->first_bags[feature];
}

/* For the feature after the last, it is the number of ids. */
static inline int64_t triton_first_id_of(const triton_request *request, int64_t feature) {
  return request->offsets[request->first_bags[feature]];
}

static inline int64_t triton_ids_of(const triton_request *request, int64_t feature) {
  return triton_first_id_of(request, feature + 1) - triton_first_id_of(request, feature);
}

#endif

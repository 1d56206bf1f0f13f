/* The requests that one rank serves in one lookup, merged feature by feature. */
#ifndef EMBQ_TRITON_MERGED_H
#define EMBQ_TRITON_MERGED_H

#include "host/triton/request.h"

/* A zeroed one is empty. It holds as much as one request at the limits. */
typedef struct triton_merged {
  const triton_settings *settings;
  triton_request **members;
  int64_t count;
  int64_t samples;
  int64_t extent;
  int64_t ids;
  bool is_uneven;
  int64_t *bag_counts; /* these three for each feature */
  int64_t *id_counts;
  int64_t *next_ids;
  uint8_t *host; /* all the inputs, so that one copy takes them to a GPU */
  int64_t host_bytes;
  int64_t used_bytes;
  void *scratch; /* for one request's ids or weights, if those are not in one piece on the CPU */
} triton_merged;

/* The caller frees it, also after a failure. */
embq_status triton_merged_create(triton_merged *merged, const triton_settings *settings);
void triton_merged_free(triton_merged *merged);

void triton_merged_clear(triton_merged *merged);

/* An empty one has room for any request that was read. */
bool triton_merged_has_room(const triton_merged *merged, const triton_request *request);
void triton_merged_add(triton_merged *merged, triton_request *request);

/* Writes the inputs to `host`, and describes them in a batch for each group of features, as they
 * will lie once `used_bytes` are copied to `memory`. With `borrows`, a single request's ids and
 * weights stay in Triton's buffers if those are on `device`. */
embq_status triton_merge(triton_merged *merged, embq_device device, const uint8_t *memory,
                         bool borrows, embq_batch *batches);

#endif

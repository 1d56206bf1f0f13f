/* An operator's tensors as an embq_batch, and running it. */
#ifndef EMBQ_TORCH_BATCH_H
#define EMBQ_TORCH_BATCH_H

#include "host/torch/call.h"

/* The caller sets the first four. */
typedef struct torch_batch {
  int64_t features;
  int64_t columns;
  bool is_pooled;
  int32_t dtype; /* the result's */
  embq_batch batch;
  tensor_info indices;
  tensor_info output;
  int64_t samples;
} torch_batch;

/* The ids may have any shape. `offsets` and `weights` may be NULL. */
embq_status torch_read_bags(operator_call *call, torch_batch *batch, torch_tensor *indices,
                            torch_tensor *offsets, torch_tensor *weights);

/* Reads four arguments from `keys` on: keys, key_count, batch_sizes and inverse_indices. It sets
 * the number of samples. */
embq_status torch_read_keys(operator_call *call, torch_batch *batch, const argument *keys);

/* Makes the workspace, and the output: `sizes`, and then an axis for the columns. */
embq_status torch_make_buffers(operator_call *call, torch_batch *batch, const int64_t *sizes,
                               int64_t axes);

/* Runs call->prepared on the current stream, and sets call->result. */
embq_status torch_run_batch(operator_call *call, torch_batch *batch);

#endif

/* DLRM's dot interaction. For each sample, the dense vector and the pooled ones are the rows of
 * a matrix T. The output is the dense vector, and then the elements of T * T' below the
 * diagonal, row by row. Products are summed in fp32, in an order that depends on the device. */
#ifndef EMBQ_INTERACTION_H
#define EMBQ_INTERACTION_H

#include "embq/view.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_interaction embq_interaction;

typedef struct embq_interaction_options {
  size_t struct_size;
  embq_device device;
  embq_dtype dtype; /* of the inputs and the output: F32, which is the default, F16 or BF16 */
} embq_interaction_options;

/* Where each dense row lies just before its pooled one, as when a lookup writes into the columns
 * after the dense features, a GPU need not copy them together. */
typedef struct embq_interaction_batch {
  size_t struct_size;
  embq_view dense;  /* [samples, dim] */
  embq_view pooled; /* [samples, features * dim] */
  embq_view output; /* [samples, dim + features * (features + 1) / 2] */
  void *workspace;  /* aligned to 256 bytes; its contents need not be set or kept */
  size_t workspace_bytes;
} embq_interaction_batch;

/* On a GPU it loads cuBLAS: the copy that the process already has, or else the one that the system
 * finds. EMBQ_CUBLAS names another file.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_interaction_create(embq_interaction **interaction, int64_t features,
                                             int64_t dim, const embq_interaction_options *options);

/* Frees; blocks; thread-safe. */
EMBQ_API void embq_interaction_free(embq_interaction *interaction);

/* The workspace that a batch of up to `samples` needs. It may be 0.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_interaction_workspace_size(const embq_interaction *interaction,
                                                     int64_t samples, size_t *bytes);

/* Each of the runs that overlap needs a workspace of its own. cuBLAS loads a kernel at its first
 * use, which may wait for the GPU. So run each batch size once before capturing it, or queueing it
 * behind a sharded lookup.
 * Borrows; queues; thread-safe. */
EMBQ_API embq_status embq_interaction_run(embq_interaction *interaction,
                                          const embq_interaction_batch *batch, void *stream);

#ifdef __cplusplus
}
#endif
#endif

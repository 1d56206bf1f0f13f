/* Serving a dynamic batch. Its requests are dealt to the ranks, and looked up in one *round* if the
 * buffers hold them all. If a rank's merged batch has a fault, each of its requests runs again
 * alone. */
#ifndef EMBQ_TRITON_ROUNDS_H
#define EMBQ_TRITON_ROUNDS_H

#include "host/triton/instance.h"

/* Answers and releases every request. There are at most max_requests. */
void triton_serve_batch(triton_instance *instance, TRITONBACKEND_Request **requests, int64_t count);

#endif

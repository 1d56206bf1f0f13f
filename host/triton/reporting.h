/* Between Triton's errors and ours, and Triton's log. */
#ifndef EMBQ_TRITON_REPORTING_H
#define EMBQ_TRITON_REPORTING_H

#include "host/plugin/failure.h"
#include "host/triton/triton_api.h"

/* Takes over the result of a call to Triton. */
embq_status triton_adopt_error(TRITONSERVER_Error *error);

#define TRY_TRITON(call) TRY(triton_adopt_error(call))

/* The same for a call whose failure can only be logged. */
void triton_log_if_failed(TRITONSERVER_Error *error);

/* The thread's message for Triton, or NULL for EMBQ_OK. */
TRITONSERVER_Error *triton_error_of(embq_status status);

void triton_log(triton_log_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The rank or the device has failed, rather than a request. */
static inline bool triton_is_fatal(embq_status status) {
  return status == EMBQ_ERROR_PEER || status == EMBQ_ERROR_DEVICE;
}

#endif

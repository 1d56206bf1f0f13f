#include "host/triton/reporting.h"

#include <stdarg.h>
#include <stdio.h>

embq_status triton_adopt_error(TRITONSERVER_Error *error) {
  if (!error)
    return EMBQ_OK;
  plugin_set_error("%s", TRITONSERVER_ErrorMessage(error));
  TRITONSERVER_ErrorDelete(error);
  return EMBQ_ERROR_IO;
}

void triton_log_if_failed(TRITONSERVER_Error *error) {
  if (!error)
    return;
  triton_log(TRITON_ERROR, "%s", TRITONSERVER_ErrorMessage(error));
  TRITONSERVER_ErrorDelete(error);
}

TRITONSERVER_Error *triton_error_of(embq_status status) {
  if (status == EMBQ_OK)
    return NULL;
  const bool is_callers =
      status == EMBQ_ERROR_ARGUMENT || status == EMBQ_ERROR_INDEX || status == EMBQ_ERROR_VALUE;
  return TRITONSERVER_ErrorNew(is_callers                ? TRITON_INVALID_ARG
                               : triton_is_fatal(status) ? TRITON_UNAVAILABLE
                                                         : TRITON_INTERNAL,
                               plugin_last_error()->text);
}

void triton_log(triton_log_level level, const char *format, ...) {
  char line[2 * sizeof(plugin_error)];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  TRITONSERVER_Error *error = TRITONSERVER_LogMessage(level, "embq", 0, line);
  if (error)
    TRITONSERVER_ErrorDelete(error);
}

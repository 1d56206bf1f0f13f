/* Watching a long call, and cancelling it. */
#ifndef EMBQ_PROGRESS_H
#define EMBQ_PROGRESS_H

#include "embq/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Both functions are optional. They are called on the thread that does the call's work, and their
 * texts live only until they return. */
typedef struct embq_progress {
  size_t struct_size;
  void *context;
  /* Is called after each piece of work. `activity` is a word such as "quantizing", and the count
   * starts again when it changes. Return false to cancel: the call then gives EMBQ_ERROR_CANCELLED,
   * and leaves its output as it was. */
  bool (*advance)(void *context, const char *activity, int64_t done_bytes, int64_t total_bytes);
  /* Gets a line for the user, such as which tensors were left out. One that the user should act on
   * begins with "warning: ". */
  void (*note)(void *context, const char *text);
} embq_progress;

#ifdef __cplusplus
}
#endif
#endif

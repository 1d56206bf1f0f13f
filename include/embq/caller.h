/* What a program tells embq once, for all its calls: when to stop, and how to word advice. */
#ifndef EMBQ_CALLER_H
#define EMBQ_CALLER_H

#include "embq/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Both functions are optional. They are called on the thread that made the call, or on that of a
 * background save, and several threads may call them at once. They should not call embq. */
typedef struct embq_watcher {
  size_t struct_size;
  void *context;
  /* Is asked between pieces of long work, during waits, and just before a file is replaced. Return
   * true to stop this thread's call, and go on doing so until it has returned. The call then gives
   * EMBQ_ERROR_CANCELLED. It frees what it made, and leaves its tables and files as they were, but
   * an output buffer may be partly written. */
  bool (*should_stop)(void *context);
  /* Gets a line, once, when a wait for a lock or a rank has lasted a second. */
  void (*note_wait)(void *context, const char *text);
  int64_t interval_ms; /* the least time between a thread's questions, if they are costly */
} embq_watcher;

/* Sets the process's watcher, or with NULL removes it. The struct is kept, not copied: it must stay
 * valid and unchanged until it is replaced and the calls that were running then have returned.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_set_watcher(const embq_watcher *watcher);

typedef enum embq_wording {
  EMBQ_WORDING_C = 0,       /* advice names constants, fields and functions */
  EMBQ_WORDING_COMMAND = 1, /* it names the flags of the embq command */
  EMBQ_WORDING_PYTHON = 2   /* it names Python's keywords */
} embq_wording;

/* Chooses the interface whose names the process's messages use. The command and the Python package
 * set their own.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_set_wording(embq_wording wording);

#ifdef __cplusplus
}
#endif
#endif

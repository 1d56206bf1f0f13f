#include "host/base/progress.h"

#include "host/base/escape.h"
#include "host/base/interrupt.h"
#include "host/base/sized_struct.h"

#include <stdarg.h>

embq_status embq_tracker_open(embq_tracker *tracker, const embq_progress *theirs) {
  *tracker = (embq_tracker){0};
  return embq_struct_read(&tracker->watcher, sizeof tracker->watcher, theirs, "progress");
}

void embq_tracker_begin(embq_tracker *tracker, const char *activity, int64_t total) {
  *tracker = (embq_tracker){tracker->watcher, activity, 0, total};
}

embq_status embq_tracker_advance(embq_tracker *tracker, int64_t bytes) {
  const embq_progress *watcher = &tracker->watcher;
  tracker->done += bytes;
  if (watcher->advance &&
      !watcher->advance(watcher->context, tracker->activity, tracker->done, tracker->total))
    return EMBQ_FAIL(EMBQ_ERROR_CANCELLED, "interrupted");
  return embq_check_interrupt();
}

void embq_tracker_note(const embq_tracker *tracker, const char *format, ...) {
  if (!tracker->watcher.note)
    return;
  va_list arguments;
  va_start(arguments, format);
  const embq_escaped_line line = embq_escape_line(format, arguments);
  va_end(arguments);
  tracker->watcher.note(tracker->watcher.context, line.text);
}

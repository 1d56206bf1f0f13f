#include "perf/results/notes.h"

#include "host/base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

embq_status perf_note(perf_notes *notes, const char *format, ...) {
  char line[EMBQ_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  EMBQ_TRY_ALLOC_MORE(notes->lines, notes->count + 1, &notes->capacity);
  EMBQ_TRY_ALLOC(notes->lines[notes->count], embq_copy_text(line));
  notes->count++;
  return EMBQ_OK;
}

void perf_notes_free(perf_notes *notes) {
  while (notes->count > 0)
    free(notes->lines[--notes->count]);
  free(notes->lines);
  *notes = (perf_notes){0};
}

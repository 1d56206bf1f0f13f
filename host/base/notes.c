#include "host/base/notes.h"

#include "host/base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

embq_status embq_notes_add(embq_notes *notes, const char *format, ...) {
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

void embq_notes_free(embq_notes *notes) {
  while (notes->count > 0)
    free(notes->lines[--notes->count]);
  free(notes->lines);
  *notes = (embq_notes){0};
}

/* Sentences that are gathered for the user, such as warnings. */
#ifndef EMBQ_BASE_NOTES_H
#define EMBQ_BASE_NOTES_H

#include "host/base/error.h"

#include <stdint.h>

/* A zeroed one is empty. */
typedef struct embq_notes {
  char **lines; /* not yet escaped */
  int64_t count;
  int64_t capacity;
} embq_notes;

embq_status embq_notes_add(embq_notes *notes, const char *format, ...) EMBQ_PRINTF(2);
void embq_notes_free(embq_notes *notes);

#endif

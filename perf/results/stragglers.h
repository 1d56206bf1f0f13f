/* Ranks that are slower than the others at the same work. */
#ifndef EMBQ_PERF_STRAGGLERS_H
#define EMBQ_PERF_STRAGGLERS_H

#include "host/base/notes.h"
#include "perf/results/results.h"

/* Adds a note for each, with its host and its worst case. `title` says which run it is. */
embq_status perf_note_stragglers(embq_notes *notes, const perf_results *results, const char *title);

#endif

/* What the user is told of a source. */
#ifndef EMBQ_SOURCE_SOURCE_NOTES_H
#define EMBQ_SOURCE_SOURCE_NOTES_H

#include "host/base/progress.h"
#include "host/source/source.h"

void embq_note_warnings(const embq_tracker *tracker, const embq_source *source);

/* The user is the only one who can tell that a last shard is missing. */
void embq_note_if_assembled(const embq_tracker *tracker, const embq_source *source,
                            const embq_tensor *tensor);

/* Fails, since it has nothing that is `wanted`, such as "2-D float tensor". */
embq_status embq_refuse_source(const embq_source *source, const char *wanted);

#endif

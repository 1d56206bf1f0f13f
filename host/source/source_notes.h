/* What the user is told of a source. */
#ifndef EMBQ_SOURCE_SOURCE_NOTES_H
#define EMBQ_SOURCE_SOURCE_NOTES_H

#include "host/base/progress.h"
#include "host/source/source.h"

void embq_note_warnings(const embq_tracker *tracker, const embq_source *source);

void embq_note_if_assembled(const embq_tracker *tracker, const embq_source *source,
                            const embq_tensor *tensor);

/* Only the user can tell that a last shard is missing. `used` says which tensors matter; with NULL
 * they all do. */
void embq_warn_if_unconfirmed(const embq_tracker *tracker, const embq_source *source,
                              const bool *used);

/* Why a tensor that looks like a table cannot be one, or NULL if it does not look like one. */
const char *embq_why_no_table(const embq_tensor *tensor);

/* Fails if it is a checkpoint that shares its folder with a model, which may be the newer one. */
embq_status embq_check_one_meaning(const embq_source *source);

/* Fails, since it has nothing that is `wanted`, such as "2-D float tensor". */
embq_status embq_refuse_source(const embq_source *source, const char *wanted);

#endif

/* Tied tensors. safetensors stores one once, and records each other name in the metadata as
 * "other": "stored". */
#ifndef EMBQ_SOURCE_ALIASES_H
#define EMBQ_SOURCE_ALIASES_H

#include "host/source/source.h"

embq_status embq_source_read_aliases(embq_source *source);

/* Fails if a tensor that is stored under `alias` is not a copy of that under `name`, with the
 * scales and zero points that they may have. Without `reads_values` it compares their headers
 * alone. */
embq_status embq_check_alias(const embq_source *source, const char *name, const char *alias,
                             bool reads_values);

#endif

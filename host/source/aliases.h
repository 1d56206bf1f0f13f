/* Tied tensors. safetensors stores one once, and records each other name in the metadata as
 * "other": "stored". */
#ifndef EMBQ_SOURCE_ALIASES_H
#define EMBQ_SOURCE_ALIASES_H

#include "host/source/source.h"

typedef struct cli_tensor_aliases {
  const char **aliases;
  int64_t alias_count;
  bool is_alias; /* the metadata ties it to another tensor, though it is stored too */
} cli_tensor_aliases;

/* A zeroed one is empty. Its names live as long as the source is open. */
typedef struct cli_aliases {
  cli_tensor_aliases *of_tensor;
  const char **names;
} cli_aliases;

embq_status cli_aliases_read(cli_aliases *aliases, const embq_source *source);
void cli_aliases_free(cli_aliases *aliases);

/* Fails if a tensor that is stored under `alias` is not a copy of that under `name`, with the
 * scales and zero points that they may have. Without `reads_values` it compares their headers
 * alone. */
embq_status cli_check_alias(const embq_source *source, const char *name, const char *alias,
                            bool reads_values);

#endif

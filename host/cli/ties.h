/* Tied tensors. safetensors stores one once, and records each other name in the metadata as
 * "other": "stored". */
#ifndef EMBQ_CLI_TIES_H
#define EMBQ_CLI_TIES_H

#include "host/io/safetensors.h"

typedef struct cli_aliases {
  const char **names;
  int64_t count;
} cli_aliases;

/* A zeroed one is empty. Its names live as long as the source is open. */
typedef struct cli_ties {
  cli_aliases *of_tensor;
  const char **names;
} cli_ties;

embq_status cli_ties_read(cli_ties *ties, const embq_safetensors *source);
void cli_ties_free(cli_ties *ties);

#endif

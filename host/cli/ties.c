#include "host/cli/ties.h"

#include "host/base/memory.h"

#include <stdlib.h>

/* Counts each tensor's aliases, and also lists them once there is room. */
static void gather(const cli_ties *ties, const embq_safetensors *source, json_t *metadata) {
  const char *name;
  json_t *value;
  json_object_foreach(metadata, name, value) {
    /* PyTorch's files all say "format": "pt", which ties nothing to a tensor called pt. */
    if (!json_is_string(value) || strcmp(name, "format") == 0 ||
        embq_name_index_find(&source->names, name) >= 0)
      continue;
    const int64_t stored = embq_name_index_find(&source->names, json_string_value(value));
    if (stored < 0)
      continue;
    cli_aliases *aliases = &ties->of_tensor[stored];
    if (aliases->names)
      aliases->names[aliases->count] = name;
    aliases->count++;
  }
}

embq_status cli_ties_read(cli_ties *ties, const embq_safetensors *source) {
  json_t *metadata = json_object_get(source->header, EMBQ_METADATA_KEY);
  EMBQ_TRY_ALLOC(ties->of_tensor, embq_alloc_array(source->count, sizeof *ties->of_tensor));
  EMBQ_TRY_ALLOC(ties->names,
                 embq_alloc_array((int64_t)json_object_size(metadata), sizeof(const char *)));
  gather(ties, source, metadata);
  for (int64_t index = 0, used = 0; index < source->count; index++) {
    const int64_t count = ties->of_tensor[index].count;
    ties->of_tensor[index] = (cli_aliases){ties->names + used, 0};
    used += count;
  }
  gather(ties, source, metadata);
  return EMBQ_OK;
}

void cli_ties_free(cli_ties *ties) {
  free(ties->of_tensor);
  free(ties->names);
  *ties = (cli_ties){0};
}

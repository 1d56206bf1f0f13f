#include "host/source/source.h"

#include "host/base/error.h"

#include <stdlib.h>

void embq_source_close(embq_source *source) {
  for (int64_t index = 0; index < source->file_count; index++)
    embq_file_close(&source->files[index].file);
  embq_name_index_free(&source->names);
  json_decref(source->metadata);
  embq_notes_free(&source->warnings);
  json_decref(source->kept);
  free(source->files);
  free(source->shards);
  free(source->tensors);
  free(source->assemblies);
  *source = (embq_source){0};
}

embq_status embq_source_find(const embq_source *source, const char *name, const char *suffix,
                             const embq_tensor **tensor) {
  int64_t index;
  EMBQ_TRY(embq_name_index_find_joined(&source->names, name, suffix, &index));
  *tensor = index < 0 ? NULL : &source->tensors[index];
  return EMBQ_OK;
}

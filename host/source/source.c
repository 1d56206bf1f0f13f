#include "host/source/source.h"

#include "host/base/memory.h"

#include <stdlib.h>

embq_status embq_new_source(embq_source **source, const char *path) {
  EMBQ_TRY_ALLOC(*source, embq_alloc_array(1, sizeof **source));
  **source = (embq_source){embq_copy_text(path), .metadata = json_object(), .kept = json_array()};
  if (!(*source)->path || !(*source)->metadata || !(*source)->kept)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while opening '%s'", path);
  return EMBQ_OK;
}

embq_status embq_source_keep_if_ok(embq_source **source, embq_status status) {
  if (status != EMBQ_OK) {
    embq_source_free(*source);
    *source = NULL;
  }
  return status;
}

void embq_source_free(embq_source *source) {
  if (!source)
    return;
  embq_checkpoint_free(source->checkpoint);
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
  free(source->aliases);
  free(source->alias_names);
  free(source->given);
  free(source->rival);
  free(source->path);
  free(source);
}

embq_status embq_source_find(const embq_source *source, const char *name, const char *suffix,
                             const embq_tensor **tensor) {
  int64_t index;
  EMBQ_TRY(embq_name_index_find_joined(&source->names, name, suffix, &index));
  *tensor = index < 0 ? NULL : &source->tensors[index];
  return EMBQ_OK;
}

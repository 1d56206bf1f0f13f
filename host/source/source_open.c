/* Opening a file or a folder as a source. */
#include "host/source/source_builder.h"

static embq_status add_lone_file(embq_source_builder *builder, const char *path) {
  bool is_distributed;
  EMBQ_TRY(embq_source_add_file(builder, path, NULL, &is_distributed));
  return is_distributed ? embq_notes_add(&builder->source->warnings,
                                         "'%s' is from a distributed checkpoint, so it may hold "
                                         "only part of each table; give its folder",
                                         path)
                        : EMBQ_OK;
}

static embq_status build(embq_source *source, const char *path) {
  *source = (embq_source){.path = path, .metadata = json_object(), .kept = json_array()};
  if (!source->metadata || !source->kept)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while opening '%s'", path);
  embq_source_builder builder = {.source = source};
  EMBQ_TRY(embq_path_is_folder(path) ? embq_source_add_folder(&builder, path)
                                     : add_lone_file(&builder, path));
  if (source->count == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' holds no tensors", path);
  EMBQ_TRY_AS(embq_source_assemble(source), "'%s'", path);
  return EMBQ_OK;
}

embq_status embq_source_open(embq_source *source, const char *path) {
  const embq_status status = build(source, path);
  if (status != EMBQ_OK)
    embq_source_close(source);
  return status;
}

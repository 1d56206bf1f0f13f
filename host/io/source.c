#include "host/io/source_builder.h"

#include "host/base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

embq_status embq_source_warn(embq_source *source, const char *format, ...) {
  char text[EMBQ_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  /* A path need not be UTF-8. */
  return json_array_append_new(source->warnings, json_string_nocheck(text)) == 0
             ? EMBQ_OK
             : EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu for a warning");
}

static embq_status add_lone_file(embq_source_builder *builder, const char *path) {
  bool is_distributed;
  EMBQ_TRY(embq_source_add_file(builder, path, NULL, &is_distributed));
  return is_distributed ? embq_source_warn(builder->source,
                                           "'%s' is from a distributed checkpoint, so it may hold "
                                           "only part of each table; give its folder",
                                           path)
                        : EMBQ_OK;
}

static embq_status build(embq_source *source, const char *path) {
  *source = (embq_source){
      .path = path, .metadata = json_object(), .warnings = json_array(), .kept = json_array()};
  if (!source->metadata || !source->warnings || !source->kept)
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

void embq_source_close(embq_source *source) {
  for (int64_t index = 0; index < source->file_count; index++)
    embq_file_close(&source->files[index].file);
  embq_name_index_free(&source->names);
  json_decref(source->metadata);
  json_decref(source->warnings);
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

/* Opening a file or a folder as a source. */
#include "host/source/aliases.h"
#include "host/source/module_state.h"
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

static embq_status build(embq_source **made, const char *path) {
  EMBQ_TRY(embq_new_source(made, path));
  embq_source *source = *made;
  bool is_checkpoint;
  EMBQ_TRY(embq_path_is_checkpoint(path, &is_checkpoint));
  if (is_checkpoint)
    return embq_checkpoint_open(&source->checkpoint, path);
  embq_source_builder builder = {.source = source};
  EMBQ_TRY(embq_path_is_folder(path) ? embq_source_add_folder(&builder, path)
                                     : add_lone_file(&builder, path));
  if (source->count == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' holds no tensors", path);
  EMBQ_TRY_AS(embq_source_assemble(source), "'%s'", path);
  EMBQ_TRY_AS(embq_source_find_module_tables(source), "'%s'", path);
  return embq_source_read_aliases(source);
}

embq_status embq_source_open(embq_source **source, const char *path) {
  EMBQ_REQUIRE(source);
  *source = NULL;
  EMBQ_REQUIRE(path);
  return embq_source_keep_if_ok(source, build(source, path));
}

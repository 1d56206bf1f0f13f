/* Opening a file or a folder as a source. */
#include "host/base/memory.h"
#include "host/checkpoint/manifest/manifest.h"
#include "host/file/output.h"
#include "host/source/aliases.h"
#include "host/source/module_state.h"
#include "host/source/scales.h"
#include "host/source/source_builder.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>

static embq_status add_lone_file(embq_source_builder *builder, const char *path) {
  embq_file_kind kind;
  EMBQ_TRY(embq_identify_path(path, true, &kind));
  if (kind == EMBQ_FILE_DISTRIBUTED)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "'%s' is part of a native distributed checkpoint; give its folder", path);
  if (embq_python_kind_of(kind)) {
    builder->for_python = kind;
    return EMBQ_OK;
  }
  bool is_distributed;
  EMBQ_TRY(embq_source_add_file(builder, path, NULL, &is_distributed));
  return is_distributed ? embq_notes_add(&builder->source->warnings,
                                         "'%s' is from a distributed checkpoint, so it may hold "
                                         "only part of each table; give its folder",
                                         path)
                        : EMBQ_OK;
}

/* A batch or a broken file in a checkpoint's folder is no model. */
static embq_status holds_tables(const char *path, bool *result) {
  embq_file_kind kind;
  EMBQ_TRY(embq_identify_path(path, false, &kind));
  *result = embq_python_kind_of(kind);
  if (kind != EMBQ_FILE_SAFETENSORS && kind != EMBQ_FILE_NPY)
    return EMBQ_OK;
  embq_source_builder trial = {0};
  embq_status status = embq_new_source(&trial.source, path);
  if (status == EMBQ_OK)
    status = embq_source_add_file(&trial, path, NULL, &(bool){false});
  for (int64_t index = 0; status == EMBQ_OK && index < trial.source->count; index++)
    *result |= embq_tensor_is_float_matrix(&trial.source->tensors[index]);
  embq_source_free(trial.source);
  return status == EMBQ_ERROR_FILE ? EMBQ_OK : status;
}

/* It takes the largest, which is the likeliest to be the model and not its settings. */
static embq_status find_rival(embq_source *source, DIR *listing) {
  off_t most_bytes = 0;
  for (const struct dirent *entry; (entry = readdir(listing));) {
    struct stat facts;
    if (embq_after_fresh_name(entry->d_name) ||
        fstatat(dirfd(listing), entry->d_name, &facts, 0) != 0 || facts.st_size <= most_bytes)
      continue;
    char *path;
    bool is_model = false;
    EMBQ_TRY_ALLOC(path, embq_path_join(source->path, entry->d_name));
    const embq_status status = holds_tables(path, &is_model);
    free(is_model ? source->rival : path);
    if (is_model) {
      source->rival = path;
      most_bytes = facts.st_size;
    }
    EMBQ_TRY(status);
  }
  return EMBQ_OK;
}

static embq_status open_checkpoint_folder(embq_source *source) {
  EMBQ_TRY(embq_checkpoint_open(&source->checkpoint, source->path));
  DIR *listing = opendir(source->path);
  if (!listing)
    return EMBQ_FAIL_ERRNO("cannot list '%s'", source->path);
  const embq_status status = find_rival(source, listing);
  (void)closedir(listing);
  return status;
}

static embq_status open_by_manifest(embq_source *source) {
  char *folder;
  EMBQ_TRY_ALLOC(folder, embq_path_folder(source->path));
  const embq_status status = embq_checkpoint_open(&source->checkpoint, folder);
  free(folder);
  return status;
}

static embq_status build(embq_source_builder *builder, const char *path) {
  EMBQ_TRY(embq_new_source(&builder->source, path));
  embq_source *source = builder->source;
  if (strcmp(embq_path_name(path), EMBQ_MANIFEST_NAME) == 0 && !embq_path_is_folder(path))
    return open_by_manifest(source);
  bool is_checkpoint;
  EMBQ_TRY(embq_path_is_checkpoint(path, &is_checkpoint));
  if (is_checkpoint)
    return open_checkpoint_folder(source);
  EMBQ_TRY(embq_path_is_folder(path) ? embq_source_add_folder(builder, path)
                                     : add_lone_file(builder, path));
  if (builder->for_python)
    return EMBQ_OK;
  if (source->count == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' holds no tensors", path);
  EMBQ_TRY_AS(embq_source_assemble(source), "'%s'", path);
  EMBQ_TRY_AS(embq_source_find_module_tables(source), "'%s'", path);
  EMBQ_TRY_AS(embq_source_find_scales(source), "'%s'", path);
  return embq_source_read_aliases(source);
}

static embq_status open_or_identify(embq_source **source, const char *path,
                                    const embq_python_kind **kind) {
  EMBQ_REQUIRE(source);
  *source = NULL;
  EMBQ_REQUIRE(path);
  embq_source_builder builder = {0};
  const embq_status status = build(&builder, path);
  *kind = embq_python_kind_of(builder.for_python);
  if (status == EMBQ_OK && !*kind)
    *source = builder.source;
  else
    embq_source_free(builder.source);
  return status;
}

embq_status embq_source_open_or_identify(embq_source **source, const char *path,
                                         const char **kind) {
  EMBQ_REQUIRE(kind);
  *kind = NULL;
  const embq_python_kind *found;
  EMBQ_TRY(open_or_identify(source, path, &found));
  *kind = found ? found->name : NULL;
  return EMBQ_OK;
}

embq_status embq_source_open(embq_source **source, const char *path) {
  const embq_python_kind *kind;
  EMBQ_TRY(open_or_identify(source, path, &kind));
  if (!kind)
    return EMBQ_OK;
  const char *package = kind->package;
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "'%s' %s %s, which only the embq that pip installs can read; run "
                   "`pip install .` in embq's source folder%s%s%s",
                   path, embq_path_is_folder(path) ? "holds" : "is", kind->description,
                   package ? ", and `pip install " : "", package ? package : "",
                   package ? "`" : "");
}

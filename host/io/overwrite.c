#include "host/io/overwrite.h"

#include "host/base/error.h"

static bool becomes_meta(const embq_manifest *draft, const json_t *name) {
  const int64_t index =
      json_is_string(name) ? embq_name_index_find(&draft->names, json_string_value(name)) : -1;
  return index >= 0 && draft->tables[index].is_meta;
}

static bool is_all_meta(const embq_manifest *draft) {
  for (int64_t index = 0; index < draft->count; index++)
    if (!draft->tables[index].is_meta)
      return false;
  return draft->count > 0;
}

static embq_status check_meta(const embq_write_job *job, const json_t *old_tables) {
  const bool all_meta = is_all_meta(job->draft);
  for (int64_t index = 0; index < embq_json_length(old_tables); index++) {
    const json_t *old = embq_json_at(old_tables, index);
    const json_t *name = json_object_get(old, "name");
    const json_t *aliases = json_object_get(old, "aliases");
    bool is_lost = all_meta || becomes_meta(job->draft, name);
    for (int64_t alias = 0; alias < embq_json_length(aliases); alias++)
      is_lost |= becomes_meta(job->draft, embq_json_at(aliases, alias));
    if (is_lost && !json_is_true(json_object_get(old, "meta")))
      return EMBQ_FAIL_ARGUMENT(
          "'%s' holds the rows of table '%s', and a meta table would replace "
          "them; save elsewhere, or ask for that with --discard-stored-rows or "
          "EMBQ_SAVE_DISCARD_STORED_ROWS",
          job->path, json_is_string(name) ? json_string_value(name) : "");
  }
  return EMBQ_OK;
}

embq_status embq_check_overwrite(const embq_write_job *job, const json_t *old_manifest) {
  if (!old_manifest)
    return EMBQ_OK;
  if (job->source && embq_paths_are_one_file(job->source->path, job->path) &&
      !json_equal(job->source->manifest.document, old_manifest))
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "'%s' has been saved over since it was opened, and rewriting it would undo "
                     "that save; try again",
                     job->path);
  return job->discard_stored_rows ? EMBQ_OK
                                  : check_meta(job, json_object_get(old_manifest, "tables"));
}

#include "host/checkpoint/write/overwrite.h"

#include "host/base/error.h"
#include "host/base/wording.h"
#include "host/checkpoint/manifest/stored_optimizer.h"

#include <string.h>

static const embq_stored_table *find(const embq_manifest *pending, const json_t *name) {
  const int64_t index =
      json_is_string(name) ? embq_name_index_find(&pending->names, json_string_value(name)) : -1;
  return index >= 0 ? &pending->tables[index] : NULL;
}

bool embq_is_all_meta(const embq_manifest *pending) {
  for (int64_t index = 0; index < pending->count; index++)
    if (!pending->tables[index].is_meta)
      return false;
  return true;
}

/* What of an old entry `successor` leaves no place for, or NULL. */
static const char *loss(const json_t *old, const embq_stored_table *successor) {
  const bool has_rows = !json_is_true(json_object_get(old, "meta"));
  if (!successor)
    return NULL;
  if (has_rows && successor->is_meta)
    return "rows";
  if (has_rows && embq_json_length(json_object_get(old, "row_tensors")) > 0 &&
      successor->row_tensor_count == 0)
    return embq_names_optimizer(json_object_get(old, "attributes")) ? "the optimizer's state"
                                                                    : "row tensors";
  if (has_rows && json_object_get(old, "mapping") && !successor->mapping.map)
    return "the mapping's entries";
  return json_object_size(json_object_get(old, "attributes")) > 0 && !successor->attributes
             ? "attributes"
             : NULL;
}

static embq_status check_losses(const embq_write_job *job, const json_t *old_tables) {
  static const embq_stored_table nothing = {.is_meta = true};
  const bool all_meta = embq_is_all_meta(job->pending);
  for (int64_t index = 0; index < embq_json_length(old_tables); index++) {
    const json_t *old = embq_json_at(old_tables, index);
    const json_t *name = json_object_get(old, "name");
    const json_t *aliases = json_object_get(old, "aliases");
    const embq_stored_table *successor = find(job->pending, name);
    const char *lost = loss(old, !successor && all_meta ? &nothing : successor);
    for (int64_t alias = 0; alias < embq_json_length(aliases) && !lost; alias++)
      lost = loss(old, find(job->pending, embq_json_at(aliases, alias)));
    if (lost)
      return EMBQ_FAIL_ARGUMENT(
          "'%s' holds %s of table '%s', and this save has none to put in their place%s; save "
          "elsewhere, or discard them with %s",
          job->path, lost, json_is_string(name) ? json_string_value(name) : "",
          strcmp(lost, "rows") == 0 ? ", only a meta table or nothing" : "",
          embq_worded("EMBQ_SAVE_DISCARD_STORED_ROWS", "--discard-stored-rows",
                      "discard_stored_rows=True"));
  }
  return EMBQ_OK;
}

embq_status embq_check_overwrite(const embq_write_job *job, const json_t *old_manifest) {
  if (!old_manifest)
    return EMBQ_OK;
  const json_int_t version = json_integer_value(json_object_get(old_manifest, "version"));
  if (version > EMBQ_MANIFEST_VERSION)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "'%s' holds a checkpoint of version %lld, which is newer than this embq, and "
                     "will not be replaced; remove it or choose another folder",
                     job->path, version);
  if (job->source && embq_paths_are_one_file(job->source->path, job->path) &&
      !json_equal(job->source->manifest.document, old_manifest))
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "'%s' has been saved over since it was opened, and rewriting it would undo "
                     "that save; try again",
                     job->path);
  return job->discard_stored_rows || job->adds_delta
             ? EMBQ_OK
             : check_losses(job, json_object_get(old_manifest, "tables"));
}

/* Opening a checkpoint: its manifest, and the headers of the files that it names. */
#include "host/checkpoint/read/checkpoint.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/checkpoint/manifest/manifest_v2.h"
#include "host/checkpoint/manifest/stored_optimizer.h"
#include "host/comm/communicator.h"
#include "host/quantize/observer_settings.h"

#include <inttypes.h>
#include <stdlib.h>

static embq_status open_file(embq_checkpoint *checkpoint, const char *name) {
  char *path;
  EMBQ_TRY_ALLOC(path, embq_path_join(checkpoint->path, name));
  const embq_status status =
      embq_safetensors_open(&checkpoint->files[checkpoint->file_count], path);
  free(path);
  EMBQ_TRY(status);
  const embq_safetensors *file = &checkpoint->files[checkpoint->file_count++];
  const embq_tensor *last = &file->tensors[embq_max(file->count - 1, 0)];
  if (file->count > 0 && last->offset + last->bytes != file->file.bytes)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is damaged: %" PRId64 " bytes follow its last tensor",
                     file->file.path, file->file.bytes - last->offset - last->bytes);
  return embq_name_index_add(&checkpoint->file_names, name, checkpoint->file_count - 1,
                             EMBQ_ERROR_FILE);
}

static embq_status find_file(embq_checkpoint *checkpoint, const char *name, int64_t *index) {
  if (embq_name_index_find(&checkpoint->file_names, name) < 0)
    EMBQ_TRY(open_file(checkpoint, name));
  *index = embq_name_index_find(&checkpoint->file_names, name);
  return EMBQ_OK;
}

/* `suffix` follows the wanted tensor's name. */
static embq_status find_rows(const embq_safetensors *file, embq_tensor wanted, const char *suffix,
                             int64_t *offset) {
  const embq_tensor *found;
  EMBQ_TRY(embq_safetensors_find(file, wanted.name, suffix, &found));
  if (!found)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has no tensor '%s%s'", file->file.path, wanted.name,
                     suffix);
  if (found->dtype != wanted.dtype || found->rank != 2 || found->rows != wanted.rows ||
      found->columns != wanted.columns)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "'%s' holds %s, but the manifest calls for %s [%" PRId64 ", %" PRId64 "]",
                     file->file.path, embq_tensor_to_text(found).text,
                     embq_dtype_name(wanted.dtype), wanted.rows, wanted.columns);
  *offset = found->offset;
  return EMBQ_OK;
}

static embq_status open_shard(embq_checkpoint *checkpoint, const embq_stored_table *table,
                              embq_stored_shard *shard) {
  EMBQ_TRY(find_file(checkpoint, shard->file, &shard->file_index));
  return find_rows(&checkpoint->files[shard->file_index], embq_shard_tensor(table, shard), "",
                   &shard->offset);
}

static embq_status open_tensors(embq_checkpoint *checkpoint, embq_stored_tensors *tensors) {
  return tensors->file ? find_file(checkpoint, tensors->file, &tensors->file_index) : EMBQ_OK;
}

static embq_status open_base(embq_checkpoint *checkpoint, embq_stored_table *table) {
  for (embq_stored_shard *shard = table->shards; shard < table->shards + table->shard_count;
       shard++)
    EMBQ_TRY_AS(open_shard(checkpoint, table, shard), "%s",
                embq_region_to_text(&shard->region, table->dim).text);
  return open_tensors(checkpoint, &table->mapping.tensors);
}

static embq_status open_band(embq_checkpoint *checkpoint, const embq_stored_table *table,
                             const embq_changed_band *band) {
  for (embq_changed_slice *slice = band->slices; slice < band->slices + band->slice_count;
       slice++) {
    const embq_tensor wanted = {slice->tensors.prefix, .dtype = EMBQ_DTYPE_U8, .rows = band->count,
                                .columns = embq_row_bytes(table->format, slice->columns)};
    EMBQ_TRY(open_tensors(checkpoint, &slice->tensors));
    EMBQ_TRY(
        find_rows(&checkpoint->files[slice->tensors.file_index], wanted, "#rows", &slice->offset));
  }
  return EMBQ_OK;
}

static embq_status open_deltas(embq_checkpoint *checkpoint, embq_stored_table *table) {
  const int64_t first = checkpoint->manifest.base_sequence + 1;
  for (const embq_changed_band *band = table->changed_bands; band; band = band->next)
    if (band->delta >= checkpoint->known_deltas)
      EMBQ_TRY_AS(open_band(checkpoint, table, band), "version %" PRId64, first + band->delta);
  for (embq_changed_keys *keys = table->changed_keys; keys; keys = keys->next)
    if (keys->delta >= checkpoint->known_deltas)
      EMBQ_TRY_AS(open_tensors(checkpoint, &keys->tensors), "version %" PRId64,
                  first + keys->delta);
  return EMBQ_OK;
}

static embq_status open_each(embq_checkpoint *checkpoint,
                             embq_status (*open)(embq_checkpoint *, embq_stored_table *)) {
  for (int64_t index = 0; index < checkpoint->manifest.total; index++) {
    embq_stored_table *table = &checkpoint->manifest.tables[index];
    const embq_status status = table->damage ? EMBQ_OK : open(checkpoint, table);
    if (status != EMBQ_OK && checkpoint->salvages)
      EMBQ_TRY_ALLOC(table->damage, embq_copy_text(embq_last_error()));
    else
      EMBQ_TRY(embq_in_stored_table(status, table));
  }
  return EMBQ_OK;
}

static embq_status open_files(embq_checkpoint *checkpoint, const uint64_t *since) {
  const embq_manifest *manifest = &checkpoint->manifest;
  int64_t most = manifest->count + manifest->key_change_count;
  for (int64_t index = 0; index < manifest->total; index++)
    most += manifest->tables[index].shard_count;
  for (int64_t index = 0; index < manifest->band_count; index++)
    most += manifest->bands[index].slice_count;
  EMBQ_TRY_ALLOC(checkpoint->files, embq_alloc_array(most, sizeof *checkpoint->files));
  checkpoint->known_deltas = since ? embq_find_state(manifest, *since) : -1;
  if (checkpoint->known_deltas < 0)
    EMBQ_TRY(open_each(checkpoint, open_base));
  checkpoint->base_file_count = checkpoint->file_count;
  return open_each(checkpoint, open_deltas);
}

static void close_files(embq_checkpoint *checkpoint) {
  while (checkpoint->file_count > 0)
    embq_safetensors_close(&checkpoint->files[--checkpoint->file_count]);
  free(checkpoint->files);
  checkpoint->files = NULL;
  embq_name_index_free(&checkpoint->file_names);
}

/* A save may delete the files between our reading of the manifest and our opening them. Then the
 * manifest has changed too, and the new one is tried. */
static embq_status open_latest(embq_checkpoint *checkpoint, const char *manifest_path,
                               const uint64_t *since) {
  EMBQ_TRY(embq_manifest_read(&checkpoint->manifest, manifest_path));
  for (;;) {
    const embq_status status = open_files(checkpoint, since);
    if (status != EMBQ_ERROR_IO)
      return status;
    close_files(checkpoint);
    embq_manifest stale = checkpoint->manifest;
    const embq_status reread = embq_manifest_read(&checkpoint->manifest, manifest_path);
    const bool unchanged = json_equal(stale.document, checkpoint->manifest.document);
    embq_manifest_free(&stale);
    EMBQ_TRY(reread);
    if (unchanged)
      return status;
  }
}

static embq_status open_folder(embq_checkpoint *checkpoint, const char *path,
                               const uint64_t *since) {
  if (embq_path_is_missing(path))
    return EMBQ_FAIL(EMBQ_ERROR_IO, "there is no checkpoint '%s': no such folder", path);
  if (!embq_path_is_folder(path))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is not a checkpoint, which is a folder", path);
  EMBQ_TRY_ALLOC(checkpoint->path, embq_copy_text(path));
  char *manifest_path;
  EMBQ_TRY_ALLOC(manifest_path, embq_path_join(path, EMBQ_MANIFEST_NAME));
  const embq_status status =
      embq_path_is_missing(manifest_path)
          ? EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is not a checkpoint: it has no " EMBQ_MANIFEST_NAME,
                      path)
          : open_latest(checkpoint, manifest_path, since);
  free(manifest_path);
  return status;
}

static embq_status open_as(embq_checkpoint **checkpoint, const char *path, bool salvages,
                           const uint64_t *since) {
  EMBQ_REQUIRE(checkpoint);
  *checkpoint = NULL;
  EMBQ_REQUIRE(path);
  embq_checkpoint *opened;
  EMBQ_TRY_ALLOC(opened, embq_alloc_array(1, sizeof *opened));
  opened->salvages = salvages;
  const embq_status status = open_folder(opened, path, since);
  if (status == EMBQ_OK)
    *checkpoint = opened;
  else
    embq_checkpoint_free(opened);
  return status;
}

embq_status embq_checkpoint_open(embq_checkpoint **checkpoint, const char *path) {
  return open_as(checkpoint, path, false, NULL);
}

embq_status embq_checkpoint_open_since(embq_checkpoint **checkpoint, const char *path,
                                       const uint64_t *state) {
  return open_as(checkpoint, path, false, state);
}

/* The first try is the one that sees past a save in progress. */
embq_status embq_checkpoint_salvage(embq_checkpoint **checkpoint, const char *path) {
  return open_as(checkpoint, path, false, NULL) == EMBQ_OK ? EMBQ_OK
                                                           : open_as(checkpoint, path, true, NULL);
}

void embq_checkpoint_free(embq_checkpoint *checkpoint) {
  if (!checkpoint)
    return;
  close_files(checkpoint);
  embq_manifest_free(&checkpoint->manifest);
  free(checkpoint->path);
  free(checkpoint);
}

int64_t embq_checkpoint_count(const embq_checkpoint *checkpoint) {
  return checkpoint ? embq_served_count(&checkpoint->manifest) : 0;
}

embq_status embq_checkpoint_get_info(const embq_checkpoint *checkpoint,
                                     embq_checkpoint_info *info) {
  EMBQ_REQUIRE(checkpoint);
  const embq_manifest *manifest = &checkpoint->manifest;
  embq_checkpoint_info ours = {.version = embq_checkpoint_version_in(manifest),
                               .delta_count = manifest->delta_count};
  for (int64_t index = checkpoint->base_file_count; index < checkpoint->file_count; index++)
    ours.delta_bytes += checkpoint->files[index].file.bytes;
  return embq_struct_write(info, &ours, sizeof ours, "info");
}

embq_status embq_describe_entry(const embq_checkpoint *checkpoint, int64_t index,
                                embq_checkpoint_entry *entry) {
  const embq_stored_table *table = &checkpoint->manifest.tables[index];
  const embq_map_outline *outline = &table->mapping.outline;
  embq_checkpoint_entry ours = {.name = table->name,
                                .aliases = table->aliases,
                                .alias_count = table->alias_count,
                                .rows = table->rows,
                                .dim = table->dim,
                                .row_bytes = embq_stored_row_bytes(table),
                                .shard_count = table->shard_count,
                                .format = table->format,
                                .is_meta = table->is_meta,
                                .mapping = outline->rules.kind,
                                .unknown = outline->rules.unknown,
                                .unknown_row = outline->rules.unknown_row,
                                .key_count =
                                    embq_count_stored_entries(&checkpoint->manifest, table),
                                .key_capacity = outline->capacity};
  ours.has_observer = embq_stored_observer_format(table->attributes, &ours.observer_format);
  ours.has_optimizer = embq_has_stored_optimizer(table);
  ours.remainder_rows = table->remainder ? checkpoint->manifest.tables[table->remainder].rows : 0;
  return embq_struct_write(entry, &ours, sizeof ours, "entry");
}

embq_status embq_checkpoint_get_entry(const embq_checkpoint *checkpoint, int64_t index,
                                      embq_checkpoint_entry *entry) {
  EMBQ_REQUIRE(checkpoint);
  if (index < 0 || index >= embq_checkpoint_count(checkpoint))
    return EMBQ_FAIL_ARGUMENT("there is no entry %" PRId64 ": '%s' has %" PRId64 " tables", index,
                              checkpoint->path, embq_checkpoint_count(checkpoint));
  return embq_describe_entry(checkpoint, index, entry);
}

embq_status embq_checkpoint_find(const embq_checkpoint *checkpoint, const char *name,
                                 const embq_stored_table **table) {
  EMBQ_REQUIRE(name);
  const int64_t index = embq_name_index_find(&checkpoint->manifest.names, name);
  if (index < 0)
    return EMBQ_FAIL_ARGUMENT("'%s' has no table '%s'", checkpoint->path, name);
  *table = &checkpoint->manifest.tables[index];
  return EMBQ_OK;
}

embq_status embq_check_stored_rows(const embq_stored_table *table) {
  if (table->damage)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "%s", table->damage);
  return table->is_meta ? EMBQ_FAIL_ARGUMENT("it was saved as meta, which holds no values")
                        : EMBQ_OK;
}

embq_status embq_refuse_stored_row(const embq_file *file, int64_t row) {
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "'%s': row %" PRId64 " holds a NaN, an infinity or codes past its last column",
                   file->path, row);
}

bool embq_checkpoint_owns(const embq_checkpoint *checkpoint, const char *path) {
  char *manifest_path = embq_path_join(checkpoint->path, EMBQ_MANIFEST_NAME);
  bool owned = manifest_path && embq_paths_are_one_file(manifest_path, path);
  free(manifest_path);
  for (int64_t index = 0; index < checkpoint->file_count && !owned; index++)
    owned = embq_paths_are_one_file(checkpoint->files[index].file.path, path);
  return owned;
}

embq_status embq_checkpoint_agree(const embq_checkpoint *checkpoint,
                                  embq_communicator *communicator) {
  EMBQ_REQUIRE(communicator);
  return embq_agree_on(communicator,
                       checkpoint ? EMBQ_OK : EMBQ_FAIL_ARGUMENT("checkpoint is NULL"),
                       checkpoint ? embq_manifest_checksum(checkpoint->manifest.document) : 0,
                       "checkpoints, or different saves of one");
}

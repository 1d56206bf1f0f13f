/* Which files of a folder make up its model. Subfolders are not searched: they hold other models,
 * or the shards that a consolidated checkpoint was made from. */
#include "host/file/safetensors.h"
#include "host/source/source_builder.h"

#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/checkpoint/manifest/manifest.h"
#include "host/file/file_kind.h"
#include "host/file/output.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define ENDING ".safetensors"
#define INDEX_ENDING ENDING ".index.json"
#define RANKS_FOLDER "sharded"

typedef struct folder {
  const char *path;
  struct dirent **entries; /* sorted, with no hidden files but a distributed checkpoint's */
  int count;
  char *joined; /* the latest result of join */
  json_t *index;
  json_t *chosen; /* its keys are the files to read, in order */
} folder;

static int is_listed(const struct dirent *entry) {
  return *entry->d_name != '.' || strcmp(entry->d_name, ".metadata") == 0;
}

static int by_name(const struct dirent **a, const struct dirent **b) {
  return strverscmp((*a)->d_name, (*b)->d_name);
}

static embq_status list(folder *place, const char *path) {
  *place = (folder){.path = path, .chosen = json_object()};
  if (!place->chosen)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while listing files");
  place->count = scandir(path, &place->entries, is_listed, by_name);
  return place->count < 0 ? EMBQ_FAIL_ERRNO("cannot list '%s'", path) : EMBQ_OK;
}

static void forget(folder *place) {
  for (int index = 0; index < place->count; index++)
    free(place->entries[index]);
  free(place->entries);
  free(place->joined);
  json_decref(place->index);
  json_decref(place->chosen);
}

static embq_status join(folder *place, const char *name) {
  free(place->joined);
  EMBQ_TRY_ALLOC(place->joined, embq_path_join(place->path, name));
  return EMBQ_OK;
}

static embq_status choose(folder *place, const char *name) {
  if (json_object_set_new_nocheck(place->chosen, name, json_true()) != 0)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while listing files");
  if (json_object_size(place->chosen) > EMBQ_MAX_SOURCE_FILES)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is past the limit of %d files", place->path,
                     EMBQ_MAX_SOURCE_FILES);
  return EMBQ_OK;
}

static embq_status find_index(const folder *place, const char **found) {
  const char *other = NULL;
  *found = NULL;
  for (int index = 0; index < place->count; index++) {
    const char *name = place->entries[index]->d_name;
    if (!embq_text_ends_with(name, INDEX_ENDING))
      continue;
    other = *found;
    *found = name;
    if (strcmp(name, "model" INDEX_ENDING) == 0)
      return EMBQ_OK;
  }
  return other ? EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has both '%s' and '%s'; give each its own folder",
                           place->path, other, *found)
               : EMBQ_OK;
}

static bool stays_within(const char *name) {
  return *name && *name != '/' && strncmp(name, "../", 3) != 0 && !strstr(name, "/../");
}

static embq_status choose_listed(folder *place, json_t *weight_map) {
  if (!json_is_object(weight_map))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it has no \"weight_map\" object");
  const char *tensor;
  json_t *file;
  json_object_foreach(weight_map, tensor, file) {
    if (!json_is_string(file) || !stays_within(json_string_value(file)))
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "it does not put '%s' in a file within the folder", tensor);
    EMBQ_TRY(choose(place, json_string_value(file)));
  }
  return EMBQ_OK;
}

/* Saving a model whole over one that was in parts deletes the parts, but leaves their index. */
static embq_status is_left_over(folder *place, bool *result) {
  EMBQ_TRY(join(place, "model" ENDING));
  *result = !embq_path_is_missing(place->joined);
  const char *name;
  json_t *unused;
  json_object_foreach(place->chosen, name, unused) {
    EMBQ_TRY(join(place, name));
    *result = *result && embq_path_is_missing(place->joined);
  }
  return EMBQ_OK;
}

static embq_status follow_index(embq_source_builder *builder, folder *place, const char *name) {
  EMBQ_TRY(join(place, name));
  EMBQ_TRY(embq_json_read_file(place->joined, &place->index));
  json_t *weight_map = json_object_get(place->index, "weight_map");
  EMBQ_TRY_AS(choose_listed(place, weight_map), "'%s'", place->joined);
  bool is_stale;
  EMBQ_TRY(is_left_over(place, &is_stale));
  if (is_stale) {
    (void)json_object_clear(place->chosen);
    return embq_notes_add(&builder->source->warnings,
                          "'%s' is not used: none of its files is there", name);
  }
  builder->weight_map = weight_map;
  /* A model that is saved in parts has its aliases here, and not in its files. */
  return embq_source_add_metadata(builder, json_object_get(place->index, "metadata"));
}

static embq_status identify(folder *place, const char *name, embq_file_kind *kind) {
  EMBQ_TRY(join(place, name));
  return embq_identify_path(place->joined, embq_text_ends_with(name, ".npy"), kind);
}

/* Many a log or note would pass for word vectors. */
static bool is_model_for_python(embq_file_kind kind) {
  return embq_python_kind_of(kind) && kind != EMBQ_FILE_WORD_VECTORS;
}

static bool may_stand_for_tables(embq_file_kind kind) {
  return (is_model_for_python(kind) && kind != EMBQ_FILE_DISTRIBUTED) ||
         kind == EMBQ_FILE_LFS_POINTER || kind == EMBQ_FILE_ZEROS;
}

static embq_status warn_of_unread(embq_source *source, folder *place) {
  for (int index = 0; index < place->count; index++) {
    const char *name = place->entries[index]->d_name;
    embq_file_kind kind = EMBQ_FILE_UNKNOWN;
    if (json_object_get(place->chosen, name))
      continue;
    if (identify(place, name, &kind) == EMBQ_ERROR_MEMORY)
      return EMBQ_ERROR_MEMORY;
    if (kind == EMBQ_FILE_SAFETENSORS || kind == EMBQ_FILE_NPY || may_stand_for_tables(kind) ||
        embq_text_ends_with(name, ENDING))
      EMBQ_TRY(embq_notes_add(&source->warnings,
                              "'%s' is not read; if it has tables, give it by itself", name));
  }
  return EMBQ_OK;
}

/* For a folder in which nothing is called safetensors. */
static embq_status choose_by_content(embq_source_builder *builder, folder *place) {
  const char *pointer = NULL;
  embq_file_kind foreign = EMBQ_FILE_UNKNOWN;
  for (int index = 0; index < place->count; index++) {
    const char *name = place->entries[index]->d_name;
    embq_file_kind kind;
    EMBQ_TRY(identify(place, name, &kind));
    if (kind == EMBQ_FILE_DISTRIBUTED ||
        (kind == EMBQ_FILE_TORCH && strncmp(name, "pytorch_model", strlen("pytorch_model")) == 0)) {
      builder->for_python = kind;
      return EMBQ_OK;
    }
    if (kind == EMBQ_FILE_SAFETENSORS || kind == EMBQ_FILE_NPY || embq_text_ends_with(name, ".npy"))
      EMBQ_TRY(choose(place, name));
    else if (is_model_for_python(kind))
      foreign = foreign ? foreign : kind;
    else if (!pointer && may_stand_for_tables(kind))
      pointer = name;
  }
  if (json_object_size(place->chosen) > 0)
    return EMBQ_OK;
  if (pointer) /* reading that file gives the error that explains it */
    return choose(place, pointer);
  builder->for_python = foreign;
  return EMBQ_OK;
}

/* Reads a name such as model-00002-of-00005.safetensors, and gives where its number starts. */
static const char *find_part_number(const char *name, long *count) {
  enum { DIGITS = 5 };
  const char *of = strstr(name, "-of-");
  if (!of || of - name < DIGITS || strspn(of - DIGITS, "0123456789") != DIGITS ||
      strspn(of + strlen("-of-"), "0123456789") != DIGITS)
    return NULL;
  *count = strtol(of + strlen("-of-"), NULL, 10);
  return of - DIGITS;
}

/* With no index, only the names show that a part is missing. Each file vouches for its neighbours.
 * Some models number their parts from 0. */
static embq_status check_neighbours(const folder *place, const char *name) {
  long count = 0;
  const char *digits = find_part_number(name, &count);
  const long own = digits ? strtol(digits, NULL, 10) : 0;
  const long wanted[] = {own - 1, own + 1};
  for (int side = 0; digits && side < EMBQ_COUNT_OF(wanted); side++) {
    char other[NAME_MAX + 1];
    const char *rest = strchr(digits, '-');
    const int head = (int)(digits - name);
    (void)snprintf(other, sizeof other, "%.*s00000%s", head, name, rest);
    if (wanted[side] < 1 || wanted[side] > count - (json_object_get(place->chosen, other) != NULL))
      continue;
    (void)snprintf(other, sizeof other, "%.*s%05ld%s", head, name, wanted[side], rest);
    if (!json_object_get(place->chosen, other))
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has '%s', but '%s' is missing", place->path, name,
                       other);
  }
  return EMBQ_OK;
}

static bool is_ranks_file(const char *name) {
  return strncmp(name, "shard-", strlen("shard-")) == 0;
}

/* A rank with nothing to save writes no file, so a skipped number is no proof of a loss. */
static embq_status follow_ranks(embq_source *source, const char *name) {
  const int64_t before = source->last_rank;
  const int64_t number =
      is_ranks_file(name) ? strtol(name + strlen("shard-"), NULL, 10) : before + 1;
  source->rank_count += number > before;
  source->last_rank = embq_max(number, before);
  return number > 1 && number - 1 > before
             ? embq_notes_add(&source->warnings,
                              "there is no file shard-%05lld, so tables may be missing",
                              (long long)before + 1)
             : EMBQ_OK;
}

/* Parsing up to the limit would take many seconds. An index has been held to it already, and the
 * ranks' files repeat each other's names. */
static embq_status count_tensors_first(folder *place) {
  embq_json_keys keys = {0};
  const char *name;
  json_t *value;
  json_object_foreach(place->chosen, name, value) {
    EMBQ_TRY(join(place, name));
    if (!is_ranks_file(name))
      embq_safetensors_count_keys(place->joined, &keys);
    if (keys.count > EMBQ_MAX_JSON_ENTRIES || keys.bytes > EMBQ_MAX_JSON_BYTES)
      return EMBQ_FAIL(EMBQ_ERROR_FILE,
                       "'%s' is past the limit of %d tensors, or of %d bytes of names", place->path,
                       EMBQ_MAX_JSON_ENTRIES, EMBQ_MAX_JSON_BYTES);
  }
  return EMBQ_OK;
}

static embq_status add_chosen(embq_source_builder *builder, folder *place) {
  if (!builder->weight_map && json_object_size(place->chosen) > 1)
    EMBQ_TRY(count_tensors_first(place));
  const char *name;
  json_t *value;
  json_object_foreach(place->chosen, name, value) {
    bool is_distributed;
    EMBQ_TRY(join(place, name));
    EMBQ_TRY(embq_source_add_file(builder, place->joined, name, &is_distributed));
    if (!builder->weight_map)
      EMBQ_TRY(is_distributed && (is_ranks_file(name) || !find_part_number(name, &(long){0}))
                   ? follow_ranks(builder->source, name)
                   : check_neighbours(place, name));
  }
  json_object_foreach((json_t *)builder->weight_map, name, value) {
    if (embq_name_index_find(&builder->source->names, name) < 0)
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s': its index puts '%s' in '%s', which does not hold it",
                       place->path, name, json_string_value(value));
  }
  return EMBQ_OK;
}

static embq_status add_listed(embq_source_builder *builder, folder *place, const char *path) {
  EMBQ_TRY(list(place, path));
  const char *index_name;
  EMBQ_TRY(find_index(place, &index_name));
  if (index_name)
    EMBQ_TRY(follow_index(builder, place, index_name));
  for (int index = 0; index < place->count && !builder->weight_map; index++)
    if (embq_text_ends_with(place->entries[index]->d_name, ENDING))
      EMBQ_TRY(choose(place, place->entries[index]->d_name));
  if (!builder->weight_map && json_object_size(place->chosen) == 0)
    EMBQ_TRY(choose_by_content(builder, place));
  if (builder->for_python)
    return EMBQ_OK;
  EMBQ_TRY(add_chosen(builder, place));
  builder->weight_map = NULL;
  EMBQ_TRY(warn_of_unread(builder->source, place));
  return join(place, RANKS_FOLDER);
}

static bool is_empty(const embq_source_builder *builder) {
  return builder->source->file_count == 0 && !builder->for_python;
}

embq_status embq_source_add_folder(embq_source_builder *builder, const char *path) {
  folder place;
  folder ranks = {0};
  embq_status status = add_listed(builder, &place, path);
  /* The ranks write there, and if consolidating failed that is all there is. */
  if (status == EMBQ_OK && is_empty(builder) && embq_path_is_folder(place.joined))
    status = add_listed(builder, &ranks, place.joined);
  bool has_partitions = false;
  for (int index = 0; index < place.count; index++)
    has_partitions |= strchr(place.entries[index]->d_name, '=') != NULL;
  forget(&ranks);
  forget(&place);
  if (status == EMBQ_OK && is_empty(builder))
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "'%s' has no safetensors, .npy or other files of tables, and "
                     "no " EMBQ_MANIFEST_NAME " as a checkpoint does; %s",
                     path,
                     has_partitions ? "if it is Parquet that is partitioned by a column, its rows "
                                      "have no one order, so save it with no partitions"
                                    : "if the model is in a subfolder, give that");
  return status;
}

static embq_status find_checkpoint(folder *place, const char *path, bool *is_checkpoint) {
  EMBQ_TRY(list(place, path));
  bool has_manifest = false;
  bool has_others = false;
  for (int index = 0; index < place->count; index++) {
    const char *name = place->entries[index]->d_name;
    has_manifest |= strcmp(name, EMBQ_MANIFEST_NAME) == 0;
    *is_checkpoint |= embq_after_fresh_name(name) && embq_text_ends_with(name, ENDING);
    has_others |= embq_text_ends_with(name, ENDING) || embq_text_ends_with(name, ".npy") ||
                  strcmp(name, RANKS_FOLDER) == 0;
  }
  if (*is_checkpoint || !has_manifest)
    return EMBQ_OK;
  /* Other tools have manifests too. A damaged one is left to the checkpoint's reader. */
  *is_checkpoint = true;
  if (has_others) {
    EMBQ_TRY(join(place, EMBQ_MANIFEST_NAME));
    EMBQ_TRY(embq_json_read_file(place->joined, &place->index));
    *is_checkpoint = embq_is_manifest(place->index);
  }
  return EMBQ_OK;
}

embq_status embq_path_is_checkpoint(const char *path, bool *is_checkpoint) {
  folder place;
  *is_checkpoint = false;
  const embq_status status = find_checkpoint(&place, path, is_checkpoint);
  forget(&place);
  return status == EMBQ_ERROR_MEMORY ? status : EMBQ_OK; /* the path's reader names other faults */
}

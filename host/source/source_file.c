/* Adding one file's tensors to a source. Only what is needed of a header is kept, since a folder
 * may have thousands. */
#include "host/source/source_builder.h"

#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/file/file_kind.h"
#include "host/file/npy.h"
#include "host/file/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

/* torch.distributed.checkpoint's JSON, with each tensor's "saved_offsets" in the whole. */
#define SHARDING_KEY "DCP_SHARDING_INFO"

static embq_status refuse_memory(void) {
  return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while listing tensors");
}

static embq_status count_kept(embq_source_builder *builder, size_t bytes) {
  builder->kept_bytes += (int64_t)bytes;
  if (builder->kept_bytes > EMBQ_MAX_JSON_BYTES)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "with it the names and metadata pass the limit of %d bytes",
                     EMBQ_MAX_JSON_BYTES);
  if (builder->source->count > EMBQ_MAX_JSON_ENTRIES ||
      json_object_size(builder->source->metadata) > EMBQ_MAX_JSON_ENTRIES)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "with it the tensors or metadata keys pass the limit of %d",
                     EMBQ_MAX_JSON_ENTRIES);
  return EMBQ_OK;
}

static embq_status add_new_tensor(embq_source_builder *builder, const embq_tensor *given,
                                  bool is_distributed) {
  embq_source *source = builder->source;
  EMBQ_TRY(embq_check_table_name(given->name, EMBQ_ERROR_FILE));
  EMBQ_TRY(embq_name_index_add(&source->names, given->name, source->count, EMBQ_ERROR_FILE));
  EMBQ_TRY_ALLOC_MORE(source->tensors, source->count + 1, &builder->tensor_capacity);
  EMBQ_TRY_ALLOC_MORE(source->assemblies, source->count + 1, &builder->assembly_capacity);
  json_t *kept = json_pack("[s, s, O]", given->name, given->dtype_name, given->shape);
  if (json_array_append_new(source->kept, kept) != 0)
    return refuse_memory();
  source->assemblies[source->count] =
      (embq_assembly){.first_file = source->file_count - 1, .is_distributed = is_distributed};
  embq_tensor *tensor = &source->tensors[source->count++];
  *tensor = *given;
  tensor->name = json_string_value(embq_json_at(kept, 0));
  tensor->dtype_name = json_string_value(embq_json_at(kept, 1));
  return count_kept(builder, strlen(given->name) + strlen(given->dtype_name) +
                                 (size_t)given->rank * sizeof(int64_t));
}

static embq_status check_same_kind(const embq_source *source, int64_t index,
                                   const embq_tensor *given, bool is_distributed) {
  const embq_tensor *known = &source->tensors[index];
  const embq_assembly *assembly = &source->assemblies[index];
  const char *path = source->files[assembly->first_file].file.path;
  if (assembly->is_distributed != is_distributed)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "it is also in '%s', and only one of the two is a distributed checkpoint's "
                     "shard; keep them in different folders",
                     path);
  if (strcmp(known->dtype_name, given->dtype_name) != 0 || known->rank != given->rank ||
      (!is_distributed && !json_equal(known->shape, given->shape)))
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "it is %s here, which conflicts with %s in '%s'; if these are variants of a "
                     "model, give one file",
                     embq_tensor_to_text(given).text, embq_tensor_to_text(known).text, path);
  return EMBQ_OK;
}

/* Makes the whole reach as far as this shard, which is not empty. */
static embq_status extend(embq_tensor *whole, bool is_first, const embq_tensor *shard,
                          const json_t *offsets) {
  for (int64_t axis = 0; axis < shard->rank; axis++) {
    json_t *extent = embq_json_at(whole->shape, axis);
    int64_t end;
    if (!embq_checked_add(json_integer_value(embq_json_at(offsets, axis)),
                          json_integer_value(embq_json_at(shard->shape, axis)), &end))
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "its \"saved_offsets\" are too large");
    (void)json_integer_set(extent, is_first ? end : embq_max(end, json_integer_value(extent)));
  }
  return embq_tensor_set_shape(whole, whole->shape);
}

static embq_status get_offsets(const json_t *sharding, const embq_tensor *tensor,
                               const json_t **offsets) {
  EMBQ_TRY_AS(
      embq_json_get_array(json_object_get(sharding, tensor->name), "saved_offsets", offsets),
      SHARDING_KEY);
  bool are_valid = embq_json_length(*offsets) == tensor->rank;
  for (int64_t axis = 0; are_valid && axis < tensor->rank; axis++)
    are_valid = embq_json_is_size(embq_json_at(*offsets, axis));
  return are_valid
             ? EMBQ_OK
             : EMBQ_FAIL(EMBQ_ERROR_FILE, "its \"saved_offsets\" are not a place for each axis");
}

/* `sharding` is NULL unless the file is a distributed checkpoint's. */
static embq_status add_tensor(embq_source_builder *builder, const embq_tensor *given,
                              const json_t *sharding) {
  embq_source *source = builder->source;
  int64_t index = embq_name_index_find(&source->names, given->name);
  if (index >= 0) {
    EMBQ_TRY(check_same_kind(source, index, given, sharding));
  } else {
    index = source->count;
    EMBQ_TRY(add_new_tensor(builder, given, sharding));
  }
  if (given->rows == 0 || given->columns == 0) /* its offsets may lie past the whole's end */
    return EMBQ_OK;
  const json_t *offsets = NULL;
  if (sharding) {
    EMBQ_TRY(get_offsets(sharding, given, &offsets));
    EMBQ_TRY(extend(&source->tensors[index], source->assemblies[index].shard_count == 0, given,
                    offsets));
  }
  if (source->shard_count == EMBQ_MAX_SOURCE_SHARDS)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is past the limit of %d shards", EMBQ_MAX_SOURCE_SHARDS);
  EMBQ_TRY_ALLOC_MORE(source->shards, source->shard_count + 1, &builder->shard_capacity);
  const embq_region region = {json_integer_value(embq_json_at(offsets, 0)), given->rows,
                              given->rank == 2 ? json_integer_value(embq_json_at(offsets, 1)) : 0,
                              given->columns};
  source->shards[source->shard_count++] =
      (embq_source_shard){region, index, source->file_count - 1, given->offset};
  source->assemblies[index].shard_count++;
  return EMBQ_OK;
}

embq_status embq_source_add_metadata(embq_source_builder *builder, json_t *metadata) {
  const char *key;
  json_t *value;
  json_object_foreach(metadata, key, value) {
    if (!embq_json_plain_text(value) || strcmp(key, SHARDING_KEY) == 0 ||
        json_object_get(builder->source->metadata, key))
      continue;
    if (json_object_set(builder->source->metadata, key, value) != 0)
      return refuse_memory();
    EMBQ_TRY(count_kept(builder, strlen(key) + json_string_length(value)));
  }
  return EMBQ_OK;
}

static embq_status add_tensors(embq_source_builder *builder, const embq_safetensors *file,
                               const char *listed_name, json_t **sharding) {
  const char *text = embq_safetensors_metadata(file, SHARDING_KEY);
  if (text)
    EMBQ_TRY_AS(embq_json_parse(text, (int64_t)strlen(text), sharding), SHARDING_KEY);
  for (const embq_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
    const char *home = json_string_value(json_object_get(builder->weight_map, tensor->name));
    EMBQ_TRY(embq_check_interrupt());
    if (*sharding || !home || strcmp(home, listed_name) == 0)
      EMBQ_TRY_AS(add_tensor(builder, tensor, *sharding), "tensor '%s'", tensor->name);
  }
  return embq_source_add_metadata(builder, json_object_get(file->header, EMBQ_METADATA_KEY));
}

static embq_status add_safetensors(embq_source_builder *builder, const embq_file *file,
                                   const char *listed_name, bool *is_distributed) {
  embq_safetensors opened = {.file = *file};
  json_t *sharding = NULL;
  embq_status status = embq_safetensors_read_header(&opened);
  if (status == EMBQ_OK)
    status = add_tensors(builder, &opened, listed_name, &sharding);
  *is_distributed = sharding;
  json_decref(sharding);
  opened.file = (embq_file){0};
  embq_safetensors_close(&opened);
  return status;
}

static embq_status add_array(embq_source_builder *builder, embq_source_file *file, embq_npy *array,
                             char *name) {
  EMBQ_TRY(embq_npy_read(&file->file, array));
  file->is_npy = true;
  file->is_column_major = array->is_column_major;
  file->is_big_endian = array->is_big_endian;
  char *ending = strrchr(name, '.');
  if (ending && ending > name && strcasecmp(ending, ".npy") == 0)
    *ending = '\0';
  array->tensor.name = name;
  EMBQ_TRY(add_tensor(builder, &array->tensor, NULL));
  const int64_t rest = file->file.bytes - array->tensor.offset - array->tensor.bytes;
  return rest ? embq_notes_add(&builder->source->warnings,
                               "%" PRId64 " bytes follow the first array of '%s', and are not read",
                               rest, file->file.path)
              : EMBQ_OK;
}

static embq_status add_npy(embq_source_builder *builder, embq_source_file *file) {
  char *name;
  EMBQ_TRY_ALLOC(name, embq_copy_text(embq_path_name(file->file.path)));
  embq_npy array;
  const embq_status status = add_array(builder, file, &array, name);
  json_decref(array.shape);
  free(name);
  return status;
}

embq_status embq_source_add_file(embq_source_builder *builder, const char *path,
                                 const char *listed_name, bool *is_distributed) {
  embq_source *source = builder->source;
  *is_distributed = false;
  EMBQ_TRY_ALLOC_MORE(source->files, source->file_count + 1, &builder->file_capacity);
  embq_source_file *file = &source->files[source->file_count++];
  EMBQ_TRY(embq_file_open(&file->file, path));
  embq_file_kind kind;
  EMBQ_TRY(embq_identify_file(&file->file, &kind));
  EMBQ_TRY_AS(kind == EMBQ_FILE_NPY ? add_npy(builder, file)
              : kind == EMBQ_FILE_SAFETENSORS
                  ? add_safetensors(builder, &file->file, listed_name, is_distributed)
                  : embq_refuse_file(kind, "a file of tables"),
              "'%s'", path);
  return EMBQ_OK;
}

embq_status embq_identify_path(const char *path, bool must_open, embq_file_kind *kind) {
  *kind = EMBQ_FILE_UNKNOWN;
  embq_file file;
  embq_status status = embq_file_open(&file, path);
  if (status != EMBQ_OK)
    return status == EMBQ_ERROR_MEMORY || must_open ? status : EMBQ_OK;
  status = embq_identify_file(&file, kind);
  embq_file_close(&file);
  /* Its data files are torch.save's, one after another, and converting one would lose the rest. */
  if (embq_text_ends_with(path, ".distcp"))
    *kind = EMBQ_FILE_DISTRIBUTED;
  return status;
}

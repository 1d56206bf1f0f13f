#include "host/plan/descriptors.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/name_index.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct owned_memory {
  char *name;
  embq_shard_descriptor *shards;
} owned_memory;

/* What it owns is listed apart, so that the caller may repoint the descriptors' fields. */
typedef struct descriptor_array {
  int64_t capacity;
  owned_memory *owned;
  embq_descriptor items[];
} descriptor_array;

static descriptor_array *array_of(embq_descriptor *descriptors) {
  return (descriptor_array *)((char *)descriptors - offsetof(descriptor_array, items));
}

embq_status embq_descriptors_alloc(int64_t capacity, embq_descriptor **descriptors) {
  descriptor_array *array;
  EMBQ_TRY_ALLOC(array, embq_alloc_array(1, sizeof *array + capacity * sizeof *array->items));
  array->capacity = capacity;
  array->owned = embq_alloc_array(capacity, sizeof *array->owned);
  if (!array->owned) {
    free(array);
    return EMBQ_ERROR_MEMORY;
  }
  *descriptors = array->items;
  return EMBQ_OK;
}

embq_status embq_descriptors_set_name(embq_descriptor *descriptors, int64_t index,
                                      const char *name) {
  owned_memory *owned = &array_of(descriptors)->owned[index];
  EMBQ_TRY_ALLOC(owned->name, embq_copy_text(name));
  descriptors[index].name = owned->name;
  return EMBQ_OK;
}

embq_status embq_descriptors_add_shards(embq_descriptor *descriptors, int64_t index, int64_t count,
                                        embq_shard_descriptor **shards) {
  owned_memory *owned = &array_of(descriptors)->owned[index];
  EMBQ_TRY_ALLOC(owned->shards, embq_alloc_array(count, sizeof *owned->shards));
  descriptors[index].shards = *shards = owned->shards;
  descriptors[index].shard_count = count;
  return EMBQ_OK;
}

void embq_descriptors_free(embq_descriptor *descriptors) {
  if (!descriptors)
    return;
  descriptor_array *array = array_of(descriptors);
  for (int64_t index = 0; index < array->capacity; index++) {
    free(array->owned[index].name);
    free(array->owned[index].shards);
  }
  free(array->owned);
  free(array);
}

static embq_status check_reference(int64_t other, int64_t index) {
  if (other < 0 || other >= index)
    return EMBQ_FAIL_ARGUMENT("it refers to descriptor %" PRId64 ", which is not an earlier one",
                              other);
  return EMBQ_OK;
}

static embq_status check_descriptor(const embq_descriptor *descriptor, int64_t index) {
  if ((unsigned)descriptor->kind > EMBQ_TABLE_ALIAS)
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_table_kind", (int)descriptor->kind);
  if (!embq_format_name(descriptor->format))
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_format", (int)descriptor->format);
  for (int word = 0; word < (int)(sizeof descriptor->reserved / sizeof(int64_t)); word++)
    if (descriptor->reserved[word] != 0)
      return EMBQ_FAIL_ARGUMENT("its reserved fields are not zero");
  if (descriptor->name)
    EMBQ_TRY(embq_check_table_name(descriptor->name, EMBQ_ERROR_ARGUMENT));
  if (descriptor->kind == EMBQ_TABLE_ALIAS && !descriptor->name)
    return EMBQ_FAIL_ARGUMENT("it is an alias, but has no name");
  if (descriptor->home.kind != EMBQ_DEVICE_UNSET && descriptor->device.kind != EMBQ_DEVICE_META)
    return EMBQ_FAIL_ARGUMENT("it has a home, but is not on meta");
  if (descriptor->kind == EMBQ_TABLE_DENSE)
    return descriptor->device.kind == EMBQ_DEVICE_UNSET ? EMBQ_FAIL_ARGUMENT("it has no device")
                                                        : EMBQ_OK;
  if (descriptor->kind != EMBQ_TABLE_SHARDED)
    return check_reference(descriptor->base, index);
  if (descriptor->shard_count < 1 || !descriptor->shards)
    return EMBQ_FAIL_ARGUMENT("it has no shards");
  for (int64_t shard = 0; shard < descriptor->shard_count; shard++)
    EMBQ_TRY(check_reference(descriptor->shards[shard].table, index));
  return EMBQ_OK;
}

embq_status embq_check_descriptors(const embq_descriptor *descriptors, int64_t count) {
  if (count < 0 || (count > 0 && !descriptors))
    return EMBQ_FAIL_ARGUMENT("count is %" PRId64 "%s", count,
                              descriptors ? "" : " and descriptors is NULL");
  for (int64_t index = 0; index < count; index++)
    EMBQ_TRY_AS(check_descriptor(&descriptors[index], index), "descriptor %" PRId64, index);
  return EMBQ_OK;
}

/* A source whose tensors a caller describes, and reads. */
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/source/scales.h"
#include "host/source/source.h"

#include <inttypes.h>

/* Has the source hold on to a new value. */
static embq_status keep(const embq_source *source, json_t *value) {
  if (json_array_append_new(source->kept, value) != 0)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while listing tensors");
  return EMBQ_OK;
}

static embq_status keep_text(const embq_source *source, const char *text, const char **kept) {
  json_t *value = json_string_nocheck(text);
  *kept = json_string_value(value);
  return keep(source, value);
}

static embq_status set_shape(const embq_source *source, embq_tensor *tensor, const int64_t *extents,
                             int64_t rank) {
  json_t *shape = json_array();
  for (int64_t axis = 0; axis < rank; axis++)
    shape = embq_json_append(shape, json_integer(extents[axis]));
  EMBQ_TRY(keep(source, shape));
  if (embq_tensor_set_shape(tensor, shape) != EMBQ_OK || !embq_tensor_size(tensor, &tensor->bytes))
    return EMBQ_FAIL_ARGUMENT("its shape is not a list of possible sizes");
  return EMBQ_OK;
}

static embq_status describe(const embq_source *source, embq_tensor *tensor,
                            const embq_source_tensor *given) {
  if (given->rank < 0 || given->rank > EMBQ_MAX_RANK || (given->rank > 0 && !given->shape))
    return EMBQ_FAIL_ARGUMENT("its rank is %" PRId64 "%s", given->rank,
                              given->shape ? "" : ", and its shape is NULL");
  if (!given->is_quantized) {
    const char *dtype = given->dtype;
    EMBQ_REQUIRE(dtype);
    EMBQ_TRY(keep_text(source, dtype, &dtype));
    embq_tensor_set_dtype(tensor, dtype);
    return set_shape(source, tensor, given->shape, given->rank);
  }
  if (given->rank != 2)
    return EMBQ_FAIL_ARGUMENT("it is quantized, so its shape must be [rows, dim]");
  const int64_t row_bytes = embq_row_bytes(given->format, given->shape[1]);
  if (row_bytes == 0)
    return EMBQ_ERROR_ARGUMENT;
  embq_tensor_set_dtype(tensor, "U8");
  return set_shape(source, tensor, (int64_t[]){given->shape[0], row_bytes}, 2);
}

typedef struct listing {
  embq_source *source;
  embq_name_index all_names; /* aliases too */
  int64_t alias_count;
  int64_t alias_capacity;
} listing;

static embq_status add_aliases(listing *list, const embq_source_tensor *given) {
  embq_source *source = list->source;
  if (given->alias_count < 0 || (given->alias_count > 0 && !given->aliases))
    return EMBQ_FAIL_ARGUMENT("its alias_count is %" PRId64 "%s", given->alias_count,
                              given->aliases ? "" : ", and its aliases are NULL");
  for (int64_t index = 0; index < given->alias_count; index++) {
    const char *alias = given->aliases[index];
    EMBQ_REQUIRE(alias);
    EMBQ_TRY(embq_name_index_add(&list->all_names, alias, 0, EMBQ_ERROR_ARGUMENT));
    EMBQ_TRY_ALLOC_MORE(source->alias_names, list->alias_count + 1, &list->alias_capacity);
    EMBQ_TRY(keep_text(source, alias, &source->alias_names[list->alias_count++]));
  }
  source->aliases[source->count].alias_count = given->alias_count;
  return EMBQ_OK;
}

static embq_status add_tensor(listing *list, const void *theirs) {
  embq_source *source = list->source;
  embq_source_tensor given;
  EMBQ_TRY(embq_struct_read(&given, sizeof given, theirs, "embq_source_tensor"));
  const char *name = given.name;
  EMBQ_REQUIRE(name);
  EMBQ_TRY(embq_check_interrupt());
  embq_tensor *tensor = &source->tensors[source->count];
  EMBQ_TRY(embq_name_index_add(&list->all_names, name, 0, EMBQ_ERROR_ARGUMENT));
  EMBQ_TRY(embq_name_index_add(&source->names, name, source->count, EMBQ_ERROR_ARGUMENT));
  EMBQ_TRY(keep_text(source, name, &tensor->name));
  EMBQ_TRY_AS(describe(source, tensor, &given), "'%s'", name);
  EMBQ_TRY_AS(add_aliases(list, &given), "'%s'", name);
  source->given[source->count++] =
      (embq_given_tensor){given.is_meta, given.is_quantized, given.format,
                          .dim = given.is_quantized ? given.shape[1] : 0};
  return EMBQ_OK;
}

static embq_status add_tensors(listing *list, const embq_source_tensor *tensors, int64_t count) {
  embq_source *source = list->source;
  EMBQ_TRY_ALLOC(source->tensors, embq_alloc_array(count, sizeof *source->tensors));
  EMBQ_TRY_ALLOC(source->assemblies, embq_alloc_array(count, sizeof *source->assemblies));
  EMBQ_TRY_ALLOC(source->aliases, embq_alloc_array(count, sizeof *source->aliases));
  EMBQ_TRY_ALLOC(source->given, embq_alloc_array(count, sizeof *source->given));
  for (int64_t index = 0; index < count; index++)
    EMBQ_TRY_AS(add_tensor(list, (const char *)tensors + (size_t)index * tensors->struct_size),
                "tensor %" PRId64, index);
  for (int64_t index = 0, used = 0; source->alias_names && index < count; index++) {
    source->aliases[index].aliases = source->alias_names + used;
    used += source->aliases[index].alias_count;
  }
  return EMBQ_OK;
}

static embq_status create(embq_source **source, const embq_source_tensor *tensors, int64_t count,
                          const embq_source_reader *reader) {
  embq_source_reader ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, reader, "reader"));
  if (!ours.read)
    return EMBQ_FAIL_ARGUMENT("reader.read is NULL");
  EMBQ_TRY(embq_new_source(source, ours.origin ? ours.origin : "the source"));
  if (count < 1)
    return EMBQ_FAIL_ARGUMENT("'%s' holds no tensors", (*source)->path);
  if (count > EMBQ_MAX_JSON_ENTRIES)
    return EMBQ_FAIL_ARGUMENT("'%s' is past the limit of %d tensors", (*source)->path,
                              EMBQ_MAX_JSON_ENTRIES);
  EMBQ_REQUIRE(tensors);
  for (int64_t index = 0; index < ours.warning_count; index++) {
    if (!ours.warnings || !ours.warnings[index])
      return EMBQ_FAIL_ARGUMENT("reader.warnings[%" PRId64 "] is NULL", index);
    EMBQ_TRY(embq_notes_add(&(*source)->warnings, "%s", ours.warnings[index]));
  }
  (*source)->reader = ours;
  listing list = {.source = *source};
  const embq_status status = add_tensors(&list, tensors, count);
  embq_name_index_free(&list.all_names);
  return status == EMBQ_OK ? embq_source_find_scales(*source) : status;
}

embq_status embq_source_create(embq_source **source, const embq_source_tensor *tensors,
                               int64_t count, const embq_source_reader *reader) {
  EMBQ_REQUIRE(source);
  *source = NULL;
  return embq_in_operation(embq_source_keep_if_ok(source, create(source, tensors, count, reader)),
                           "create source", NULL);
}

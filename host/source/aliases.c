#include "host/source/aliases.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <stdlib.h>

enum { LONGEST_CHAIN = 16 };

/* The tensor that the metadata leads to from `name`, or -1. */
static int64_t follow(const embq_source *source, const char *name) {
  int64_t stored = -1;
  for (int step = 0; step < LONGEST_CHAIN; step++) {
    /* PyTorch's files all say "format": "pt", which ties nothing to a tensor called pt. */
    const char *next = strcmp(name, "format") == 0 ? NULL : embq_source_metadata(source, name);
    if (!next || strcmp(next, name) == 0)
      return stored;
    name = next;
    stored = embq_name_index_find(&source->names, name) < 0
                 ? stored
                 : embq_name_index_find(&source->names, name);
  }
  return -1; /* a loop */
}

/* Counts each tensor's aliases, and also lists them once there is room. */
static void gather(const embq_source *source, json_t *metadata) {
  const char *name;
  json_t *value;
  json_object_foreach(metadata, name, value) {
    const int64_t stored = follow(source, name);
    if (stored < 0)
      continue;
    embq_tensor_aliases *names = &source->aliases[stored];
    if (names->aliases)
      names->aliases[names->alias_count] = name;
    names->alias_count++;
    const int64_t own = embq_name_index_find(&source->names, name);
    if (own >= 0)
      source->aliases[own].is_alias = true;
  }
}

embq_status embq_source_read_aliases(embq_source *source) {
  json_t *metadata = source->metadata;
  EMBQ_TRY_ALLOC(source->aliases, embq_alloc_array(source->count, sizeof *source->aliases));
  EMBQ_TRY_ALLOC(source->alias_names,
                 embq_alloc_array((int64_t)json_object_size(metadata), sizeof(const char *)));
  gather(source, metadata);
  for (int64_t index = 0, used = 0; index < source->count; index++) {
    const int64_t count = source->aliases[index].alias_count;
    source->aliases[index] = (embq_tensor_aliases){.aliases = source->alias_names + used};
    used += count;
  }
  gather(source, metadata);
  return EMBQ_OK;
}

static embq_status compare_rows(const embq_source *source, const embq_tensor *a,
                                const embq_tensor *b, int64_t step, uint8_t *buffer) {
  for (int64_t done = 0; done < a->rows; done += step) {
    const int64_t rows = embq_min(step, a->rows - done);
    const int64_t bytes = rows * a->columns * a->element_bytes;
    EMBQ_TRY(embq_source_read_rows(source, a, done, rows, buffer));
    EMBQ_TRY(embq_source_read_rows(source, b, done, rows, buffer + bytes));
    if (memcmp(buffer, buffer + bytes, (size_t)bytes) != 0)
      return EMBQ_FAIL(EMBQ_ERROR_VALUE, "'%s' and '%s' are tied, but hold different values",
                       a->name, b->name);
  }
  return EMBQ_OK;
}

static embq_status compare(const embq_source *source, const embq_tensor *a, const embq_tensor *b,
                           bool reads_values) {
  if (strcmp(a->dtype_name, b->dtype_name) != 0 || !json_equal(a->shape, b->shape))
    return EMBQ_FAIL(EMBQ_ERROR_VALUE, "'%s' and '%s' are tied, but are %s and %s", a->name,
                     b->name, embq_tensor_to_text(a).text, embq_tensor_to_text(b).text);
  if (!reads_values || a->bytes == 0 || !embq_source_can_read(source, a) ||
      !embq_source_can_read(source, b))
    return EMBQ_OK;
  EMBQ_TRY(embq_source_check_overlaps(source, b));
  const int64_t row_bytes = a->bytes / a->rows;
  const int64_t step = embq_min(a->rows, embq_ceil_div(EMBQ_MIB, row_bytes));
  uint8_t *buffer;
  EMBQ_TRY_ALLOC(buffer, embq_alloc_payload(2 * step * row_bytes));
  const embq_status status = compare_rows(source, a, b, step, buffer);
  free(buffer);
  return status;
}

embq_status embq_check_alias(const embq_source *source, const char *name, const char *alias,
                             bool reads_values) {
  static const char *const suffixes[] = {"", ".scale", ".zero_point"};
  for (int index = 0; index < EMBQ_COUNT_OF(suffixes); index++) {
    const embq_tensor *a;
    const embq_tensor *b;
    EMBQ_TRY(embq_source_find(source, name, suffixes[index], &a));
    EMBQ_TRY(embq_source_find(source, alias, suffixes[index], &b));
    if (a && b)
      EMBQ_TRY_AS(compare(source, a, b, reads_values), "'%s'", source->path);
  }
  return EMBQ_OK;
}

/* Holding a source to what its user knows of it. */
#include "host/base/text.h"
#include "host/checkpoint/read/checkpoint_read.h"
#include "host/source/source.h"

#include <inttypes.h>

static int64_t find_table(const embq_source *source, const char *name) {
  const int64_t own = embq_name_index_find(&source->names, name);
  if (own >= 0 && !embq_given_as(source, &source->tensors[own]).is_companion)
    return own;
  for (int64_t index = 0; index < source->count; index++) {
    const char *table_name = embq_given_as(source, &source->tensors[index]).table_name;
    if (table_name && strcmp(table_name, name) == 0)
      return index;
    for (int64_t alias = 0; alias < source->aliases[index].alias_count; alias++)
      if (strcmp(source->aliases[index].aliases[alias], name) == 0)
        return index;
  }
  return -1;
}

static embq_status compare_shape(const embq_source *source, const char *name, embq_region found,
                                 embq_region expected) {
  if (embq_same_region(&found, &expected))
    return EMBQ_OK;
  const bool is_short = found.rows <= expected.rows && found.columns <= expected.columns;
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "'%s': table '%s' is %" PRId64 " x %" PRId64 ", but %" PRId64 " x %" PRId64
                   " was expected%s",
                   source->path, name, found.rows, found.columns, expected.rows, expected.columns,
                   is_short && source->rank_count ? "; a rank's file may be missing" : "");
}

embq_status embq_source_expect_shape(embq_source *source, const char *name, int64_t rows,
                                     int64_t dim) {
  EMBQ_REQUIRE(source);
  EMBQ_REQUIRE(name);
  const embq_region expected = embq_whole(rows, dim);
  if (source->checkpoint) {
    const embq_stored_table *stored;
    EMBQ_TRY(embq_checkpoint_find(source->checkpoint, name, &stored));
    return compare_shape(source, name, embq_whole(stored->rows, stored->dim), expected);
  }
  const int64_t index = find_table(source, name);
  if (index < 0 || source->tensors[index].rank != 2)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has no table '%s', which was expected", source->path,
                     name);
  const embq_tensor *tensor = &source->tensors[index];
  const embq_given_tensor given = embq_given_as(source, tensor);
  const int64_t columns = given.is_quantized ? given.dim : tensor->columns;
  EMBQ_TRY(compare_shape(source, name, embq_whole(tensor->rows, columns), expected));
  source->assemblies[index].is_confirmed = true;
  return EMBQ_OK;
}

embq_status embq_source_expect_ranks(embq_source *source, int32_t ranks) {
  EMBQ_REQUIRE(source);
  if (ranks < 1)
    return EMBQ_FAIL_ARGUMENT("there cannot be %d ranks", ranks);
  if (source->rank_count == 0)
    return EMBQ_FAIL_ARGUMENT("'%s' is not a folder of each rank's safetensors, so its ranks "
                              "cannot be counted",
                              source->path);
  if (source->rank_count != ranks || source->last_rank != ranks)
    return EMBQ_FAIL(
        EMBQ_ERROR_FILE,
        "'%s' has the files of %" PRId64 " rank%s, up to shard-%05" PRId64
        ", but %d were expected%s",
        source->path, source->rank_count, embq_plural(source->rank_count), source->last_rank, ranks,
        source->rank_count < ranks ? "; one is missing, or had nothing to save and wrote none"
                                   : "");
  source->has_all_ranks = true;
  return EMBQ_OK;
}

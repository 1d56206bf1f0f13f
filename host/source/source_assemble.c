/* Checking that shards cover their tensor. They may be any rectangles, and may overlap, so a sweep
 * goes down the rows and looks at each band in which the same shards are open. */
#include "host/source/source_builder.h"

#include "host/base/memory.h"

#include <stdlib.h>

static int compare(int64_t a, int64_t b) {
  return (a > b) - (a < b);
}

static int by_tensor_then_place(const void *left, const void *right) {
  const embq_source_shard *a = left;
  const embq_source_shard *b = right;
  if (a->tensor != b->tensor)
    return compare(a->tensor, b->tensor);
  if (a->region.first_row != b->region.first_row)
    return compare(a->region.first_row, b->region.first_row);
  return a->region.first_column != b->region.first_column
             ? compare(a->region.first_column, b->region.first_column)
             : compare(a->file, b->file);
}

static int by_column(const void *left, const void *right) {
  return compare(((const embq_region *)left)->first_column,
                 ((const embq_region *)right)->first_column);
}

/* `band` has all the tensor's columns, and each of the `open` regions has all its rows. */
static embq_status check_band(embq_assembly *assembly, embq_region band, embq_region *open,
                              int64_t count) {
  qsort(open, (size_t)count, sizeof *open, by_column);
  int64_t covered = 0;
  int64_t index = 0;
  for (; index < count && open[index].first_column <= covered; index++) {
    if (open[index].first_column < covered) {
      if (assembly->end_of_shared_rows == 0)
        assembly->first_shared_row = band.first_row;
      assembly->end_of_shared_rows = embq_end_row(&band);
    }
    covered = embq_max(covered, open[index].first_column + open[index].columns);
  }
  if (covered == band.columns)
    return EMBQ_OK;
  const embq_region gap = {band.first_row, band.rows, covered,
                           (index < count ? open[index].first_column : band.columns) - covered};
  return EMBQ_FAIL(
      EMBQ_ERROR_FILE,
      "it has a gap: no shard holds %s. Either a rank's file is missing, or a rank had "
      "two shards of it, of which PyTorch's writer keeps one",
      embq_region_to_text(&gap, band.columns).text);
}

/* `open` has room for all the tensor's shards. */
static embq_status sweep(const embq_tensor *tensor, embq_assembly *assembly, embq_region *open) {
  const embq_source_shard *next = assembly->shards;
  const embq_source_shard *last = next + assembly->shard_count;
  int64_t count = 0;
  for (int64_t row = 0, end; row < tensor->rows; row = end) {
    for (; next < last && next->region.first_row == row; next++)
      open[count++] = next->region;
    end = next < last ? next->region.first_row : tensor->rows;
    int64_t kept = 0;
    for (int64_t index = 0; index < count; index++) {
      if (embq_end_row(&open[index]) > row) {
        end = embq_min(end, embq_end_row(&open[index]));
        open[kept++] = open[index];
      }
    }
    count = kept;
    EMBQ_TRY(check_band(assembly, (embq_region){row, end - row, 0, tensor->columns}, open, count));
  }
  return EMBQ_OK;
}

static embq_status assemble_all(embq_source *source, embq_region *open) {
  const embq_source_shard *shards = source->shards;
  for (int64_t index = 0; index < source->count; index++) {
    embq_tensor *tensor = &source->tensors[index];
    embq_assembly *assembly = &source->assemblies[index];
    if (assembly->shard_count == 0)
      continue;
    assembly->shards = shards;
    shards += assembly->shard_count;
    if (tensor->rank > 2) /* it is only listed */
      continue;
    EMBQ_TRY_AS(sweep(tensor, assembly, open), "tensor '%s'", tensor->name);
    (void)embq_tensor_size(tensor, &tensor->bytes); /* its files hold as much */
  }
  return EMBQ_OK;
}

embq_status embq_source_assemble(embq_source *source) {
  if (source->shard_count > 1)
    qsort(source->shards, (size_t)source->shard_count, sizeof *source->shards,
          by_tensor_then_place);
  embq_region *open;
  EMBQ_TRY_ALLOC(open, embq_alloc_array(source->file_count, sizeof *open));
  const embq_status status = assemble_all(source, open);
  free(open);
  return status;
}

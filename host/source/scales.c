#include "host/source/scales.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/file/elements.h"

#include <stdlib.h>

/* DeepSeek's, and so that of most models that have blocks. */
enum { USUAL_BLOCK = 128 };

/* How many neighbours share each of `scales` along an axis, or 0 if that cannot be told. */
static int64_t block_length(int64_t extent, int64_t scales, bool has_usual_blocks) {
  if (scales < 1 || scales > extent)
    return extent == 0;
  if (scales == 1 || scales == extent)
    return extent / scales;
  const bool fits_usual = embq_ceil_div(extent, USUAL_BLOCK) == scales;
  if (fits_usual && (has_usual_blocks || extent % scales != 0))
    return USUAL_BLOCK;
  const bool is_ambiguous = fits_usual && extent != USUAL_BLOCK * scales;
  return extent % scales == 0 && !is_ambiguous ? extent / scales : 0;
}

static bool is_usual_axis(int64_t extent, int64_t scales) {
  return scales > 1 && extent == USUAL_BLOCK * scales;
}

static void pair(embq_source *source, const embq_tensor *table, const embq_tensor *scales) {
  embq_given_tensor *given = &source->given[table - source->tensors];
  const bool has_usual_blocks = strstr(scales->name, "scale_inv") ||
                                is_usual_axis(table->rows, scales->rows) ||
                                is_usual_axis(table->columns, scales->columns);
  const bool is_per_row_or_all = scales->rows == 1 || scales->rows == table->rows;
  given->scales = scales;
  given->block_rows = block_length(table->rows, scales->rows, has_usual_blocks);
  given->block_columns = block_length(table->columns, scales->columns, has_usual_blocks);
  given->has_scales_across =
      scales->rank == 1 && !is_per_row_or_all && scales->rows == table->columns;
  if (given->has_scales_across) {
    given->block_rows = embq_max(table->rows, 1);
    given->block_columns = 1;
  } else if (scales->columns == 1 && !is_per_row_or_all &&
             (scales->rank == 1 || scales->rows == table->columns)) {
    given->block_rows = 0; /* it may divide the rows by chance */
  }
  if (scales->rank > 2 || (!embq_tensor_has_floats(scales) && scales->kind != EMBQ_ELEMENT_E8M0))
    given->block_rows = 0;
  source->given[scales - source->tensors].is_companion = true;
}

/* `stem` is the table's name without a last step of "weight". */
static embq_status pair_by_name(embq_source *source, const embq_tensor *table, const char *stem) {
  static const char *const suffixes[] = {"_scale", "_scale_inv", "_scales", ".scale", ".scales"};
  static const char *const siblings[] = {"scale", "scales", "scale_weight", "scale_inv"};
  const embq_tensor *found = NULL;
  const int count = EMBQ_COUNT_OF(suffixes) + (stem ? EMBQ_COUNT_OF(siblings) : 0);
  for (int index = 0; index < count; index++) {
    const int sibling = index - EMBQ_COUNT_OF(suffixes);
    const embq_tensor *next;
    EMBQ_TRY(embq_source_find(source, sibling < 0 ? table->name : stem,
                              sibling < 0 ? suffixes[index] : siblings[sibling], &next));
    if (next && found)
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "both '%s' and '%s' look like the scales of '%s'",
                       found->name, next->name, table->name);
    found = next ? next : found;
  }
  if (found)
    pair(source, table, found);
  return EMBQ_OK;
}

static embq_status find_for(embq_source *source, const embq_tensor *table) {
  if (!source->given)
    EMBQ_TRY_ALLOC(source->given, embq_alloc_array(source->count, sizeof *source->given));
  char *stem;
  EMBQ_TRY_ALLOC(stem, embq_copy_text(table->name));
  char *step = strrchr(stem, '.') ? strrchr(stem, '.') + 1 : stem;
  const bool is_weight = strcmp(step, "weight") == 0;
  *step = '\0';
  const embq_status status = pair_by_name(source, table, is_weight ? stem : NULL);
  free(stem);
  return status;
}

/* Scales under a name that is not known here would otherwise be dropped in silence. */
static embq_status warn_of_strays(embq_source *source) {
  const embq_tensor *bare = NULL;
  const embq_tensor *stray = NULL;
  const embq_tensor *scaled = NULL;
  for (const embq_tensor *next = source->tensors; next < source->tensors + source->count; next++) {
    const embq_given_tensor given = embq_given_as(source, next);
    scaled = given.scales ? next : scaled;
    if (!bare && embq_tensor_is_fp8(next) && next->rank == 2 && !given.scales &&
        !given.is_companion)
      bare = next;
    if (!stray && !given.is_companion && strstr(next->name, "scale") &&
        !strstr(next->name, "input"))
      stray = next;
  }
  if (bare && stray && bare != stray)
    return embq_notes_add(&source->warnings,
                          "'%s' is read with no scales; if '%s' holds them, call it '%s_scale'",
                          bare->name, stray->name, bare->name);
  return bare && scaled ? embq_notes_add(&source->warnings,
                                         "'%s' is read with no scales, although '%s' has some; if "
                                         "it shares them, save a copy as '%s_scale'",
                                         bare->name, scaled->name, bare->name)
                        : EMBQ_OK;
}

embq_status embq_source_find_scales(embq_source *source) {
  for (const embq_tensor *next = source->tensors; next < source->tensors + source->count; next++)
    if (embq_tensor_is_fp8(next) && next->rank == 2)
      EMBQ_TRY(find_for(source, next));
  return warn_of_strays(source);
}

static void multiply(const embq_given_tensor *given, const float *scales, int64_t first_row,
                     const embq_view *values) {
  float *value = values->data;
  for (int64_t row = first_row; row < first_row + values->rows; row++) {
    const float *scale =
        scales + (row / given->block_rows - first_row / given->block_rows) * given->scales->columns;
    for (int64_t done = 0; done < values->columns; scale++) {
      const int64_t end = embq_min(done + given->block_columns, values->columns);
      for (; done < end; done++)
        *value++ *= *scale;
    }
  }
}

embq_status embq_apply_scales(const embq_source *source, const embq_tensor *tensor,
                              int64_t first_row, const embq_view *values) {
  const embq_given_tensor given = embq_given_as(source, tensor);
  const embq_tensor *scales = given.scales;
  if (!scales || values->rows == 0)
    return EMBQ_OK;
  if (given.block_rows == 0 || given.block_columns == 0)
    return EMBQ_FAIL(
        EMBQ_ERROR_FILE,
        "'%s' is %s, and its scales '%s' are %s; they must be floats, with one in all, "
        "one for each row or column, or a matrix with one for each block; if blocks "
        "of 128 and of another size both fit, only the name '%s_scale_inv' says 128",
        tensor->name, embq_tensor_to_text(tensor).text, scales->name,
        embq_tensor_to_text(scales).text, tensor->name);
  const int64_t first = first_row / given.block_rows;
  const int64_t last = (first_row + values->rows - 1) / given.block_rows;
  const int64_t rows = given.has_scales_across ? scales->rows : last + 1 - first;
  float *read;
  EMBQ_TRY_ALLOC(read, embq_alloc_array(rows * scales->columns, sizeof(double)));
  embq_status status = embq_source_read_rows(source, scales, first, rows, read);
  if (status == EMBQ_OK && embq_elements_to_f32(scales, read, rows * scales->columns) >= 0)
    status = EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has a scale too large for fp32", scales->name);
  if (status == EMBQ_OK)
    multiply(&given, read, first_row, values);
  free(read);
  return status;
}

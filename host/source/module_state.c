#include "host/source/module_state.h"

#include "host/base/error.h"
#include "host/base/memory.h"

static const char ROWS_KEY[] = "packed_weight";

/* Gives the name with `key` in the place of its last step. The source keeps it. */
static embq_status sibling_name(const embq_source *source, const char *name, const char *key,
                                const char **sibling) {
  json_t *text = json_pack("s%+", name, strlen(name) - strlen(ROWS_KEY), key);
  *sibling = json_string_value(text);
  return json_array_append_new(source->kept, text) == 0
             ? EMBQ_OK
             : EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu while listing tensors");
}

static embq_status recognise(embq_source *source, const embq_tensor *rows) {
  const char *marker_name;
  const char *table_name;
  EMBQ_TRY(sibling_name(source, rows->name, "packed_format", &marker_name));
  EMBQ_TRY(sibling_name(source, rows->name, "weight", &table_name));
  const int64_t marker_at = embq_name_index_find(&source->names, marker_name);
  const int64_t notice_at = embq_name_index_find(&source->names, table_name);
  if (marker_at < 0 || (notice_at >= 0 && source->tensors[notice_at].rank != 1))
    return EMBQ_OK;
  /* The marker's shape is the format's number plus one, and the dim. */
  const embq_tensor *marker = &source->tensors[marker_at];
  const embq_format format = (embq_format)embq_min(marker->rows - 1, INT32_MAX);
  if (marker->rank != 2 || rows->rank != 2 || rows->dtype != EMBQ_DTYPE_U8 || rows->columns == 0 ||
      rows->columns != embq_row_bytes(format, marker->columns))
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "'%s' is %s, which does not go with '%s', %s, in any format of this release",
                     rows->name, embq_tensor_to_text(rows).text, marker_name,
                     embq_tensor_to_text(marker).text);
  if (!source->given)
    EMBQ_TRY_ALLOC(source->given, embq_alloc_array(source->count, sizeof *source->given));
  source->given[rows - source->tensors] = (embq_given_tensor){
      .is_quantized = true, .format = format, .dim = marker->columns, .table_name = table_name};
  source->given[marker_at].is_companion = true;
  if (notice_at >= 0)
    source->given[notice_at].is_companion = true;
  return EMBQ_OK;
}

embq_status embq_source_find_module_tables(embq_source *source) {
  for (const embq_tensor *tensor = source->tensors; tensor < source->tensors + source->count;
       tensor++) {
    const char *dot = strrchr(tensor->name, '.');
    if (strcmp(dot ? dot + 1 : tensor->name, ROWS_KEY) == 0)
      EMBQ_TRY(recognise(source, tensor));
  }
  return EMBQ_OK;
}

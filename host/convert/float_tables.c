#include "host/convert/float_tables.h"

#include "host/checkpoint/manifest/pending_manifest.h"
#include "host/format/formats.h"

static void note_kept(const embq_conversion *conversion, const char *name, embq_format format) {
  embq_tracker_note(&conversion->tracker, "%s: left as it is, since it is already %s", name,
                    embq_format_name(format));
}

static embq_status choose_tensor(embq_conversion *conversion, const embq_tensor *tensor) {
  const embq_given_tensor given = embq_given_as(conversion->source, tensor);
  embq_choice choice = {0};
  if (given.is_quantized || (embq_tensor_is_float_matrix(tensor) && !given.is_companion))
    EMBQ_TRY(embq_conversion_choose_tensor(conversion, tensor, &choice));
  if (!choice.is_selected)
    return EMBQ_OK;
  choice.is_meta |= given.is_meta;
  if (given.scales) {
    EMBQ_TRY(embq_conversion_use(conversion, given.scales, choice));
    embq_tracker_note(&conversion->tracker, "%s: multiplied by %s", tensor->name,
                      given.scales->name);
  }
  if (given.is_quantized) {
    choice.format = given.format;
    choice.has_own_format = true;
    note_kept(conversion, given.table_name ? given.table_name : tensor->name, given.format);
  }
  EMBQ_TRY_AS(embq_conversion_add(conversion, tensor,
                                  given.is_quantized ? given.dim : tensor->columns, choice),
              "tensor '%s'", tensor->name);
  return EMBQ_OK;
}

static embq_status choose_tensors(embq_conversion *conversion) {
  conversion->keeps_tables = true;
  for (int64_t index = 0; index < conversion->source->count; index++)
    EMBQ_TRY(choose_tensor(conversion, &conversion->source->tensors[index]));
  return embq_conversion_check(conversion, "2-D float tensor");
}

/* Every table is kept, since the output may be the input's own folder. */
static embq_status choose_stored_tables(embq_conversion *conversion) {
  for (int64_t index = 0; index < conversion->pending.count; index++) {
    embq_stored_table *table = &conversion->pending.tables[index];
    embq_choice choice;
    EMBQ_TRY(embq_conversion_choose(conversion, table, &choice));
    const bool has_floats = embq_is_float(embq_encoding_of(table->format));
    conversion->inputs[index].is_settled =
        !choice.is_selected || !has_floats || choice.has_own_format;
    if (choice.is_selected && has_floats)
      table->format = choice.format;
    else if (choice.is_selected)
      note_kept(conversion, table->name, table->format);
    if (choice.is_meta)
      embq_pending_drop_rows(&conversion->pending, index);
  }
  return embq_conversion_check(conversion, "table");
}

embq_status embq_choose_float_tables(embq_conversion *conversion) {
  return conversion->checkpoint ? choose_stored_tables(conversion) : choose_tensors(conversion);
}

embq_status embq_read_floats(const embq_conversion *conversion, embq_buffer *buffer, int64_t index,
                             int64_t first_row, int64_t rows, embq_view *values) {
  if (!conversion->checkpoint)
    return embq_buffer_read_source(buffer, conversion->source, conversion->inputs[index].tensor,
                                   first_row, rows, values);
  const embq_stored_table *stored = &conversion->checkpoint->manifest.tables[index];
  *values = embq_matrix(NULL, embq_format_dtype(stored->format), rows, stored->dim, embq_cpu());
  EMBQ_TRY(embq_buffer_back(buffer, values));
  EMBQ_TRY(embq_in_stored_table(embq_check_stored_rows(stored), stored));
  return embq_checkpoint_read_rows(conversion->checkpoint, stored, first_row, rows, values->data);
}

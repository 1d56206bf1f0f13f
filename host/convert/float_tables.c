#include "host/convert/float_tables.h"

#include "host/cli/formats.h"

#include "host/checkpoint/manifest/pending_manifest.h"

static embq_status choose_tensors(cli_conversion *conversion, const char *path) {
  EMBQ_TRY(cli_conversion_open_tensors(conversion, path));
  for (int64_t index = 0; index < conversion->source.count; index++) {
    const embq_tensor *tensor = &conversion->source.tensors[index];
    cli_choice choice = {0};
    if (embq_tensor_is_float_matrix(tensor))
      EMBQ_TRY(cli_conversion_choose_tensor(conversion, tensor, &choice));
    if (choice.is_selected)
      EMBQ_TRY_AS(cli_conversion_add(conversion, tensor, tensor->columns, choice), "tensor '%s'",
                  tensor->name);
  }
  return cli_conversion_check(conversion, "2-D float tensor");
}

/* Every table is kept, since the output may be the input's own folder. */
static embq_status choose_stored_tables(cli_conversion *conversion, const char *path) {
  EMBQ_TRY(cli_conversion_open_checkpoint(conversion, path));
  for (int64_t index = 0; index < conversion->pending.count; index++) {
    embq_stored_table *table = &conversion->pending.tables[index];
    cli_choice choice;
    EMBQ_TRY(cli_conversion_choose(conversion, table, &choice));
    const bool has_floats = !cli_has_codes(table->format);
    conversion->inputs[index].is_settled =
        !choice.is_selected || !has_floats || choice.has_own_format;
    if (choice.is_selected && has_floats)
      table->format = choice.format;
    else if (choice.is_selected)
      cli_say("%s: left as it is, since it is already %s", table->name,
              embq_format_name(table->format));
    if (choice.is_meta)
      embq_pending_drop_rows(&conversion->pending, index);
  }
  return cli_conversion_check(conversion, "table");
}

embq_status cli_choose_float_tables(cli_conversion *conversion, const char *path) {
  bool is_checkpoint = false;
  EMBQ_TRY(embq_path_is_checkpoint(path, &is_checkpoint));
  return is_checkpoint ? choose_stored_tables(conversion, path) : choose_tensors(conversion, path);
}

embq_status cli_read_floats(const cli_conversion *conversion, cli_buffer *buffer, int64_t index,
                            int64_t first_row, int64_t rows, embq_view *values) {
  if (!conversion->checkpoint)
    return cli_buffer_read_source(buffer, &conversion->source, conversion->inputs[index].tensor,
                                  first_row, rows, values);
  const embq_stored_table *stored = &conversion->checkpoint->manifest.tables[index];
  *values = embq_matrix(NULL, embq_format_dtype(stored->format), rows, stored->dim, embq_cpu());
  EMBQ_TRY(cli_buffer_back(buffer, values));
  EMBQ_TRY(embq_in_stored_table(embq_check_stored_rows(stored), stored));
  return embq_checkpoint_read_rows(conversion->checkpoint, stored, first_row, rows, values->data);
}

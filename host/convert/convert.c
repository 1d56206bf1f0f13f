/* Quantizing a source into a checkpoint, a piece at a time. */
#include "host/checkpoint/manifest/pending_manifest.h"
#include "host/convert/budget.h"
#include "host/convert/float_tables.h"
#include "host/quantize/observer_settings.h"

typedef struct quantize_run {
  embq_conversion conversion;
  embq_observer *observer; /* for a piece of a table that was saved with one */
  embq_buffer values;
  embq_buffer device_values;
  embq_buffer device_rows;
} quantize_run;

static embq_status load_observer(quantize_run *run, const embq_stored_table *table,
                                 int64_t first_row, int64_t rows) {
  embq_observer_free(run->observer);
  run->observer = NULL;
  embq_observer_settings settings = {.struct_size = sizeof settings};
  if (!embq_stored_observer_format(table->attributes, &settings.format) ||
      settings.format != table->format)
    return EMBQ_OK;
  EMBQ_TRY(embq_observer_create(&run->observer, 0, 0, run->conversion.options.device, &settings));
  const embq_load_options options = {sizeof options,
                                     .region = &(embq_region){first_row, rows, 0, table->dim}};
  return embq_observer_load(run->observer, run->conversion.checkpoint, table->name, &options);
}

static embq_status copy_given_rows(const embq_conversion *conversion, int64_t index,
                                   int64_t first_row, const embq_view *rows) {
  const embq_stored_table *table = &conversion->pending.tables[index];
  EMBQ_TRY(embq_source_read_rows(conversion->source, conversion->inputs[index].tensor, first_row,
                                 rows->rows, rows->data));
  /* Prepacking checks them, and says what is wrong with one. */
  const embq_prepack_source given = {sizeof given, .layout = EMBQ_LAYOUT_PACKED, .dim = table->dim,
                                     .data = *rows};
  const embq_table_options options = {sizeof options, .format = table->format, .name = table->name,
                                      .first_row = first_row};
  embq_table *checked;
  EMBQ_TRY(embq_table_prepack(&checked, &given, &options, NULL));
  embq_table_free(checked);
  return EMBQ_OK;
}

static embq_status quantize_piece(void *context, int64_t index, int64_t first_row,
                                  const embq_view *rows) {
  quantize_run *run = context;
  const embq_conversion *conversion = &run->conversion;
  const embq_stored_table *table = &conversion->pending.tables[index];
  const embq_checkpoint *checkpoint = conversion->checkpoint;
  if (checkpoint && checkpoint->manifest.tables[index].format == table->format)
    return embq_checkpoint_read_rows(checkpoint, &checkpoint->manifest.tables[index], first_row,
                                     rows->rows, rows->data);
  const embq_tensor *tensor = conversion->inputs[index].tensor;
  if (tensor && embq_given_as(conversion->source, tensor).is_quantized)
    return copy_given_rows(conversion, index, first_row, rows);
  EMBQ_TRY(load_observer(run, table, first_row, rows->rows));
  const embq_quantize_options options = {.struct_size = sizeof options,
                                         .format = table->format,
                                         .method = run->observer ? EMBQ_METHOD_MINMAX
                                                                 : run->conversion.options.method,
                                         .name = table->name,
                                         .first_row = first_row,
                                         .observer = run->observer};
  embq_view values;
  const embq_status status =
      embq_read_floats(conversion, &run->values, index, first_row, rows->rows, &values);
  if (status == EMBQ_ERROR_VALUE && tensor)
    embq_prefix_error("'%s'", tensor->name);
  EMBQ_TRY(status);
  if (conversion->options.device.kind == EMBQ_DEVICE_CPU)
    return embq_quantize(&values, rows, &options, NULL);
  embq_view device_rows = *rows;
  device_rows.device = conversion->options.device;
  EMBQ_TRY(embq_buffer_back(&run->device_rows, &device_rows));
  EMBQ_TRY(embq_buffer_place(&run->device_values, conversion->options.device, &values));
  EMBQ_TRY(embq_quantize(&values, &device_rows, &options, NULL));
  return embq_copy(&device_rows, rows, NULL);
}

static void explain_stored_table(const quantize_run *run, int64_t index) {
  const embq_stored_table *table = &run->conversion.pending.tables[index];
  embq_format trained;
  if (table->format == run->conversion.checkpoint->manifest.tables[index].format ||
      !embq_stored_observer_format(table->attributes, &trained))
    return;
  if (trained != table->format)
    embq_tracker_note(&run->conversion.tracker,
                      "warning: %s was trained for %s, so its observer is not used", table->name,
                      embq_format_name(trained));
  else
    embq_tracker_note(&run->conversion.tracker, "%s: within the ranges of its observer, for %s%s",
                      table->name, embq_format_name(trained),
                      run->conversion.options.method == EMBQ_METHOD_MSE
                          ? ", as it was trained, and so not by mse"
                          : "");
}

static void keep_rows_whole(embq_conversion *conversion, int64_t index) {
  embq_stored_table *table = &conversion->pending.tables[index];
  if (!embq_splits_by_column(embq_encoding_of(table->format)) && embq_pending_join_columns(table))
    embq_tracker_note(&conversion->tracker, "%s: its column shards are joined, since %s has none",
                      table->name, embq_format_name(table->format));
}

static embq_status convert(quantize_run *run, const char *path, const embq_source *source,
                           const embq_convert_options *options) {
  embq_conversion *conversion = &run->conversion;
  EMBQ_REQUIRE(path);
  EMBQ_TRY(embq_conversion_open(conversion, source, options));
  EMBQ_TRY(embq_check_output_apart(path, source));
  EMBQ_TRY(embq_choose_float_tables(conversion));
  if (conversion->options.budget_bytes)
    EMBQ_TRY(embq_fit_budget(conversion));
  for (int64_t index = 0; conversion->checkpoint && index < conversion->pending.count; index++) {
    explain_stored_table(run, index);
    keep_rows_whole(conversion, index);
  }
  return embq_conversion_write(conversion, path, "quantizing", quantize_piece, run);
}

embq_status embq_convert(const char *path, const embq_source *source,
                         const embq_convert_options *options) {
  quantize_run run = {0};
  const embq_status status = convert(&run, path, source, options);
  embq_conversion_close(&run.conversion);
  embq_observer_free(run.observer);
  embq_buffer_free(&run.values);
  embq_buffer_free(&run.device_values);
  embq_buffer_free(&run.device_rows);
  return status;
}

#include "host/convert/conversion.h"

#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/base/text.h"
#include "host/base/wording.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/manifest/manifest_v2.h"
#include "host/checkpoint/manifest/pending_manifest.h"
#include "host/checkpoint/write/save_delta.h"
#include "host/device/scope.h"
#include "host/quantize/rows.h"
#include "host/source/aliases.h"
#include "host/source/source_notes.h"

#include <inttypes.h>
#include <stdlib.h>

static embq_status check_list(const void *items, int64_t count, const char *what) {
  if (count < 0 || (count > 0 && !items))
    return EMBQ_FAIL_ARGUMENT("options.%s%s has a count of %" PRId64, what,
                              items ? "" : " is NULL, but", count);
  return EMBQ_OK;
}

embq_status embq_add_patterns(embq_rules *rules, const char *const *patterns, int64_t count,
                              const char *what) {
  EMBQ_TRY(check_list(patterns, count, what));
  for (int64_t index = 0; index < count; index++) {
    if (!patterns[index])
      return EMBQ_FAIL_ARGUMENT("options.%s[%" PRId64 "] is NULL", what, index);
    EMBQ_TRY(embq_rules_add(rules, patterns[index], EMBQ_NO_FORMAT));
  }
  return EMBQ_OK;
}

embq_status embq_read_format_set(const embq_format *formats, int64_t count, embq_format_set *set) {
  EMBQ_TRY(check_list(formats, count, "formats"));
  for (int64_t index = 0; index < count; index++) {
    if (embq_row_bytes(formats[index], 1) == 0)
      return EMBQ_ERROR_ARGUMENT;
    *set |= 1U << formats[index];
  }
  return EMBQ_OK;
}

int64_t embq_size_as(const embq_stored_table *table, embq_format format, bool on_gpu) {
  embq_row_shape shape;
  (void)embq_make_row_shape(format, table->dim, &shape);
  const embq_device_layout portable = {.row_stride_bytes = shape.row_bytes};
  return embq_layout_bytes(on_gpu ? embq_cuda_backend.device->layout(shape) : portable,
                           table->rows);
}

static embq_status add_rule(embq_rules *rules, const embq_table_rule *rule) {
  EMBQ_REQUIRE(rule->pattern);
  embq_format format = 0;
  if (rule->format)
    EMBQ_TRY(embq_format_parse(rule->format, &format));
  return embq_rules_add(rules, rule->pattern, rule->format ? (int64_t)format : EMBQ_NO_FORMAT);
}

static embq_status read_options(embq_conversion *conversion, const embq_convert_options *theirs) {
  embq_convert_options *options = &conversion->options;
  EMBQ_TRY(embq_struct_read(options, sizeof *options, theirs, "options"));
  EMBQ_TRY_FLAGS(options->flags,
                 EMBQ_SAVE_DISCARD_STORED_ROWS | EMBQ_SAVE_PARTLY_META_AS_META | EMBQ_SAVE_DELTA);
  if (embq_row_bytes(options->format, 1) == 0)
    return EMBQ_ERROR_ARGUMENT;
  EMBQ_TRY(embq_check_method(options->method, NULL, 0));
  if (options->budget_bytes < 0)
    return EMBQ_FAIL_ARGUMENT("the budget is %" PRId64 " bytes", options->budget_bytes);
  if (options->budget_bytes > 0 && options->format != 0)
    return EMBQ_FAIL_ARGUMENT(
        "a budget chooses the formats, so it does not go with options.format");
  if (!options->budget_bytes && (options->format_count || options->counts_gpu_bytes))
    return EMBQ_FAIL_ARGUMENT("%s are only for a budget",
                              embq_worded("options.formats and counts_gpu_bytes",
                                          "--formats and --gpu-bytes", "formats and gpu_bytes"));
  EMBQ_TRY(embq_read_format_set(options->formats, options->format_count, &conversion->formats));
  options->device = embq_device_or(options->device, embq_cpu());
  EMBQ_TRY(embq_device_check(options->device));
  EMBQ_TRY(embq_tracker_open(&conversion->tracker, options->progress));
  conversion->selection.label = embq_worded("the table rule", "--table", "the table rule");
  conversion->meta.label = embq_worded("the meta pattern", "--meta", "the meta pattern");
  EMBQ_TRY(check_list(options->tables, options->table_count, "tables"));
  for (int64_t index = 0; index < options->table_count; index++)
    EMBQ_TRY_AS(add_rule(&conversion->selection, &options->tables[index]), "table rule %" PRId64,
                index);
  EMBQ_TRY(embq_read_mapping_rules(&conversion->mappings, options));
  return embq_add_patterns(&conversion->meta, options->meta_patterns, options->meta_count,
                           "meta_patterns");
}

static bool says_is_left_out(const char *warning, const char *tensor) {
  static const char before[] = "the column '";
  static const char after[] = "' is left out";
  const char *name = strstr(warning, before);
  name = name ? name + strlen(before) : NULL;
  return name && strncmp(name, tensor, strlen(tensor)) == 0 &&
         strncmp(name + strlen(tensor), after, strlen(after)) == 0;
}

/* Parquet's reader cannot know which column is to be the keys. */
static void note_warnings(const embq_conversion *conversion) {
  const embq_notes *warnings = &conversion->source->warnings;
  for (int64_t index = 0; index < warnings->count; index++) {
    bool is_moot = false;
    for (int64_t rule = 0; rule < conversion->options.mapping_count; rule++)
      is_moot |=
          says_is_left_out(warnings->lines[index], conversion->options.mappings[rule].tensor);
    if (!is_moot)
      embq_tracker_note(&conversion->tracker, "warning: %s", warnings->lines[index]);
  }
}

embq_status embq_conversion_open(embq_conversion *conversion, const embq_source *source,
                                 const embq_convert_options *options) {
  EMBQ_REQUIRE(source);
  *conversion = (embq_conversion){source, .checkpoint = source->checkpoint};
  EMBQ_TRY(read_options(conversion, options));
  EMBQ_TRY(embq_check_one_meaning(source));
  note_warnings(conversion);
  if (!source->checkpoint) {
    EMBQ_TRY_ALLOC(conversion->inputs, embq_alloc_array(source->count, sizeof *conversion->inputs));
    EMBQ_TRY_ALLOC(conversion->used, embq_alloc_array(source->count, sizeof *conversion->used));
    return EMBQ_OK;
  }
  const embq_manifest *manifest = &source->checkpoint->manifest;
  EMBQ_TRY_ALLOC(conversion->inputs, embq_alloc_array(manifest->total, sizeof *conversion->inputs));
  for (int64_t index = 0; index < manifest->total; index++)
    conversion->inputs[index] =
        (embq_input){.row_bytes = embq_stored_row_bytes(&manifest->tables[index]),
                     .has_no_values = manifest->tables[index].is_meta};
  return embq_pending_copy(&conversion->pending, manifest);
}

embq_status embq_check_output_apart(const char *path, const embq_source *source) {
  if (source->file_count > 0 && embq_path_is_folder(source->path) &&
      embq_paths_are_one_file(path, source->path))
    return EMBQ_FAIL_ARGUMENT("the output '%s' is the source, which a checkpoint there would hide",
                              source->path);
  return EMBQ_OK;
}

embq_status embq_conversion_choose(embq_conversion *conversion, const embq_stored_table *table,
                                   embq_choice *choice) {
  const embq_rule *rule;
  const embq_rule *meta;
  EMBQ_TRY(embq_check_interrupt());
  EMBQ_TRY(embq_rules_find_any_name(&conversion->selection, table, &rule));
  EMBQ_TRY(embq_rules_find_any_name(&conversion->meta, table, &meta));
  const bool has_format = rule && rule->value != EMBQ_NO_FORMAT;
  *choice =
      (embq_choice){rule || meta || conversion->selection.count == 0,
                    meta || conversion->options.device.kind == EMBQ_DEVICE_META,
                    has_format ? (embq_format)rule->value : conversion->options.format, has_format};
  return EMBQ_OK;
}

static embq_stored_table named_after(const embq_conversion *conversion, const embq_tensor *tensor) {
  const embq_tensor_aliases *names = embq_aliases_of(conversion->source, tensor);
  const char *own =
      conversion->keeps_tables ? embq_given_as(conversion->source, tensor).table_name : NULL;
  return (embq_stored_table){.name = own ? own : tensor->name,
                             .aliases = names->aliases,
                             .alias_count = names->alias_count};
}

embq_status embq_conversion_choose_tensor(embq_conversion *conversion, const embq_tensor *tensor,
                                          embq_choice *choice) {
  const embq_stored_table names = named_after(conversion, tensor);
  *choice = (embq_choice){0};
  return embq_aliases_of(conversion->source, tensor)->is_alias
             ? EMBQ_OK
             : embq_conversion_choose(conversion, &names, choice);
}

embq_status embq_conversion_use(embq_conversion *conversion, const embq_tensor *tensor,
                                embq_choice choice) {
  conversion->used[tensor - conversion->source->tensors] = true;
  return choice.is_meta ? EMBQ_OK : embq_source_check_overlaps(conversion->source, tensor);
}

embq_status embq_conversion_add(embq_conversion *conversion, const embq_tensor *tensor, int64_t dim,
                                embq_choice choice) {
  if (embq_row_bytes(choice.format, dim) == 0)
    return EMBQ_ERROR_FILE;
  embq_stored_table table = named_after(conversion, tensor);
  table.rows = tensor->rows;
  table.dim = dim;
  table.format = choice.format;
  table.is_meta = choice.is_meta;
  EMBQ_TRY(embq_conversion_use(conversion, tensor, choice));
  embq_note_if_assembled(&conversion->tracker, conversion->source, tensor);
  for (int64_t alias = 0; alias < table.alias_count; alias++) {
    EMBQ_TRY(
        embq_check_alias(conversion->source, table.name, table.aliases[alias], !table.is_meta));
    const int64_t copy = embq_name_index_find(&conversion->source->names, table.aliases[alias]);
    if (copy >= 0)
      conversion->used[copy] = true;
  }
  conversion->inputs[conversion->pending.count] =
      (embq_input){tensor, tensor->bytes / embq_max(tensor->rows, 1), choice.has_own_format,
                   embq_given_as(conversion->source, tensor).is_meta};
  return embq_pending_add(&conversion->pending, &table);
}

static void note_left_out(const embq_conversion *conversion, const embq_tensor *tensor) {
  const embq_tensor_text shape = embq_tensor_to_text(tensor);
  const char *why = conversion->keeps_tables ? embq_why_no_table(tensor) : NULL;
  if (why && !embq_given_as(conversion->source, tensor).is_quantized)
    embq_tracker_note(&conversion->tracker, "warning: left out: %s, %s: %s", tensor->name,
                      shape.text, why);
  else if (conversion->keeps_tables && embq_tensor_is_float_matrix(tensor))
    embq_tracker_note(&conversion->tracker, "left out: %s, %s: it was not asked for", tensor->name,
                      shape.text);
  else
    embq_tracker_note(&conversion->tracker, "left out: %s, %s", tensor->name, shape.text);
}

embq_status embq_conversion_check(embq_conversion *conversion, const char *wanted) {
  EMBQ_TRY(embq_rules_check_matched(&conversion->selection, wanted));
  EMBQ_TRY(embq_rules_check_matched(&conversion->meta, wanted));
  const embq_source *source = conversion->source;
  EMBQ_TRY(embq_choose_mappings(&conversion->mappings, &conversion->pending, source,
                                &conversion->options, conversion->used));
  for (int64_t index = 0; index < source->count; index++) {
    EMBQ_TRY(embq_check_interrupt());
    if (!conversion->used[index] && !embq_given_as(source, &source->tensors[index]).is_companion)
      note_left_out(conversion, &source->tensors[index]);
  }
  embq_warn_if_unconfirmed(&conversion->tracker, source, conversion->used);
  if (conversion->pending.count == 0 && !conversion->checkpoint)
    return embq_refuse_source(source, wanted);
  return embq_check_table_count(conversion->pending.count, EMBQ_ERROR_FILE);
}

static embq_status produce_in_pieces(void *context, int64_t index, int64_t first_row,
                                     const embq_view *rows) {
  embq_conversion *conversion = context;
  const int64_t step = embq_piece_rows(&conversion->pending.tables[index]);
  for (int64_t done = 0; done < rows->rows; done += step) {
    const embq_view piece =
        embq_matrix((uint8_t *)rows->data + done * rows->columns, rows->dtype,
                    embq_min(step, rows->rows - done), rows->columns, rows->device);
    EMBQ_TRY(conversion->produce(conversion->context, index, first_row + done, &piece));
    EMBQ_TRY(embq_tracker_advance(
        &conversion->tracker,
        conversion->is_comparing ? 0 : piece.rows * conversion->inputs[index].row_bytes));
  }
  return EMBQ_OK;
}

static void report(const embq_conversion *conversion, const char *path, bool is_delta) {
  const embq_manifest *pending = &conversion->pending;
  int64_t bytes = 0;
  int64_t input_bytes = 0;
  for (int64_t index = 0; index < pending->count; index++) {
    const embq_stored_table *table = &pending->tables[index];
    bytes = embq_capped_add(bytes, embq_stored_bytes(table));
    input_bytes = embq_capped_add(input_bytes, table->rows * conversion->inputs[index].row_bytes);
    embq_tracker_note(&conversion->tracker, "%s: %" PRId64 " x %" PRId64 ", %s, %s%s", table->name,
                      table->rows, table->dim, embq_format_name(table->format),
                      embq_size_to_text(embq_stored_bytes(table)).text,
                      table->is_meta ? ", meta: no rows are stored" : "");
    if (table->mapping.map)
      embq_tracker_note(&conversion->tracker, "%s: %s", table->name,
                        embq_stored_mapping_to_text(pending, table).text);
    for (int64_t alias = 0; alias < table->alias_count; alias++)
      embq_tracker_note(&conversion->tracker, "%s: tied to %s", table->aliases[alias], table->name);
  }
  if (!is_delta)
    embq_tracker_note(&conversion->tracker, "wrote %s on %s: %" PRId64 " table%s, %s from %s", path,
                      embq_device_to_name(conversion->options.device).text, pending->count,
                      embq_plural(pending->count), embq_size_to_text(bytes).text,
                      embq_size_to_text(input_bytes).text);
}

embq_status embq_conversion_write(embq_conversion *conversion, const char *path,
                                  const char *activity, embq_row_producer *produce, void *context) {
  EMBQ_TRY(
      embq_read_chosen_mappings(&conversion->mappings, &conversion->pending, conversion->source));
  conversion->produce = produce;
  conversion->context = context;
  const embq_write_job job = {path,
                              &conversion->pending,
                              produce_in_pieces,
                              conversion,
                              conversion->options.flags & EMBQ_SAVE_DISCARD_STORED_ROWS,
                              .source = conversion->checkpoint,
                              .tracker = &conversion->tracker};
  bool is_done = false;
  if ((conversion->is_comparing = conversion->options.flags & EMBQ_SAVE_DELTA))
    EMBQ_TRY(embq_write_delta(&job, &is_done));
  conversion->is_comparing = false;
  embq_tracker_begin(&conversion->tracker, activity, 0);
  for (int64_t index = 0; index < conversion->pending.total; index++) {
    const embq_stored_table *table = &conversion->pending.tables[index];
    conversion->tracker.total +=
        table->is_meta ? 0 : table->rows * conversion->inputs[index].row_bytes;
  }
  if (!is_done)
    EMBQ_TRY(embq_checkpoint_write(&job));
  report(conversion, job.path, is_done);
  return EMBQ_OK;
}

void embq_conversion_close(embq_conversion *conversion) {
  embq_rules_free(&conversion->selection);
  embq_rules_free(&conversion->meta);
  embq_mapping_choices_free(&conversion->mappings);
  embq_manifest_free(&conversion->pending);
  free(conversion->inputs);
  free(conversion->used);
  *conversion = (embq_conversion){0};
}

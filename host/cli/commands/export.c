#include "host/checkpoint/manifest/blocks.h"
#include "host/cli/commands/export_mapping.h"
#include "host/cli/commands/reencode.h"
#include "host/cli/commands/row_note.h"
#include "host/cli/console.h"
#include "host/cli/rule_options.h"
#include "host/cli/serving/repository.h"
#include "host/cli/tensor_file.h"
#include "host/source/buffer.h"

typedef enum export_form { AS_PACKED, AS_FLOAT, AS_TBE, AS_TRITON } export_form;

typedef struct export_run {
  export_form form;
  int64_t row_alignment;
  embq_checkpoint *checkpoint;
  embq_rules selection;
  json_t *metadata;
  json_t *names; /* of the mappings' tensors */
  cli_tensor_file file;
  cli_progress progress;
  embq_buffer stored;
  embq_buffer converted;
} export_run;

static embq_status plan_table(export_run *run, const embq_stored_table *table) {
  const embq_rule *rule;
  EMBQ_TRY(embq_rules_find_any_name(&run->selection, table, &rule));
  if (!rule && run->selection.count > 0)
    return EMBQ_OK;
  if (table->is_meta)
    return EMBQ_FAIL_ARGUMENT(
        "it was saved as meta, which holds no values; choose others with --table");
  const int64_t row_bytes = embq_stored_row_bytes(table);
  run->progress.total += table->rows * row_bytes;
  /* This is how safetensors records tied tensors. */
  for (int64_t alias = 0; alias < table->alias_count; alias++)
    run->metadata = embq_json_put(run->metadata, table->aliases[alias], json_string(table->name));
  if (run->form == AS_FLOAT) {
    cli_tensor_file_add(&run->file, table->name, EMBQ_DTYPE_F32, table->rows, table->dim);
  } else {
    const embq_layout layout = run->form == AS_TBE ? EMBQ_LAYOUT_TBE : EMBQ_LAYOUT_PACKED;
    EMBQ_TRY(embq_check_stored_layout(table->format, layout));
    if (embq_is_trellis(embq_encoding_of(table->format)))
      cli_say("warning: %s is %s, which only embq reads; for PyTorch, give --as float", table->name,
              embq_format_name(table->format));
    run->metadata = cli_note_rows(run->metadata, table, layout);
    cli_tensor_file_add(&run->file, table->name, EMBQ_DTYPE_U8, table->rows,
                        embq_round_up(row_bytes, embq_max(run->row_alignment, 1)));
  }
  return run->metadata ? cli_plan_mapping(&run->file, run->checkpoint, table, run->names)
                       : EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu");
}

static embq_status convert_to_tbe(const embq_stored_table *stored, int64_t first_row,
                                  const embq_view *rows, const embq_view *converted) {
  const embq_prepack_source source = {
      .struct_size = sizeof source, .dim = stored->dim, .data = *rows};
  const embq_table_options options = {
      .struct_size = sizeof options, .format = stored->format, .first_row = first_row};
  return cli_reencode(&source, &options, EMBQ_LAYOUT_TBE, converted);
}

static embq_status export_piece(export_run *run, const embq_stored_table *table, int64_t index,
                                int64_t first_row, int64_t count) {
  embq_view rows =
      embq_matrix(NULL, EMBQ_DTYPE_U8, count, embq_stored_row_bytes(table), embq_cpu());
  EMBQ_TRY(embq_buffer_back(&run->stored, &rows));
  EMBQ_TRY(embq_checkpoint_read_rows(run->checkpoint, table, first_row, count, rows.data));
  embq_view converted = rows;
  if (run->form != AS_PACKED) {
    converted.dtype = run->file.tensors[index].dtype;
    converted.columns = run->file.tensors[index].columns;
    EMBQ_TRY(embq_buffer_back(&run->converted, &converted));
    EMBQ_TRY(run->form == AS_FLOAT ? embq_dequantize(&rows, table->format, &converted, NULL)
                                   : convert_to_tbe(table, first_row, &rows, &converted));
  }
  EMBQ_TRY(cli_tensor_file_write(&run->file, index, first_row, &converted));
  return cli_advance(&run->progress, count * rows.columns);
}

static embq_status export_table(export_run *run, int64_t *next) {
  const int64_t index = (*next)++;
  const embq_stored_table *table;
  EMBQ_TRY(embq_checkpoint_find(run->checkpoint, run->file.tensors[index].name, &table));
  for (int64_t first = 0, end; first < table->rows; first = end) {
    end = embq_min(embq_piece_end(table, first, embq_piece_rows(table)), table->rows);
    EMBQ_TRY(export_piece(run, table, index, first, end - first));
  }
  return cli_export_mapping(&run->file, run->checkpoint, table, next);
}

static embq_status export_repository(cli_call *call) {
  if (cli_get(call, "--table") || cli_get(call, "--row-align"))
    return CLI_FAIL_USAGE(
        call,
        "--table and --row-align do not go with --as triton; choose its tables with --features");
  cli_served served = {0};
  embq_status status = cli_served_read(&served, call);
  if (status == EMBQ_OK)
    status = cli_write_repository(&served, cli_get(call, "--output"));
  cli_served_free(&served);
  return status;
}

static embq_status export_all(export_run *run, cli_call *call) {
  static const char *const forms[] = {
      [AS_PACKED] = "packed", [AS_FLOAT] = "float", [AS_TBE] = "tbe", [AS_TRITON] = "triton", NULL};
  static const cli_option served_options[] = {CLI_SERVED_OPTIONS};
  int form = AS_PACKED;
  EMBQ_TRY(cli_get_choice(call, "--as", forms, &form));
  run->form = (export_form)form;
  if (run->form == AS_TRITON)
    return export_repository(call);
  for (int index = 0; index < EMBQ_COUNT_OF(served_options); index++)
    if (cli_get(call, served_options[index].name))
      return CLI_FAIL_USAGE(call, "%s is only for --as triton", served_options[index].name);
  EMBQ_TRY(cli_get_row_align(call, run->form == AS_TBE, &run->row_alignment));
  EMBQ_TRY(cli_rules_read(&run->selection, call, "--table", CLI_PATTERN_FIRST, NULL, 0));
  EMBQ_TRY(embq_checkpoint_salvage(&run->checkpoint, call->operand));
  const embq_manifest *manifest = &run->checkpoint->manifest;
  EMBQ_TRY(cli_tensor_file_plan(&run->file,
                                embq_served_count(manifest) * (1 + CLI_MOST_MAPPING_TENSORS)));
  for (int64_t index = 0; index < embq_served_count(manifest); index++)
    EMBQ_TRY_AS(plan_table(run, &manifest->tables[index]), "table '%s'",
                manifest->tables[index].name);
  EMBQ_TRY(embq_rules_check_matched(&run->selection, "table"));
  EMBQ_TRY(cli_tensor_file_begin(&run->file, call, run->checkpoint, run->metadata));
  for (int64_t next = 0; next < run->file.count;)
    EMBQ_TRY(export_table(run, &next));
  return cli_tensor_file_finish(&run->file);
}

static embq_status run_command(cli_call *call) {
  export_run run = {
      .metadata = json_object(), .names = json_array(), .progress.activity = "exporting"};
  const embq_status status = export_all(&run, call);
  cli_tensor_file_close(&run.file);
  embq_rules_free(&run.selection);
  json_decref(run.metadata);
  json_decref(run.names);
  embq_checkpoint_free(run.checkpoint);
  embq_buffer_free(&run.stored);
  embq_buffer_free(&run.converted);
  return status;
}

const cli_command cli_export = {
    .name = "export",
    .operand = "CKPT",
    .summary =
        "Write a checkpoint's tables to a safetensors file, or a model repository for Triton",
    .details =
        "Each table becomes one tensor, in one of these forms:\n"
        "  packed  U8 [rows, row_bytes], which PyTorch's operators take in int8, int4 and int2\n"
        "  float   F32 [rows, dim], the decoded values\n"
        "  tbe     U8 rows for FBGEMM and TorchRec; at 8 bits this needs int8h, not int8\n"
        "A mapping goes in NAME.mapping_rules, NAME.mapping_keys and NAME.mapping_rows.\n\n"
        "--as triton writes the folder that `embq serve` would, for a Triton of your own. It "
        "holds\n"
        "the backend, and the checkpoint's path. The options from --name on are for that alone.\n\n"
        "Example:\n"
        "  embq export model.embq -o weights.safetensors --as tbe --row-align 16",
    .options =
        (const cli_option[]){
            CLI_OUTPUT_OPTION("FILE", "the safetensors file, or the model repository, to write"),
            {.name = "--as", .value = "FORM", .help = "packed (the default), float, tbe or triton"},
            {.name = "--row-align",
             .value = "1|16",
             .help = "pad tbe rows as FBGEMM does: 1 (the default) on a CPU, 16 on a GPU"},
            {.name = "--table",
             .value = "GLOB",
             .help = "take only the tables that match; may repeat",
             .repeats = true},
            CLI_SERVED_OPTIONS,
            {0}},
    .run = run_command,
};

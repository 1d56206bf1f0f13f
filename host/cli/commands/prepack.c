#include "host/base/text.h"
#include "host/cli/commands/reencode.h"
#include "host/cli/commands/row_note.h"
#include "host/cli/rule_options.h"
#include "host/convert/conversion.h"
#include "host/source/buffer.h"

#include <inttypes.h>

enum { GPU_ROW_ALIGNMENT = 16 };

typedef struct prepack_run {
  cli_convert_request request;
  embq_conversion conversion;
  embq_rules dims;
  embq_layout layout;
  int64_t row_alignment; /* 0 if the user did not say */
  embq_buffer data;
  embq_buffer scale;
  embq_buffer zero_point;
} prepack_run;

static embq_status read_dim(const char *text, int64_t *dim) {
  if (!embq_parse_int64(text, dim) || *dim < 1 || *dim > EMBQ_MAX_DIM)
    return EMBQ_FAIL_ARGUMENT("a dim is a whole number from 1 to %d", EMBQ_MAX_DIM);
  return EMBQ_OK;
}

/* The largest dim whose rows fit in `row_bytes`, or 0. */
static int64_t fullest_dim(embq_format format, int64_t row_bytes) {
  int64_t dim = 0;
  for (int64_t step = EMBQ_MAX_DIM; step > 0; step /= 2)
    if (dim + step <= EMBQ_MAX_DIM && embq_row_bytes(format, dim + step) <= row_bytes)
      dim += step;
  return dim;
}

static embq_status check_row_bytes(const prepack_run *run, const embq_tensor *tensor,
                                   embq_format format, int64_t dim) {
  const int64_t bare = embq_row_bytes(format, dim);
  const bool may_be_padded = run->layout == EMBQ_LAYOUT_TBE && run->row_alignment != 1;
  const int64_t padded = embq_round_up(bare, may_be_padded ? GPU_ROW_ALIGNMENT : 1);
  const int64_t usual = run->row_alignment > 1 ? padded : bare;
  if (bare > 0 && (tensor->columns == usual || tensor->columns == padded))
    return EMBQ_OK;
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "its rows have %" PRId64 " bytes, but %s at dim %" PRId64 " takes %" PRId64,
                   tensor->columns, embq_format_name(format), dim, usual);
}

static embq_status settle_dim(prepack_run *run, const embq_tensor *tensor, embq_format format,
                              int64_t *dim) {
  const embq_rule *rule = embq_rules_find(&run->dims, tensor->name);
  EMBQ_TRY(cli_read_row_note(run->conversion.source, tensor->name, run->layout, format, dim));
  if (run->layout == EMBQ_LAYOUT_CODES)
    *dim = tensor->columns;
  if (rule && *dim && rule->value != *dim)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "its dim is %" PRId64 ", but --dim says %" PRId64, *dim,
                     rule->value);
  if (run->layout == EMBQ_LAYOUT_CODES)
    return EMBQ_OK;
  if (rule)
    *dim = rule->value;
  if (!*dim && run->layout == EMBQ_LAYOUT_TBE && run->row_alignment != 1 &&
      tensor->columns % GPU_ROW_ALIGNMENT == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "its rows of %" PRId64 " bytes may end in padding, so their dim is unknown; "
                     "give --dim, or --row-align 1 if they have no padding",
                     tensor->columns);
  if (!*dim) {
    *dim = embq_max(1, fullest_dim(format, tensor->columns));
    cli_say("%s: no --dim, so taking rows of %" PRId64 " bytes for %s at dim %" PRId64,
            tensor->name, tensor->columns, embq_format_name(format), *dim);
  }
  return check_row_bytes(run, tensor, format, *dim);
}

static embq_status find_parameter(const prepack_run *run, const embq_tensor *codes,
                                  const char *suffix, const embq_tensor **found) {
  EMBQ_TRY(embq_source_find(run->conversion.source, codes->name, suffix, found));
  if (!*found)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s%s' is missing", codes->name, suffix);
  if ((*found)->dtype != EMBQ_DTYPE_F32 || (*found)->rows != codes->rows || (*found)->columns != 1)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is %s, but must be F32 [%" PRId64 "]", (*found)->name,
                     embq_tensor_to_text(*found).text, codes->rows);
  return EMBQ_OK;
}

static embq_status add_table(prepack_run *run, const embq_tensor *tensor, embq_choice choice) {
  EMBQ_TRY(embq_check_stored_layout(choice.format, run->layout));
  if (tensor->dtype != EMBQ_DTYPE_U8 || tensor->rank != 2)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is %s, but codes must be U8 [rows, dim]",
                     embq_tensor_to_text(tensor).text);
  if (run->layout == EMBQ_LAYOUT_CODES) {
    const embq_tensor *parameter;
    EMBQ_TRY(find_parameter(run, tensor, ".scale", &parameter));
    EMBQ_TRY(embq_conversion_use(&run->conversion, parameter, choice));
    EMBQ_TRY(find_parameter(run, tensor, ".zero_point", &parameter));
    EMBQ_TRY(embq_conversion_use(&run->conversion, parameter, choice));
  }
  int64_t dim;
  EMBQ_TRY(settle_dim(run, tensor, choice.format, &dim));
  return embq_conversion_add(&run->conversion, tensor, dim, choice);
}

static embq_status choose_tables(prepack_run *run) {
  const embq_source *source = run->conversion.source;
  for (int64_t index = 0; index < source->count; index++) {
    const embq_tensor *tensor = &source->tensors[index];
    const embq_tensor *scale = NULL; /* it marks codes even if their dtype is wrong */
    if (run->layout == EMBQ_LAYOUT_CODES)
      EMBQ_TRY(embq_source_find(source, tensor->name, ".scale", &scale));
    embq_choice choice = {0};
    if (scale || (tensor->dtype == EMBQ_DTYPE_U8 && tensor->rank == 2))
      EMBQ_TRY(embq_conversion_choose_tensor(&run->conversion, tensor, &choice));
    if (choice.is_selected)
      EMBQ_TRY_AS(add_table(run, tensor, choice), "tensor '%s'", tensor->name);
  }
  EMBQ_TRY(embq_conversion_check(&run->conversion, "2-D U8 tensor"));
  return embq_rules_check_matched(&run->dims, "2-D U8 tensor");
}

static embq_status read_piece(prepack_run *run, const embq_tensor *tensor, int64_t first_row,
                              int64_t rows, embq_prepack_source *piece) {
  const embq_source *source = run->conversion.source;
  EMBQ_TRY(embq_buffer_read_source(&run->data, source, tensor, first_row, rows, &piece->data));
  if (run->layout != EMBQ_LAYOUT_CODES)
    return EMBQ_OK;
  const embq_tensor *parameter;
  EMBQ_TRY(find_parameter(run, tensor, ".scale", &parameter));
  EMBQ_TRY(embq_buffer_read_source(&run->scale, source, parameter, first_row, rows, &piece->scale));
  EMBQ_TRY(find_parameter(run, tensor, ".zero_point", &parameter));
  return embq_buffer_read_source(&run->zero_point, source, parameter, first_row, rows,
                                 &piece->zero_point);
}

static embq_status prepack_piece(void *context, int64_t index, int64_t first_row,
                                 const embq_view *rows) {
  prepack_run *run = context;
  const embq_stored_table *stored = &run->conversion.pending.tables[index];
  embq_prepack_source piece = {
      .struct_size = sizeof piece, .layout = run->layout, .dim = stored->dim};
  EMBQ_TRY(read_piece(run, run->conversion.inputs[index].tensor, first_row, rows->rows, &piece));
  const embq_table_options options = {.struct_size = sizeof options,
                                      .format = stored->format,
                                      .device = run->conversion.options.device,
                                      .name = stored->name,
                                      .first_row = first_row};
  return cli_reencode(&piece, &options, EMBQ_LAYOUT_PACKED, rows);
}

static embq_status prepack(prepack_run *run, cli_call *call) {
  static const char *const layouts[] = {[EMBQ_LAYOUT_PACKED] = "packed",
                                        [EMBQ_LAYOUT_TBE] = "tbe",
                                        [EMBQ_LAYOUT_CODES] = "codes",
                                        NULL};
  int layout = EMBQ_LAYOUT_PACKED;
  EMBQ_TRY(cli_get_choice(call, "--from", layouts, &layout));
  run->layout = (embq_layout)layout;
  embq_format format = EMBQ_FORMAT_INT8;
  EMBQ_TRY(cli_get_format(call, &format));
  EMBQ_TRY(cli_misuse(call, embq_check_stored_layout(format, run->layout)));
  EMBQ_TRY(cli_get_row_align(call, run->layout == EMBQ_LAYOUT_TBE, &run->row_alignment));
  EMBQ_TRY(cli_rules_read(&run->dims, call, "--dim", CLI_VALUE_FIRST, read_dim, 0));
  EMBQ_TRY(cli_convert_request_read(&run->request, call));
  if (run->request.opened.source->checkpoint)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' is a folder that holds a checkpoint already",
                     call->operand);
  EMBQ_TRY(
      embq_conversion_open(&run->conversion, run->request.opened.source, &run->request.options));
  EMBQ_TRY(choose_tables(run));
  return embq_conversion_write(&run->conversion, cli_get(call, "--output"), "prepacking",
                               prepack_piece, run);
}

static embq_status run_command(cli_call *call) {
  prepack_run run = {0};
  const embq_status status = prepack(&run, call);
  embq_conversion_close(&run.conversion);
  cli_convert_request_free(&run.request);
  embq_rules_free(&run.dims);
  embq_buffer_free(&run.data);
  embq_buffer_free(&run.scale);
  embq_buffer_free(&run.zero_point);
  return status;
}

const cli_command cli_prepack = {
    .name = "prepack",
    .operand = "SRC",
    .summary = "Make a checkpoint from rows that are already quantized",
    .details =
        "It takes every 2-D U8 tensor of a file or folder, in one of these layouts:\n"
        "  packed  codes, scale, bias in each row: PyTorch's prepacked weights; or trellis rows\n"
        "  tbe     scale, bias, codes in each row: FBGEMM and TorchRec; their 8-bit is int8h\n"
        "  codes   a code to a byte in NAME, with F32 [rows] NAME.scale and NAME.zero_point\n"
        "Without --dim, every bit of a row is taken to be in use, unless 'embq export' made\n"
        "the file. So give it for padded rows, and for a dim that leaves part of a byte\n"
        "unused, or part of a trellis row's last word.\n\n"
        "Example:\n"
        "  embq prepack weights.safetensors -o model.embq --from tbe --format int4 --dim 128",
    .options =
        (const cli_option[]){
            CLI_CHECKPOINT_OUTPUT_OPTION,
            {.name = "--from", .value = "LAYOUT", .help = "packed, tbe or codes", .required = true},
            {.name = "--format",
             .value = "FORMAT",
             .help = "one of",
             .lists_formats = true,
             .required = true},
            {.name = "--dim",
             .value = "[GLOB=]D",
             .help = "the dim of all tables, or of those that match; may repeat",
             .repeats = true},
            {.name = "--row-align",
             .value = "1|16",
             .help = "what FBGEMM padded tbe rows to: 1 on a CPU, 16 on a GPU"},
            CLI_CONVERSION_OPTIONS,
            {0}},
    .run = run_command,
};

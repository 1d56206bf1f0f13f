#include "host/cli/tensor_file.h"

#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/cli/console.h"

#include <inttypes.h>
#include <stdlib.h>

embq_status cli_tensor_file_plan(cli_tensor_file *file, int64_t capacity) {
  EMBQ_TRY_ALLOC(file->tensors, embq_alloc_array(capacity, sizeof *file->tensors));
  return EMBQ_OK;
}

void cli_tensor_file_add(cli_tensor_file *file, const char *name, embq_dtype dtype, int64_t rows,
                         int64_t columns) {
  file->tensors[file->count++] =
      (embq_tensor){.name = name, .dtype = dtype, .rows = rows, .columns = columns};
}

embq_status cli_spare_inputs(cli_call *call, const embq_checkpoint *checkpoint) {
  const char *path = cli_get(call, "--output");
  static const char *const inputs[] = {"--batch", "--features", "--plan"};
  bool is_input = embq_checkpoint_owns(checkpoint, path);
  for (int index = 0; index < EMBQ_COUNT_OF(inputs); index++) {
    const char *input = cli_get(call, inputs[index]);
    is_input |= input && embq_paths_are_one_file(input, path);
  }
  if (is_input)
    return CLI_FAIL_USAGE(call, "the output '%s' would replace one of the inputs", path);
  return EMBQ_OK;
}

embq_status cli_tensor_file_begin(cli_tensor_file *file, cli_call *call,
                                  const embq_checkpoint *checkpoint, json_t *metadata) {
  EMBQ_TRY(cli_spare_inputs(call, checkpoint));
  EMBQ_TRY(embq_output_open(&file->output, cli_get(call, "--output"), NULL));
  return embq_safetensors_write_header(&file->output.file, file->tensors, file->count, metadata,
                                       false);
}

embq_status cli_tensor_file_write(const cli_tensor_file *file, int64_t index, int64_t first_row,
                                  const embq_view *rows) {
  const int64_t row_bytes = rows->columns * embq_dtype_bytes(rows->dtype);
  return embq_file_write(&file->output.file, file->tensors[index].offset + first_row * row_bytes,
                         rows->data, rows->rows * row_bytes);
}

embq_status cli_tensor_file_finish(cli_tensor_file *file) {
  EMBQ_TRY(embq_output_commit(&file->output));
  int64_t bytes = 0;
  for (int64_t index = 0; index < file->count; index++)
    bytes += file->tensors[index].bytes;
  cli_say("wrote %s: %" PRId64 " tensor%s, %s", file->output.target, file->count,
          embq_plural(file->count), embq_size_to_text(bytes).text);
  return EMBQ_OK;
}

void cli_tensor_file_close(cli_tensor_file *file) {
  embq_output_close(&file->output);
  free(file->tensors);
  *file = (cli_tensor_file){0};
}

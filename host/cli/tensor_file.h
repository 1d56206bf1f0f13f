/* The safetensors file that a command makes from a checkpoint. */
#ifndef EMBQ_CLI_TENSOR_FILE_H
#define EMBQ_CLI_TENSOR_FILE_H

#include "host/checkpoint/read/checkpoint_read.h"
#include "host/cli/command.h"
#include "host/file/output.h"

/* A zeroed one is closed. */
typedef struct cli_tensor_file {
  embq_output output;
  embq_tensor *tensors;
  int64_t count;
} cli_tensor_file;

/* Makes room for up to `capacity` tensors. */
embq_status cli_tensor_file_plan(cli_tensor_file *file, int64_t capacity);

void cli_tensor_file_add(cli_tensor_file *file, const char *name, embq_dtype dtype, int64_t rows,
                         int64_t columns);

/* Fails if writing --output would destroy --batch or a file of the checkpoint. */
embq_status cli_spare_inputs(cli_call *call, const embq_checkpoint *checkpoint);

/* Starts on the path that --output names, if that spares the inputs. */
embq_status cli_tensor_file_begin(cli_tensor_file *file, cli_call *call,
                                  const embq_checkpoint *checkpoint, json_t *metadata);

/* `rows` is contiguous and on the CPU. */
embq_status cli_tensor_file_write(const cli_tensor_file *file, int64_t index, int64_t first_row,
                                  const embq_view *rows);

/* Moves the file into place, and says so. */
embq_status cli_tensor_file_finish(cli_tensor_file *file);

void cli_tensor_file_close(cli_tensor_file *file);

#endif

/* The tables that `quantize` and `eval` take, from a source or a checkpoint alike. */
#ifndef EMBQ_CONVERT_FLOAT_TABLES_H
#define EMBQ_CONVERT_FLOAT_TABLES_H

#include "host/convert/conversion.h"
#include "host/source/buffer.h"

#define CLI_SOURCE_HELP                                                                            \
  "SRC is a safetensors or .npy file, a Hugging Face folder, a folder of the per-rank\n"           \
  "safetensors of torch.distributed.checkpoint, or an embq checkpoint.\n"

/* Opens `path`, and lists the tables that the conversion's options choose. A checkpoint's other
 * tables are drafted too, as they are. */
embq_status cli_choose_float_tables(cli_conversion *conversion, const char *path);

/* Reads rows of a drafted table that has floats, on the CPU. */
embq_status cli_read_floats(const cli_conversion *conversion, cli_buffer *buffer, int64_t index,
                            int64_t first_row, int64_t rows, embq_view *values);

#endif

/* The source that a command's operand names. */
#ifndef EMBQ_CLI_SOURCE_OPTIONS_H
#define EMBQ_CLI_SOURCE_OPTIONS_H

#include "host/cli/command.h"
#include "host/cli/python_reader.h"

#define CLI_SOURCE_OPTIONS                                                                         \
  {.name = "--expect",                                                                             \
   .value = "NAME=ROWSxDIM",                                                                       \
   .help = "fail unless that table has this shape; may repeat",                                    \
   .repeats = true},                                                                               \
  {                                                                                                \
    .name = "--ranks", .value = "N", .help = "fail unless SRC has the files of this many ranks"    \
  }
#define CLI_SOURCE_HELP                                                                            \
  "SRC is a safetensors or .npy file, a Hugging Face folder, a folder of the per-rank\n"           \
  "safetensors of torch.distributed.checkpoint, or an embq checkpoint. The embq that pip\n"        \
  "installs also reads .npz, torch.save, native distributed checkpoints, Parquet, and\n"           \
  "GloVe, fastText and word2vec vectors.\n"

/* A zeroed one is closed. */
typedef struct cli_source {
  embq_source *source;
  cli_python_reader python;
} cli_source;

/* Opens the operand, and holds it to CLI_SOURCE_OPTIONS. The caller closes it also after a failure,
 * and does not move it. */
embq_status cli_source_open(cli_source *opened, cli_call *call);
void cli_source_close(cli_source *opened);

#endif

/* What `quantize` and `prepack` share: streaming a file's tensors into a checkpoint. */
#ifndef EMBQ_CLI_CONVERSION_H
#define EMBQ_CLI_CONVERSION_H

#include "host/cli/command.h"
#include "host/cli/console.h"
#include "host/cli/rules.h"
#include "host/cli/ties.h"
#include "host/io/checkpoint_write.h"

#define CLI_TABLE_OPTION                                                                           \
  {                                                                                                \
    .name = "--table", .value = "GLOB[=FORMAT]",                                                   \
    .help = "take the tensors that match, perhaps in another format; may repeat", .repeats = true  \
  }

/* A zeroed one is closed. */
typedef struct cli_conversion {
  embq_device device;
  embq_format usual_format;
  cli_rules selection;
  embq_safetensors source;
  cli_ties ties;
  embq_stored_table *tables;
  int64_t count;
  const embq_tensor **inputs; /* the main tensor of each table */
  bool *used;                 /* for each tensor of the source */
  cli_progress progress;
  embq_row_producer *produce;
  void *context;
} cli_conversion;

/* Reads --format, --table and --device, and opens the operand. */
embq_status cli_conversion_open(cli_conversion *conversion, cli_call *call);

/* Whether --table, if it was given, takes the tensor under any of its names; and in what format. */
bool cli_conversion_selects(cli_conversion *conversion, const embq_tensor *tensor,
                            embq_format *format);

/* Plans a table with the tensor's names and rows. */
embq_status cli_conversion_add(cli_conversion *conversion, const embq_tensor *tensor, int64_t dim,
                               embq_format format);

/* Keeps a tensor off the list of those left out. */
void cli_conversion_use(cli_conversion *conversion, const embq_tensor *tensor);

/* Lists the tensors that are not used, and fails if there is no table. `wanted` describes one. */
embq_status cli_conversion_check(const cli_conversion *conversion, const char *wanted);

/* Writes the checkpoint that --output names, and says what it holds. */
embq_status cli_conversion_write(cli_conversion *conversion, const cli_call *call,
                                 const char *activity, embq_row_producer *produce, void *context);

void cli_conversion_close(cli_conversion *conversion);

#endif

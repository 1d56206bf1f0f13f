/* Choosing a source's tables, and streaming them into a checkpoint. */
#ifndef EMBQ_CONVERT_CONVERSION_H
#define EMBQ_CONVERT_CONVERSION_H

#include "host/checkpoint/write/checkpoint_write.h"
#include "host/cli/command.h"
#include "host/cli/console.h"
#include "host/convert/rules.h"
#include "host/source/aliases.h"

#define CLI_TABLE_OPTION                                                                           \
  {                                                                                                \
    .name = "--table", .value = "GLOB[=FORMAT]",                                                   \
    .help = "take the tensors that match, perhaps in another format; may repeat", .repeats = true  \
  }
#define CLI_META_OPTION                                                                            \
  {                                                                                                \
    .name = "--meta", .value = "GLOB",                                                             \
    .help = "keep only the shape of the tables that match; may repeat", .repeats = true            \
  }
#define CLI_CONVERSION_OPTIONS                                                                     \
  CLI_TABLE_OPTION, CLI_META_OPTION, CLI_DEVICE_OPTION, CLI_BIND_OPTION, CLI_DISCARD_OPTION

/* The value of a --table that names no format. */
enum { CLI_NO_FORMAT = -1 };

typedef struct cli_input {
  const embq_tensor *tensor; /* the main one; NULL in a checkpoint */
  int64_t row_bytes;
  bool is_settled; /* its format is not for a budget to choose */
} cli_input;

/* A zeroed one is closed. */
typedef struct cli_conversion {
  embq_device device;
  embq_format usual_format;
  cli_rules selection;
  cli_rules meta;
  embq_checkpoint *checkpoint; /* the source, if it is one; otherwise the next three are set */
  embq_source source;
  cli_aliases aliases;
  bool *used; /* for each tensor */
  embq_manifest pending;
  cli_input *inputs; /* for each entry of the pending manifest */
  cli_progress progress;
  embq_row_producer *produce;
  void *context;
} cli_conversion;

/* Reads --format and CLI_CONVERSION_OPTIONS. */
embq_status cli_conversion_read_options(cli_conversion *conversion, cli_call *call);

embq_status cli_conversion_open_tensors(cli_conversion *conversion, const char *path);

/* The pending manifest starts as a copy of it. */
embq_status cli_conversion_open_checkpoint(cli_conversion *conversion, const char *path);

/* What the options say of a table, under any of its names. */
typedef struct cli_choice {
  bool is_selected;
  bool is_meta;
  embq_format format;
  bool has_own_format;
} cli_choice;

embq_status cli_conversion_choose(cli_conversion *conversion, const embq_stored_table *table,
                                  cli_choice *choice);
embq_status cli_conversion_choose_tensor(cli_conversion *conversion, const embq_tensor *tensor,
                                         cli_choice *choice);

/* Plans a table with the tensor's names and rows. */
embq_status cli_conversion_add(cli_conversion *conversion, const embq_tensor *tensor, int64_t dim,
                               cli_choice choice);

/* Keeps a tensor off the list of those left out, and checks that its shards agree. */
embq_status cli_conversion_use(cli_conversion *conversion, const embq_tensor *tensor,
                               cli_choice choice);

/* Lists the tensors that are not used, and fails if there is no table. `wanted` describes one. */
embq_status cli_conversion_check(const cli_conversion *conversion, const char *wanted);

/* Writes the checkpoint that --output names, and says what it holds. `produce` is asked for at most
 * embq_piece_rows at a time. */
embq_status cli_conversion_write(cli_conversion *conversion, cli_call *call, const char *activity,
                                 embq_row_producer *produce, void *context);

void cli_conversion_close(cli_conversion *conversion);

#endif

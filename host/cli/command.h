/* A subcommand: its help, its options, and one call of it. */
#ifndef EMBQ_CLI_COMMAND_H
#define EMBQ_CLI_COMMAND_H

#include "embq/embq.h"
#include "host/base/error.h"

typedef struct cli_option {
  const char *name;  /* such as "--output" */
  const char *value; /* what help calls its value; NULL for a switch */
  const char *help;
  const char *short_name;
  bool required;
  bool repeats;
  bool lists_formats; /* after its help */
} cli_option;

typedef struct cli_setting {
  const cli_option *option;
  const char *value;
} cli_setting;

typedef struct cli_call {
  const char *operand; /* the first of the operands */
  const char **operands;
  int operand_count;
  cli_setting *settings; /* in the order given */
  int setting_count;
  bool wants_help;
  bool misused;  /* the failure is in how the command was called, not in the data */
  int exit_code; /* if not 0, it stands in place of the usual one */
} cli_call;

enum { CLI_ANY_NUMBER = -1 };

typedef struct cli_command {
  const char *name;
  const char *operand;  /* what help calls it; NULL if there is none */
  int further_operands; /* how many must follow the first, or CLI_ANY_NUMBER */
  const char *summary;
  const char *details;
  const cli_option *options; /* ends with a zeroed one */
  embq_status (*run)(cli_call *call);
} cli_command;

#define CLI_DEVICE_OPTION                                                                          \
  {                                                                                                \
    .name = "--device", .value = "DEVICE",                                                         \
    .help = "auto (the default: a GPU if there is one), cpu, cuda:N or meta"                       \
  }
#define CLI_BIND_OPTION                                                                            \
  { .name = "--bind", .help = "keep threads and buffers on the CPUs and memory nearest the GPU" }
#define CLI_DISCARD_OPTION                                                                         \
  { .name = "--discard-stored-rows", .help = "let meta tables replace rows that the output holds" }
#define CLI_SHARD_OPTION                                                                           \
  {                                                                                                \
    .name = "--shard", .value = "KIND",                                                            \
    .help = "auto (the default: by row), row, column, table or replicate"                          \
  }
#define CLI_FILL_OPTION                                                                            \
  {                                                                                                \
    .name = "--fill", .value = "FILL",                                                             \
    .help = "what new rows hold: zero (the default), or the old rows' mean"                        \
  }
#define CLI_MAP_OPTION                                                                             \
  { .name = "--map", .help = "serve tables from the mapped files, on the CPU" }
#define CLI_PREFETCH_OPTION                                                                        \
  { .name = "--prefetch", .help = "with --map: ask for all of a batch's pages before reading any" }
#define CLI_HOT_OPTION                                                                             \
  {                                                                                                \
    .name = "--hot", .value = "SIZE",                                                              \
    .help = "keep the rows in host memory, and hot ones in this much of each GPU"                  \
  }
#define CLI_CHECKPOINT_OUTPUT_OPTION                                                               \
  CLI_OUTPUT_OPTION("CKPT", "the checkpoint folder to write or replace")
#define CLI_OUTPUT_OPTION(kind, text)                                                              \
  { .name = "--output", .short_name = "-o", .value = (kind), .help = (text), .required = true }
#define CLI_JSON_OPTION                                                                            \
  { .name = "--json", .help = "print JSON" }

/* It ends with NULL. */
extern const char *const cli_method_names[];

/* The caller frees the call, also after a failure. */
embq_status cli_parse(const cli_command *command, int count, char **words, cli_call *call);
void cli_call_free(cli_call *call);

void cli_print_help(const char *program, const cli_command *command);

/* Marks a failure as a wrong call, and passes `status` through. */
static inline embq_status cli_misuse(cli_call *call, embq_status status) {
  call->misused |= status != EMBQ_OK;
  return status;
}

#define CLI_FAIL_USAGE(call, ...) cli_misuse(call, EMBQ_FAIL_ARGUMENT(__VA_ARGS__))

/* An option's value; "" for a switch; NULL if it was not given. */
const char *cli_get(const cli_call *call, const char *name);

/* Parses the words between commas into `items`, which has room for strlen(given) + 1. */
typedef embq_status cli_item_parser(const char *word, void *items, int64_t index);
embq_status cli_read_list(cli_call *call, const char *given, cli_item_parser *parse, void *items,
                          int64_t *count);

/* The next seven leave the result alone if the option was not given. */

/* `choices` ends with NULL. */
embq_status cli_get_choice(cli_call *call, const char *name, const char *const *choices,
                           int *choice);
embq_status cli_get_integer(cli_call *call, const char *name, int64_t least, int64_t most,
                            int64_t *value);
embq_status cli_get_format(cli_call *call, embq_format *format);
/* Reads --formats, a list with commas. The caller frees it, also after a failure. */
embq_status cli_get_formats(cli_call *call, embq_format **formats, int64_t *count);
embq_status cli_get_method(cli_call *call, embq_method *method);
embq_status cli_get_size(cli_call *call, const char *name, int64_t *bytes);
embq_status cli_get_fill(cli_call *call, embq_fill *fill);

/* Reads --row-align, giving 0 if it was not given. It is only for the TBE layout. */
embq_status cli_get_row_align(cli_call *call, bool tbe, int64_t *alignment);

/* Reads --shard. Stored rows are never replicated, so that keeps tables whole. */
embq_status cli_get_shard_kind(cli_call *call, embq_shard_kind *kind);

/* What --discard-stored-rows asks for. */
uint64_t cli_get_save_flags(const cli_call *call);

/* Reads --device and checks that it is usable. With --map, `auto` is the CPU. */
embq_status cli_get_device(cli_call *call, embq_device *device);

/* Reads --devices, which need not be present. The caller frees the list, also after a failure. */
embq_status cli_get_devices(cli_call *call, embq_device **devices, int32_t *count);

/* The same as cli_get_device for a command that works on that device alone, and so heeds --bind by
 * binding itself. */
embq_status cli_use_device(cli_call *call, embq_device *device);

#endif

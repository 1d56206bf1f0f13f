/* Options that give a value to the tables whose names match a pattern. */
#ifndef EMBQ_CLI_RULE_OPTIONS_H
#define EMBQ_CLI_RULE_OPTIONS_H

#include "host/cli/command.h"
#include "host/cli/console.h"
#include "host/cli/source_options.h"
#include "host/convert/rules.h"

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
#define CLI_MAPPING_OPTIONS                                                                        \
  {.name = "--keys",                                                                               \
   .value = "[GLOB=]TENSOR",                                                                       \
   .help = "the tensor that has each row's key; may repeat",                                       \
   .repeats = true},                                                                               \
      {.name = "--remap",                                                                          \
       .value = "[GLOB=]TENSOR",                                                                   \
       .help = "the tensor that has each id's row, or -1 if it was pruned; may repeat",            \
       .repeats = true},                                                                           \
      {.name = "--mapping",                                                                        \
       .value = "KIND",                                                                            \
       .help = "modulo or floor_modulo for the other tables; none drops the source's"},            \
  {                                                                                                \
    .name = "--unknown", .value = "error|skip|ROW",                                                \
    .help = "what a lookup does with a key that its table lacks"                                   \
  }
#define CLI_DELTA_OPTION                                                                           \
  {                                                                                                \
    .name = "--delta",                                                                             \
    .help = "add only the rows and keys that differ to the checkpoint that is there"               \
  }
#define CLI_CONVERSION_OPTIONS                                                                     \
  CLI_TABLE_OPTION, CLI_META_OPTION, CLI_MAPPING_OPTIONS, CLI_DELTA_OPTION, CLI_DEVICE_OPTION,     \
      CLI_BIND_OPTION, CLI_DISCARD_OPTION, CLI_SOURCE_OPTIONS

/* Reads a rule's value. */
typedef embq_status cli_rule_reader(const char *text, int64_t *value);

typedef enum cli_rule_form {
  CLI_PATTERN_FIRST, /* PATTERN[=VALUE] */
  CLI_VALUE_FIRST    /* [PATTERN=]VALUE; a value alone is for every table that has no other */
} cli_rule_form;

/* Reads every setting of `option`. A rule without a value gets `fallback`. With no `read_value`, a
 * rule is all pattern. */
embq_status cli_rules_read(embq_rules *rules, cli_call *call, const char *option,
                           cli_rule_form form, cli_rule_reader *read_value, int64_t fallback);

/* Every value of an option that repeats. The caller frees the list, also after a failure. */
embq_status cli_get_all(const cli_call *call, const char *option, const char ***values,
                        int64_t *count);

/* What a command that converts is asked. A zeroed one is empty. */
typedef struct cli_convert_request {
  embq_convert_options options;
  cli_source opened;
  embq_rules selection; /* the options point into the rest */
  embq_table_rule *tables;
  const char **meta_patterns;
  embq_mapping_rule *mappings;
  embq_format *formats;
  cli_progress progress;
  embq_progress watcher;
} cli_convert_request;

/* Reads --format and CLI_CONVERSION_OPTIONS, and opens the source. */
embq_status cli_convert_request_read(cli_convert_request *request, cli_call *call);
void cli_convert_request_free(cli_convert_request *request);

#endif

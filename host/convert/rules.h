/* Options that give a value to the tables whose names match a pattern. */
#ifndef EMBQ_CONVERT_RULES_H
#define EMBQ_CONVERT_RULES_H

#include "host/checkpoint/manifest/manifest.h"
#include "host/cli/command.h"

typedef struct cli_rule {
  char *pattern;
  int64_t value;
  bool matched;
} cli_rule;

/* A zeroed one is empty. */
typedef struct cli_rules {
  const char *option;
  cli_rule *rules;
  int count;
} cli_rules;

/* Reads a rule's value. */
typedef embq_status cli_rule_reader(const char *text, int64_t *value);

typedef enum cli_rule_form {
  CLI_PATTERN_FIRST, /* PATTERN[=VALUE] */
  CLI_VALUE_FIRST    /* [PATTERN=]VALUE; a value alone is for every table that has no other */
} cli_rule_form;

/* Reads every setting of `option`. A rule without a value gets `fallback`. With no `read_value`, a
 * rule is all pattern. */
embq_status cli_rules_read(cli_rules *rules, cli_call *call, const char *option, cli_rule_form form,
                           cli_rule_reader *read_value, int64_t fallback);

/* The rule that spells `name` exactly, else the last that matches it, else NULL. */
const cli_rule *cli_rules_find(cli_rules *rules, const char *name);

/* The same over all of a table's names. It fails if two are spelt out with different values. */
embq_status cli_rules_find_any_name(cli_rules *rules, const embq_stored_table *table,
                                    const cli_rule **rule);

/* Fails if a pattern has matched nothing, which is likely a typing mistake. `kind` says what the
 * names were. */
embq_status cli_rules_check_matched(const cli_rules *rules, const char *kind);

void cli_rules_free(cli_rules *rules);

#endif

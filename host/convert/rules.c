#include "host/convert/rules.h"

#include "host/base/memory.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static embq_status read_rule(cli_rule *rule, const char *text, cli_rule_form form,
                             cli_rule_reader *read_value) {
  const char *equals = read_value ? strrchr(text, '=') : NULL;
  if (!equals && read_value && form == CLI_VALUE_FIRST)
    return read_value(text, &rule->value);
  EMBQ_TRY_ALLOC(rule->pattern, embq_copy_text(text));
  if (!equals)
    return EMBQ_OK;
  rule->pattern[equals - text] = '\0';
  const embq_status status = read_value(equals + 1, &rule->value);
  if (status != EMBQ_OK && form == CLI_PATTERN_FIRST)
    embq_prefix_error("what follows the last '=' is a format, so a name with '=' needs one too");
  return status;
}

embq_status cli_rules_read(cli_rules *rules, cli_call *call, const char *option, cli_rule_form form,
                           cli_rule_reader *read_value, int64_t fallback) {
  *rules = (cli_rules){.option = option};
  EMBQ_TRY_ALLOC(rules->rules, embq_alloc_array(call->setting_count, sizeof *rules->rules));
  for (int index = 0; index < call->setting_count; index++) {
    const cli_setting *setting = &call->settings[index];
    if (strcmp(setting->option->name, option) != 0)
      continue;
    cli_rule *rule = &rules->rules[rules->count++];
    rule->value = fallback;
    EMBQ_TRY_AS(cli_misuse(call, read_rule(rule, setting->value, form, read_value)), "%s %s",
                option, setting->value);
  }
  return EMBQ_OK;
}

enum { NO_MATCH, FOR_ALL, BY_PATTERN, EXACT };

static int strength(const cli_rule *rule, const char *name) {
  if (!rule->pattern)
    return FOR_ALL;
  if (strcmp(rule->pattern, name) == 0)
    return EXACT;
  return fnmatch(rule->pattern, name, 0) == 0 ? BY_PATTERN : NO_MATCH;
}

const cli_rule *cli_rules_find(cli_rules *rules, const char *name) {
  const cli_rule *best = NULL;
  int best_strength = FOR_ALL;
  for (int index = 0; index < rules->count; index++) {
    const int found = strength(&rules->rules[index], name);
    rules->rules[index].matched |= found != NO_MATCH;
    if (found >= best_strength) {
      best = &rules->rules[index];
      best_strength = found;
    }
  }
  return best;
}

embq_status cli_rules_find_any_name(cli_rules *rules, const embq_stored_table *table,
                                    const cli_rule **rule) {
  *rule = cli_rules_find(rules, table->name);
  int best = *rule ? strength(*rule, table->name) : NO_MATCH;
  for (int64_t alias = 0; alias < table->alias_count; alias++) {
    const cli_rule *other = cli_rules_find(rules, table->aliases[alias]);
    const int found = other ? strength(other, table->aliases[alias]) : NO_MATCH;
    if (*rule && other && found == EXACT && best == EXACT && other->value != (*rule)->value)
      return EMBQ_FAIL_ARGUMENT("'%s' and '%s' are one table, but %s sets them apart",
                                (*rule)->pattern, other->pattern, rules->option);
    if (found > best || (found == best && other && other > *rule)) {
      *rule = other;
      best = found;
    }
  }
  return EMBQ_OK;
}

embq_status cli_rules_check_matched(const cli_rules *rules, const char *kind) {
  for (int index = 0; index < rules->count; index++)
    if (rules->rules[index].pattern && !rules->rules[index].matched)
      return EMBQ_FAIL_ARGUMENT("%s '%s' matches no %s; 'embq inspect' lists a file's tensors",
                                rules->option, rules->rules[index].pattern, kind);
  return EMBQ_OK;
}

void cli_rules_free(cli_rules *rules) {
  for (int index = 0; index < rules->count; index++)
    free(rules->rules[index].pattern);
  free(rules->rules);
  *rules = (cli_rules){0};
}

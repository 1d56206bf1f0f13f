#include "host/convert/rules.h"

#include "host/base/error.h"
#include "host/base/memory.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

embq_status embq_rules_add(embq_rules *rules, const char *pattern, int64_t value) {
  EMBQ_TRY_ALLOC_MORE(rules->rules, rules->count + 1, &rules->capacity);
  embq_rule *rule = &rules->rules[rules->count++];
  *rule = (embq_rule){.value = value};
  if (pattern)
    EMBQ_TRY_ALLOC(rule->pattern, embq_copy_text(pattern));
  return EMBQ_OK;
}

enum { NO_MATCH, FOR_ALL, BY_PATTERN, EXACT };

static int strength(const embq_rule *rule, const char *name) {
  if (!rule->pattern)
    return FOR_ALL;
  if (strcmp(rule->pattern, name) == 0)
    return EXACT;
  return fnmatch(rule->pattern, name, 0) == 0 ? BY_PATTERN : NO_MATCH;
}

const embq_rule *embq_rules_find(embq_rules *rules, const char *name) {
  const embq_rule *best = NULL;
  int best_strength = FOR_ALL;
  for (int64_t index = 0; index < rules->count; index++) {
    const int found = strength(&rules->rules[index], name);
    rules->rules[index].matched |= found != NO_MATCH;
    if (found >= best_strength) {
      best = &rules->rules[index];
      best_strength = found;
    }
  }
  return best;
}

embq_status embq_rules_find_any_name(embq_rules *rules, const embq_stored_table *table,
                                     const embq_rule **rule) {
  *rule = embq_rules_find(rules, table->name);
  int best = *rule ? strength(*rule, table->name) : NO_MATCH;
  for (int64_t alias = 0; alias < table->alias_count; alias++) {
    const embq_rule *other = embq_rules_find(rules, table->aliases[alias]);
    const int found = other ? strength(other, table->aliases[alias]) : NO_MATCH;
    if (*rule && other && found == EXACT && best == EXACT && other->value != (*rule)->value)
      return EMBQ_FAIL_ARGUMENT("'%s' and '%s' are one table, but %s sets them apart",
                                (*rule)->pattern, other->pattern, rules->label);
    if (found > best || (found == best && other && other > *rule)) {
      *rule = other;
      best = found;
    }
  }
  return EMBQ_OK;
}

embq_status embq_rules_check_matched(const embq_rules *rules, const char *kind) {
  for (int64_t index = 0; index < rules->count; index++)
    if (rules->rules[index].pattern && !rules->rules[index].matched)
      return EMBQ_FAIL_ARGUMENT("%s '%s' matches no %s; 'embq inspect' lists a file's tensors",
                                rules->label, rules->rules[index].pattern, kind);
  return EMBQ_OK;
}

void embq_rules_free(embq_rules *rules) {
  for (int64_t index = 0; index < rules->count; index++)
    free(rules->rules[index].pattern);
  free(rules->rules);
  *rules = (embq_rules){0};
}

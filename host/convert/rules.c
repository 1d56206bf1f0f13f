#include "host/convert/rules.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/wording.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

embq_status embq_rules_add(embq_rules *rules, const char *pattern, int64_t value) {
  EMBQ_TRY_ALLOC_MORE(rules->rules, rules->count + 1, &rules->capacity);
  /* NOLINTNEXTLINE(bugprone-sizeof-expression): it is an array of pointers */
  EMBQ_TRY_ALLOC_MORE(rules->by_text, rules->count + 1, &rules->index_capacity);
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

static bool is_plain(const embq_rule *rule) {
  return rule->pattern && !strpbrk(rule->pattern, "*?[\\");
}

static int plain_ones_by_text(const void *left, const void *right) {
  const embq_rule *a = *(embq_rule *const *)left;
  const embq_rule *b = *(embq_rule *const *)right;
  return is_plain(a) && is_plain(b) ? strcmp(a->pattern, b->pattern) : is_plain(b) - is_plain(a);
}

static void make_index(embq_rules *rules) {
  for (int64_t index = 0; index < rules->count; index++) {
    rules->by_text[index] = &rules->rules[index];
    rules->plain_count += is_plain(&rules->rules[index]);
  }
  if (rules->count > 0)
    qsort(rules->by_text, (size_t)rules->count, sizeof(embq_rule *), plain_ones_by_text);
  rules->is_indexed = true;
}

typedef struct search {
  const char *name;
  const embq_rule *best;
  int strength;
} search;

static bool consider(search *work, embq_rule *rule) {
  const int found = strength(rule, work->name);
  rule->matched |= found != NO_MATCH;
  if (found > work->strength || (found == work->strength && work->best && rule > work->best))
    *work = (search){work->name, rule, found};
  return found != NO_MATCH;
}

const embq_rule *embq_rules_find(embq_rules *rules, const char *name) {
  if (!rules->is_indexed)
    make_index(rules);
  int64_t low = 0;
  for (int64_t high = rules->plain_count; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (strcmp(rules->by_text[middle]->pattern, name) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  search work = {name, NULL, NO_MATCH};
  while (low < rules->plain_count && consider(&work, rules->by_text[low]))
    low++;
  for (int64_t index = rules->plain_count; index < rules->count; index++)
    (void)consider(&work, rules->by_text[index]);
  return work.best;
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
      return EMBQ_FAIL_ARGUMENT("%s '%s' matches no %s%s", rules->label,
                                rules->rules[index].pattern, kind,
                                embq_worded("", "; 'embq inspect' lists a file's tensors", ""));
  return EMBQ_OK;
}

void embq_rules_free(embq_rules *rules) {
  for (int64_t index = 0; index < rules->count; index++)
    free(rules->rules[index].pattern);
  free(rules->rules);
  free(rules->by_text);
  *rules = (embq_rules){0};
}

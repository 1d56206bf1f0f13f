/* Rules that give a value to the tables whose names match a pattern. */
#ifndef EMBQ_CONVERT_RULES_H
#define EMBQ_CONVERT_RULES_H

#include "host/checkpoint/manifest/manifest.h"

typedef struct embq_rule {
  char *pattern;
  int64_t value;
  bool matched;
} embq_rule;

/* A zeroed one is empty. */
typedef struct embq_rules {
  const char *label; /* what messages call a rule */
  embq_rule *rules;
  int64_t count;
  int64_t capacity;
  /* Made at the first search, so that thousands of plain names are not each tried on every table.
   */
  bool is_indexed;
  embq_rule **by_text; /* those with no wildcards, sorted, and then the others */
  int64_t plain_count;
  int64_t index_capacity;
} embq_rules;

/* Only before the first search. It copies the pattern. With NULL, the rule is for every table that
 * has no other. */
embq_status embq_rules_add(embq_rules *rules, const char *pattern, int64_t value);

/* The rule that spells `name` exactly, else the last that matches it, else NULL. */
const embq_rule *embq_rules_find(embq_rules *rules, const char *name);

/* The same over all of a table's names. It fails if two are spelt out with different values. */
embq_status embq_rules_find_any_name(embq_rules *rules, const embq_stored_table *table,
                                     const embq_rule **rule);

/* Fails if a pattern has matched nothing, which is likely a typing mistake. `kind` says what the
 * names were. */
embq_status embq_rules_check_matched(const embq_rules *rules, const char *kind);

void embq_rules_free(embq_rules *rules);

#endif

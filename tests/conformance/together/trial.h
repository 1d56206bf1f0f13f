/* A made-up job that uses some of embq's features at once, and what docs/combining.md says of it.
 */
#ifndef EMBQ_TESTS_TRIAL_H
#define EMBQ_TESTS_TRIAL_H

#include "tests/support/hot.h"
#include "tests/support/training.h"

typedef enum trait {
  WITH_KEYS = 1 << 0,
  WITH_DELTAS = 1 << 1,
  WITH_HOT_ROWS = 1 << 2,
  WITH_TRELLIS = 1 << 3,
  WITH_UNEVEN = 1 << 4,
  WITH_OPTIMIZER = 1 << 5,
  WITH_VIEW = 1 << 6,
  WITH_META = 1 << 7,
  WITH_MAPPED = 1 << 8,
  WITH_SHARDS = 1 << 9,
  WITH_COLUMNS = 1 << 10,
  WITH_GROUPS = 1 << 11,
  ON_CPU = 1 << 12,
  ON_GPU = 1 << 13,
  ON_RANKS = WITH_SHARDS | WITH_COLUMNS | WITH_GROUPS
} trait;

enum { TRIAL_TABLES = 2, TRIAL_SAMPLES = 4, TRIAL_BAG = 5, TRIAL_RANKS = 4 };

/* A table as one save has it. The handle is on the CPU. */
typedef struct saved_table {
  const char *name;
  test_table rows;
  const test_mapping *mapping;
} saved_table;

typedef struct trial {
  unsigned traits;
  uint64_t seed;
  int32_t ranks;
  saved_table saves[2]
                   [TRIAL_TABLES]; /* before and after the delta; the first table has the traits */
  embq_plan_table placed[TRIAL_TABLES];
  embq_plan_options planning;
} trial;

/* For the target. It has the given traits, and about half of the others that bring no conflict. */
trial draw_trial(unsigned traits, uint64_t seed);

bool has_conflict(const trial *job);

/* Whether the message gives the reason for one of its conflicts. */
bool explains_conflict(const trial *job, const char *message);

#endif

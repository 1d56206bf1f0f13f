/* Choosing which rows are hot, from samples of the rows that lookups have used.
 *
 * Each row has a count, which is halved now and then so that old uses fade. A sampled row takes the
 * place of the least counted one in its set, if its own count is greater. Unlike LRU, it therefore
 * moves few rows once the hot ones have settled. */
#ifndef EMBQ_HOT_POLICY_H
#define EMBQ_HOT_POLICY_H

#include "embq/status.h"
#include "host/format/hot_image.h"

/* A zeroed one is closed. */
typedef struct embq_hot_policy {
  int64_t rows;
  uint32_t sets;
  uint8_t *counts; /* for each row */
  uint32_t *tags;  /* these two for each slot */
  uint8_t *has_changed;
  int64_t hot_rows;
  int64_t until_halving; /* in samples */
} embq_hot_policy;

embq_status embq_hot_policy_open(embq_hot_policy *policy, int64_t rows, int64_t sets);
void embq_hot_policy_close(embq_hot_policy *policy);

static inline int64_t embq_slot_count(const embq_hot_policy *policy) {
  return (int64_t)policy->sets * EMBQ_SET_SLOTS;
}

bool embq_is_hot(const embq_hot_policy *policy, uint32_t row);

/* It skips any EMBQ_NO_TAG. */
void embq_learn_from(embq_hot_policy *policy, const uint32_t *samples, int64_t count);

/* Forgets all, and makes hot those of `rows` that it has, counting from `first_row`. */
void embq_start_from(embq_hot_policy *policy, const int64_t *rows, int64_t count,
                     int64_t first_row);

/* Counts the slots that have changed since the last time, and lists them in any `changes`. */
int64_t embq_take_changes(embq_hot_policy *policy, embq_slot_change *changes);

/* For changes that could not be made. */
void embq_empty_slots(embq_hot_policy *policy, const embq_slot_change *changes, int64_t count);

#endif

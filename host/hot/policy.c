#include "host/hot/policy.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"

#include <stdlib.h>
#include <string.h>

enum {
  SLOT_SAMPLES = 32,  /* between two halvings */
  SAMPLE_ROWS = 16,   /* the most rows that halving may visit for each sample */
  STARTING_COUNT = 4, /* so that no single use pushes a given row out */
  SAMPLES_AHEAD = 16
};

static int64_t halving_period(const embq_hot_policy *policy) {
  return embq_max(SLOT_SAMPLES * embq_slot_count(policy), policy->rows / SAMPLE_ROWS);
}

embq_status embq_hot_policy_open(embq_hot_policy *policy, int64_t rows, int64_t sets) {
  *policy = (embq_hot_policy){.rows = rows, .sets = (uint32_t)sets};
  const int64_t slots = embq_slot_count(policy);
  policy->until_halving = halving_period(policy);
  EMBQ_TRY_ALLOC(policy->counts, embq_alloc_array(rows, 1));
  EMBQ_TRY_ALLOC(policy->has_changed, embq_alloc_array(slots, 1));
  EMBQ_TRY_ALLOC(policy->tags, embq_alloc_array(slots, sizeof *policy->tags));
  memset(policy->tags, 0xff, (size_t)slots * sizeof *policy->tags);
  return EMBQ_OK;
}

void embq_hot_policy_close(embq_hot_policy *policy) {
  free(policy->counts);
  free(policy->has_changed);
  free(policy->tags);
}

static uint32_t *set_of(const embq_hot_policy *policy, uint32_t row) {
  return policy->tags + (int64_t)embq_set_of(row, policy->sets) * EMBQ_SET_SLOTS;
}

bool embq_is_hot(const embq_hot_policy *policy, uint32_t row) {
  const uint32_t *set = set_of(policy, row);
  bool is_hot = false;
  for (int way = 0; way < EMBQ_SET_SLOTS; way++)
    is_hot |= set[way] == row;
  return is_hot;
}

static void retag(embq_hot_policy *policy, uint32_t *tag, uint32_t row) {
  policy->hot_rows += (row != EMBQ_NO_TAG) - (*tag != EMBQ_NO_TAG);
  policy->has_changed[tag - policy->tags] |= *tag != row;
  *tag = row;
}

static void offer(embq_hot_policy *policy, uint32_t row) {
  if (embq_is_hot(policy, row))
    return;
  uint32_t *set = set_of(policy, row);
  uint32_t *victim = NULL;
  int least = policy->counts[row];
  for (uint32_t *tag = set; tag < set + EMBQ_SET_SLOTS; tag++) {
    const int count = *tag == EMBQ_NO_TAG ? -1 : policy->counts[*tag];
    victim = count < least ? tag : victim;
    least = count < least ? count : least;
  }
  if (victim)
    retag(policy, victim, row);
}

static void count_use(embq_hot_policy *policy, uint32_t row) {
  uint8_t *counts = policy->counts;
  counts[row] += counts[row] < UINT8_MAX;
  if (--policy->until_halving > 0)
    return;
  for (uint8_t *end = counts + policy->rows; counts < end; counts++)
    *counts /= 2;
  policy->until_halving = halving_period(policy);
}

/* All are counted first, so that no row comes and goes within one refresh. */
void embq_learn_from(embq_hot_policy *policy, const uint32_t *samples, int64_t count) {
  for (int64_t index = 0; index < count; index++)
    if (samples[index] != EMBQ_NO_TAG)
      count_use(policy, samples[index]);
  for (int64_t index = 0; index < count; index++) {
    __builtin_prefetch(set_of(policy, samples[embq_min(index + SAMPLES_AHEAD, count - 1)]));
    if (samples[index] != EMBQ_NO_TAG)
      offer(policy, samples[index]);
  }
}

void embq_start_from(embq_hot_policy *policy, const int64_t *rows, int64_t count,
                     int64_t first_row) {
  memset(policy->counts, 0, (size_t)policy->rows);
  for (int64_t slot = 0; slot < embq_slot_count(policy); slot++)
    retag(policy, &policy->tags[slot], EMBQ_NO_TAG);
  for (int64_t index = 0; index < count; index++) {
    const int64_t row = rows[index] - first_row;
    if (row < 0 || row >= policy->rows)
      continue;
    policy->counts[row] = STARTING_COUNT;
    offer(policy, (uint32_t)row);
  }
}

int64_t embq_take_changes(embq_hot_policy *policy, embq_slot_change *changes) {
  uint8_t *end = policy->has_changed + embq_slot_count(policy);
  int64_t count = 0;
  for (uint8_t *flag = policy->has_changed; (flag = memchr(flag, 1, (size_t)(end - flag)));
       *flag = 0, count++) {
    const uint32_t slot = (uint32_t)(flag - policy->has_changed);
    if (changes)
      changes[count] = (embq_slot_change){slot, policy->tags[slot]};
  }
  return count;
}

void embq_empty_slots(embq_hot_policy *policy, const embq_slot_change *changes, int64_t count) {
  for (int64_t index = 0; index < count; index++)
    retag(policy, &policy->tags[changes[index].slot], EMBQ_NO_TAG);
}

/* Refusing each of a call's allocations in turn. */
#ifndef EMBQ_TESTS_STRESS_STARVING_H
#define EMBQ_TESTS_STRESS_STARVING_H

#include "tests/stress/ledger.h"
#include "tests/support/target.h"

typedef struct starving {
  const char *call;
  int64_t successes;
  bool lasting;
  bool is_over;
  ledger before;
} starving;

void begin_attempt(starving *state);

/* Judges the attempt, and says whether it succeeded. */
bool end_attempt(starving *state, embq_status status);

/* Makes `attempt` with its first allocation refused, then its second, and so on until it needs no
 * more; and then again with every later allocation refused too. A refusal must give
 * EMBQ_ERROR_MEMORY and take nothing, unless the call can do without, as it can a helper thread.
 * `if_failed` asserts that nothing has changed. `if_done` asserts the result, and undoes it. */
#define STARVE(attempt, if_failed, if_done)                                                        \
  for (starving state_ = {.call = #attempt}; !state_.is_over; expect_holdings(&state_.before)) {   \
    begin_attempt(&state_);                                                                        \
    if (end_attempt(&state_, attempt)) {                                                           \
      if_done;                                                                                     \
      continue;                                                                                    \
    }                                                                                              \
    { if_failed; }                                                                                 \
  }

/* The same for a call that makes `handle`. */
#define STARVE_MAKING(handle, call, if_done) STARVE(call, cr_assert_null(handle), if_done)

/* For a call that promises to allocate nothing, and so cannot run out. */
#define TAKES_NOTHING(call)                                                                        \
  do {                                                                                             \
    const int64_t before_ = read_ledger().requests;                                                \
    OK(call);                                                                                      \
    cr_assert(read_ledger().requests == before_, "%s allocates", #call);                           \
  } while (0)

/* Allocations do not depend on the CPU's kernels. */
#define STRESS(name)                                                                               \
  static void case_##name(void);                                                                   \
  Test(cpu, name) {                                                                                \
    case_##name();                                                                                 \
  }                                                                                                \
  GPU_CASE(name)

#endif

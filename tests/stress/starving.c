#include "tests/stress/starving.h"

#include "host/base/error.h"

void begin_attempt(starving *state) {
  trying("%.150s, refusing allocation %ld%s", state->call, state->successes,
         state->lasting ? " and the rest" : "");
  embq_set_error("no error");
  state->before = read_ledger();
  start_refusing(state->successes, state->lasting);
}

bool end_attempt(starving *state, embq_status status) {
  const char *refused = stop_refusing();
  if (!refused)
    OK(status);
  else if (status != EMBQ_OK)
    FAILS(status, EMBQ_ERROR_MEMORY, "memory");
  state->successes = refused ? state->successes + 1 : 0;
  state->is_over = !refused && state->lasting;
  state->lasting |= !refused;
  return status == EMBQ_OK;
}

#include "host/triton/gate.h"

static bool pass(triton_gate *gate, bool pauses, int64_t deadline_ns) {
  triton_lock(&gate->monitor);
  const int64_t turn = gate->arrivals++;
  while (!gate->is_jammed &&
         (turn != gate->passes || gate->is_paused || (pauses && gate->lookups > 0)))
    if (!triton_wait(&gate->monitor, deadline_ns))
      gate->is_jammed = true;
  const bool has_passed = !gate->is_jammed;
  gate->passes++;
  gate->lookups += has_passed && !pauses;
  gate->is_paused |= pauses;
  triton_notify_and_unlock(&gate->monitor);
  return has_passed;
}

bool triton_begin_lookup(triton_gate *gate, int64_t timeout_ms) {
  return pass(gate, false, triton_deadline_after(timeout_ms));
}

void triton_end_lookup(triton_gate *gate) {
  triton_lock(&gate->monitor);
  gate->lookups--;
  triton_notify_and_unlock(&gate->monitor);
}

void triton_pause_lookups(triton_gate *gate) {
  (void)pass(gate, true, TRITON_NEVER);
}

void triton_resume_lookups(triton_gate *gate, bool jams) {
  triton_lock(&gate->monitor);
  gate->is_paused = false;
  gate->is_jammed |= jams;
  triton_notify_and_unlock(&gate->monitor);
}

/* Keeps lookups apart from the steps of a refresh. Lookups may pass together, and each step goes
 * alone. All go in the order in which they came, so neither kind can starve the other. */
#ifndef EMBQ_TRITON_GATE_H
#define EMBQ_TRITON_GATE_H

#include "host/triton/monitor.h"

typedef struct triton_gate {
  triton_monitor monitor;
  int64_t arrivals;
  int64_t passes;
  int32_t lookups;
  bool is_paused;
  bool is_jammed; /* no lookup may pass again */
} triton_gate;

/* After it has given false once, it always does. */
bool triton_begin_lookup(triton_gate *gate, int64_t timeout_ms);
void triton_end_lookup(triton_gate *gate);

void triton_pause_lookups(triton_gate *gate);
void triton_resume_lookups(triton_gate *gate, bool jams);

#endif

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
  bool is_jammed; /* a lookup has given up, so no later turn would come */
} triton_gate;

/* After it has given false once, it always does. */
bool triton_begin_lookup(triton_gate *gate, int64_t timeout_ms);
void triton_end_lookup(triton_gate *gate);

/* For embq_follow_options, with the gate as the context. */
void triton_pause_lookups(void *context);
void triton_resume_lookups(void *context);

#endif

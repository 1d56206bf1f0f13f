#include "host/device/pauses.h"

#include <stddef.h>

static _Thread_local const embq_pauser *current;
static _Thread_local int depth;

void embq_pause_for_gpus(const embq_pauser *pauser) {
  current = pauser && pauser->pause ? pauser : NULL;
}

void embq_begin_gpu_use(void) {
  if (current && depth++ == 0)
    current->pause(current->context);
}

void embq_end_gpu_use(void) {
  if (current && --depth == 0)
    current->resume(current->context);
}

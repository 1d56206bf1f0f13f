/* Asking the process's embq_watcher whether a call should stop. */
#ifndef EMBQ_BASE_INTERRUPT_H
#define EMBQ_BASE_INTERRUPT_H

#include "host/base/error.h"

#include <stdatomic.h>

/* Fails with EMBQ_ERROR_CANCELLED if it should. It is cheap enough to call for every table. */
embq_status embq_check_interrupt(void);

/* The same however lately it has asked, for the last moment before a step that cannot be undone. */
embq_status embq_check_interrupt_now(void);

/* Whether those two could fail on this thread at present. */
bool embq_can_be_interrupted(void);

/* Between these two, which nest, this thread asks nothing and stops for nothing. */
void embq_hold_interrupts(void);
void embq_resume_interrupts(void);

/* From now on this thread also stops once `flag`, which outlives it, is set. */
void embq_stop_thread_on(const atomic_bool *flag);

/* Gives the watcher the line, and returns whether there is one that listens. */
bool embq_note_wait(const char *text);

#endif

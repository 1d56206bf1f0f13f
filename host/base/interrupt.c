#include "host/base/interrupt.h"

#include "embq/caller.h"
#include "host/base/clock.h"
#include "host/base/sized_struct.h"

static _Atomic(const embq_watcher *) installed;
static _Thread_local int holds;
static _Thread_local double next_question;
static _Thread_local const atomic_bool *stop_flag;

embq_status embq_set_watcher(const embq_watcher *watcher) {
  embq_watcher ours;
  EMBQ_TRY_AS(embq_struct_read(&ours, sizeof ours, watcher, "watcher"), "set watcher");
  if (ours.interval_ms < 0)
    return EMBQ_FAIL_ARGUMENT("set watcher: interval_ms is negative");
  installed = watcher;
  return EMBQ_OK;
}

static embq_watcher current_watcher(void) {
  embq_watcher ours;
  (void)embq_struct_read(&ours, sizeof ours, installed, "watcher"); /* it has passed once */
  return ours;
}

static bool watcher_says_stop(bool is_urgent) {
  if (!installed || (!is_urgent && next_question > 0 && embq_seconds() < next_question))
    return false;
  const embq_watcher watcher = current_watcher();
  holds++;
  const bool stops = watcher.should_stop && watcher.should_stop(watcher.context);
  holds--;
  const bool rests = watcher.interval_ms > 0 && !stops;
  next_question = rests ? embq_seconds() + (double)watcher.interval_ms / 1e3 : 0;
  return stops;
}

static embq_status check(bool is_urgent) {
  if (holds == 0 && ((stop_flag && *stop_flag) || watcher_says_stop(is_urgent)))
    return EMBQ_FAIL(EMBQ_ERROR_CANCELLED, "interrupted");
  return EMBQ_OK;
}

embq_status embq_check_interrupt(void) {
  return check(false);
}

embq_status embq_check_interrupt_now(void) {
  return check(true);
}

bool embq_can_be_interrupted(void) {
  return holds == 0 && (stop_flag || installed);
}

void embq_hold_interrupts(void) {
  holds++;
}

void embq_resume_interrupts(void) {
  holds--;
}

void embq_stop_thread_on(const atomic_bool *flag) {
  stop_flag = flag;
}

bool embq_note_wait(const char *text) {
  const embq_watcher watcher = current_watcher();
  if (watcher.note_wait)
    watcher.note_wait(watcher.context, text);
  return watcher.note_wait;
}

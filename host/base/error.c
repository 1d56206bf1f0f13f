#include "host/base/error.h"

#include "host/base/escape.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char message[EMBQ_MESSAGE_BYTES];

/* A text that is too long loses its middle, since long names come before the cause. */
static void format_within(char text[EMBQ_MESSAGE_BYTES], const char *format, va_list arguments) {
  enum { KEPT_BYTES = EMBQ_MESSAGE_BYTES / 3 };
  va_list again;
  va_copy(again, arguments);
  char *whole;
  if (vsnprintf(text, EMBQ_MESSAGE_BYTES, format, arguments) >= EMBQ_MESSAGE_BYTES &&
      vasprintf(&whole, format, again) >= 0) {
    (void)snprintf(text + KEPT_BYTES, EMBQ_MESSAGE_BYTES - KEPT_BYTES, "...%s",
                   whole + strlen(whole) - KEPT_BYTES);
    free(whole);
  }
  va_end(again);
}

/* An over-long head gives way to the cause, which matters more. */
static void compose(const char *format, va_list arguments, const char *cause) {
  char head[EMBQ_MESSAGE_BYTES];
  char joined[EMBQ_MESSAGE_BYTES];
  format_within(head, format, arguments);
  if (cause)
    (void)snprintf(joined, sizeof joined, "%.*s: %s", EMBQ_MESSAGE_BYTES / 4, head, cause);
  embq_escape_text(message, sizeof message, cause ? joined : head);
}

void embq_set_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  compose(format, arguments, NULL);
  va_end(arguments);
}

void embq_prefix_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  compose(format, arguments, message);
  va_end(arguments);
}

bool embq_set_system_error(const char *format, ...) {
  const bool lacks_memory = errno == ENOMEM;
  char buffer[128];
  const char *cause = strerror_r(errno, buffer, sizeof buffer);
  va_list arguments;
  va_start(arguments, format);
  compose(format, arguments, cause);
  va_end(arguments);
  return lacks_memory;
}

embq_saved_error embq_save_error(void) {
  embq_saved_error saved;
  memcpy(saved.text, message, sizeof message);
  return saved;
}

void embq_restore_error(const embq_saved_error *saved) {
  memcpy(message, saved->text, sizeof message);
}

const char *embq_last_error(void) {
  return message;
}

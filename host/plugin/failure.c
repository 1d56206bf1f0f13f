#include "host/plugin/failure.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local plugin_error last;

plugin_error *plugin_last_error(void) {
  return &last;
}

static plugin_error formatted(const char *format, va_list arguments) {
  plugin_error error = {0};
  (void)vsnprintf(error.text, sizeof error.text, format, arguments);
  return error;
}

void plugin_set_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  last = formatted(format, arguments);
  va_end(arguments);
}

void plugin_prefix_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const plugin_error prefix = formatted(format, arguments);
  va_end(arguments);
  plugin_set_error("%s: %s", prefix.text, last.text);
}

#include "perf/bench/case.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void perf_extend_name(perf_case *next, const char *format, ...) {
  const size_t used = strlen(next->name);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(next->name + used, sizeof next->name - used, format, arguments);
  va_end(arguments);
}

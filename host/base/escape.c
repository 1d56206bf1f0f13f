#include "host/base/escape.h"

#include <stdbool.h>
#include <stdio.h>

static bool is_control(const unsigned char *at, const unsigned char *start) {
  /* Terminals also obey U+0080 to U+009F, which UTF-8 writes as C2 80 to C2 9F. A path
   * need not be UTF-8, and may hold such a byte alone. */
  const bool leads_c1 = at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f;
  const bool ends_c1 =
      (at == start || at[-1] == 0xc2 || at[-1] < 0x80) && at[0] >= 0x80 && at[0] <= 0x9f;
  return *at < 0x20 || *at == 0x7f || leads_c1 || ends_c1;
}

void embq_escape_text(char *escaped, size_t capacity, const char *text) {
  const unsigned char *start = (const unsigned char *)text;
  size_t used = 0;
  for (const unsigned char *at = start; *at && used + sizeof "\\xNN" <= capacity; at++) {
    if (is_control(at, start))
      used += (size_t)snprintf(escaped + used, capacity - used, "\\x%02x", *at);
    else
      escaped[used++] = (char)*at;
  }
  escaped[used] = '\0';
}

embq_escaped_line embq_escape_line(const char *format, va_list arguments) {
  embq_escaped_line escaped;
  char line[sizeof escaped.text];
  (void)vsnprintf(line, sizeof line, format, arguments);
  embq_escape_text(escaped.text, sizeof escaped.text, line);
  return escaped;
}

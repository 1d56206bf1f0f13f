/* Making text from files safe to show. */
#ifndef EMBQ_BASE_ESCAPE_H
#define EMBQ_BASE_ESCAPE_H

#include <stdarg.h>
#include <stddef.h>

/* Copies `text` with control characters written as \xNN, cut short if it does not fit. */
void embq_escape_text(char *escaped, size_t capacity, const char *text);

typedef struct embq_escaped_line {
  char text[16384];
} embq_escaped_line;

/* Formats a line as printf does, and escapes it. */
embq_escaped_line embq_escape_line(const char *format, va_list arguments);

#endif

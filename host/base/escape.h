/* Making text from files safe to show. */
#ifndef EMBQ_BASE_ESCAPE_H
#define EMBQ_BASE_ESCAPE_H

#include <stddef.h>

/* Copies `text` with control characters written as \xNN, cut short if it does not fit. */
void embq_escape_text(char *escaped, size_t capacity, const char *text);

#endif

/* Text that is shown to people, or typed by them. */
#ifndef EMBQ_BASE_TEXT_H
#define EMBQ_BASE_TEXT_H

#include "embq/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline const char *embq_plural(int64_t count) {
  return count == 1 ? "" : "s";
}

bool embq_text_ends_with(const char *text, const char *ending);

typedef struct embq_size_text {
  char text[16];
} embq_size_text;

/* Such as "512 B" or "1.5 GiB". */
embq_size_text embq_size_to_text(int64_t bytes);

/* Reads a whole string as a decimal number. */
bool embq_parse_int64(const char *text, int64_t *value);

/* Finds `text`, in any letter case, in a list that ends with NULL. "" in it is no choice. */
embq_status embq_parse_choice(const char *text, const char *const *choices, int *choice);

/* Reads a size such as "12GB", "1.5 GiB" or "4096". A lone K, M, G or T is binary, as in Slurm. */
bool embq_parse_size(const char *text, int64_t *bytes);

#endif

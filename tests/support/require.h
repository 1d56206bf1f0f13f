/* A plain test program stops at its first failure. */
#ifndef EMBQ_TESTS_SUPPORT_REQUIRE_H
#define EMBQ_TESTS_SUPPORT_REQUIRE_H

#include "embq/status.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(bool condition, const char *failure) {
  if (condition)
    return;
  (void)fprintf(stderr, "%s: %s\n", program_invocation_short_name, failure);
  exit(EXIT_FAILURE);
}

static inline void must(embq_status status) {
  require(status == EMBQ_OK, embq_last_error());
}

#endif

/* Errors in the libraries that other programs load, and that use only embq's public API. Each such
 * library has its own copy, and so its own message for each thread. */
#ifndef EMBQ_PLUGIN_FAILURE_H
#define EMBQ_PLUGIN_FAILURE_H

#include "embq/status.h"

#include <stdlib.h>

typedef struct plugin_error {
  char text[2048];
  int kind; /* 0 unless the library sets it after the text */
} plugin_error;

/* The thread's own. Copy it to carry it to another. */
plugin_error *plugin_last_error(void);

void plugin_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Puts "TEXT: " before the message. */
void plugin_prefix_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Passes the status of a call to libembq through, and takes over its message. */
static inline embq_status plugin_adopt_error(embq_status status) {
  if (status != EMBQ_OK)
    plugin_set_error("%s", embq_last_error());
  return status;
}

#define FAIL(status, ...) (plugin_set_error(__VA_ARGS__), (status))
#define FAIL_ARGUMENT(...) FAIL(EMBQ_ERROR_ARGUMENT, __VA_ARGS__)
#define FAIL_MEMORY() FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu")

#define TRY(call)                                                                                  \
  do {                                                                                             \
    const embq_status tried_ = (call);                                                             \
    if (tried_ != EMBQ_OK)                                                                         \
      return tried_;                                                                               \
  } while (0)

#define TRY_EMBQ(call) TRY(plugin_adopt_error(call))

#define TRY_AS(call, ...)                                                                          \
  do {                                                                                             \
    const embq_status tried_ = (call);                                                             \
    if (tried_ != EMBQ_OK)                                                                         \
      return plugin_prefix_error(__VA_ARGS__), tried_;                                             \
  } while (0)

/* Points `array` at `count` zeroed elements, which may be none. */
#define TRY_CALLOC(array, count)                                                                   \
  do {                                                                                             \
    (array) = calloc((size_t)(count) + 1, sizeof(__typeof__(*(array))));                           \
    if (!(array))                                                                                  \
      return FAIL_MEMORY();                                                                        \
  } while (0)

#endif

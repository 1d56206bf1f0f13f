/* Raising and passing on errors. */
#ifndef EMBQ_BASE_ERROR_H
#define EMBQ_BASE_ERROR_H

#include "embq/status.h"

#include <stdbool.h>
#include <stdint.h>

enum { EMBQ_MESSAGE_BYTES = 2048 };

#define EMBQ_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* Sets the thread's message. Control characters are escaped, since names come from files. */
void embq_set_error(const char *format, ...) EMBQ_PRINTF(1);

/* Puts "TEXT: " before the thread's message. */
void embq_prefix_error(const char *format, ...) EMBQ_PRINTF(1);

/* Sets the message to "TEXT: " and the description of errno, and says whether that is ENOMEM. */
bool embq_set_system_error(const char *format, ...) EMBQ_PRINTF(1);

/* Carries a message past clean-up that may fail too, or from one thread to another. */
typedef struct embq_saved_error {
  char text[EMBQ_MESSAGE_BYTES];
} embq_saved_error;

embq_saved_error embq_save_error(void);
void embq_restore_error(const embq_saved_error *saved);

/* Macros rather than functions, so that static analysis sees the status come back. */
#define EMBQ_FAIL(status, ...) (embq_set_error(__VA_ARGS__), (status))
#define EMBQ_FAIL_ARGUMENT(...) EMBQ_FAIL(EMBQ_ERROR_ARGUMENT, __VA_ARGS__)
#define EMBQ_FAIL_ERRNO(...)                                                                       \
  (embq_set_system_error(__VA_ARGS__) ? EMBQ_ERROR_MEMORY : EMBQ_ERROR_IO)

#define EMBQ_TRY(call)                                                                             \
  do {                                                                                             \
    const embq_status tried_ = (call);                                                             \
    if (tried_ != EMBQ_OK)                                                                         \
      return tried_;                                                                               \
  } while (0)

/* EMBQ_TRY that also says what was being done. */
#define EMBQ_TRY_AS(call, ...)                                                                     \
  do {                                                                                             \
    const embq_status tried_ = (call);                                                             \
    if (tried_ != EMBQ_OK)                                                                         \
      return embq_prefix_error(__VA_ARGS__), tried_;                                               \
  } while (0)

#define EMBQ_REQUIRE(pointer)                                                                      \
  do {                                                                                             \
    if (!(pointer))                                                                                \
      return EMBQ_FAIL_ARGUMENT("%s is NULL", #pointer);                                           \
  } while (0)

#define EMBQ_TRY_FLAGS(flags, known)                                                               \
  do {                                                                                             \
    if ((flags) & ~(uint64_t)(known))                                                              \
      return EMBQ_FAIL_ARGUMENT("options.flags is %#llx, which has unknown bits",                  \
                                (unsigned long long)(flags));                                      \
  } while (0)

/* Names the operation, and the table if `table` has a name, in a failure's message. */
static inline embq_status embq_in_operation(embq_status status, const char *operation,
                                            const char *table) {
  if (status != EMBQ_OK && table && *table)
    embq_prefix_error("%s '%s'", operation, table);
  else if (status != EMBQ_OK)
    embq_prefix_error("%s", operation);
  return status;
}

#endif

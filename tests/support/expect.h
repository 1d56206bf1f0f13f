/* Assertions on embq's calls, and memory that a test need not free. */
#ifndef EMBQ_TESTS_EXPECT_H
#define EMBQ_TESTS_EXPECT_H

#include "embq/embq.h"
#include "host/base/sizes.h"

#include <criterion/criterion.h>
#include <string.h>

#define STRINGIFY_(text) #text
#define STRINGIFY(text) STRINGIFY_(text)
#define HERE __FILE__ ":" STRINGIFY(__LINE__)
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

#define OK(call) expect_ok(call, HERE)

/* The call gives `status`, and its message holds each of the texts that follow, and no name from
 * the command or from Python. */
#define FAILS(call, status, ...) expect_failure(call, status, WORDS(__VA_ARGS__), HERE)
#define REFUSED(call, ...) FAILS(call, EMBQ_ERROR_ARGUMENT, __VA_ARGS__)
#define MENTIONS(text, ...) expect_mentions(text, WORDS(__VA_ARGS__), HERE)
#define SAME_BYTES(actual, expected, bytes) expect_bytes(actual, expected, bytes, HERE)

void expect_ok(embq_status status, const char *place);
void expect_failure(embq_status status, embq_status expected, const char *const *texts,
                    const char *place);
void expect_mentions(const char *text, const char *const *texts, const char *place);
void expect_none_of(const char *text, const char *const *texts, const char *place);
void expect_bytes(const void *actual, const void *expected, int64_t bytes, const char *place);

/* Sets what later failures say was being tried, such as a seed. */
void trying(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *what_is_tried(void);

/* Zeroed, and kept until the test ends or forget_temporaries is called. */
void *temporary(int64_t bytes);
char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));
char *double_quoted(const char *text); /* with " for each ' */
void forget_temporaries(void);

#endif

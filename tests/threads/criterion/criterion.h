/* The part of Criterion that the tests use, for the build with ThreadSanitizer. Criterion's own
 * runner maps memory at addresses which that sanitizer reserves, so it cannot start there. */
#ifndef EMBQ_TESTS_THREADS_CRITERION_H
#define EMBQ_TESTS_THREADS_CRITERION_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A suite's settings are an entry with no name. */
typedef struct runner_entry {
  const char *suite;
  const char *name;
  void (*run)(void);
  void (*init)(void);
  void (*fini)(void);
  unsigned timeout;
  int process;
  struct runner_entry *next;
} runner_entry;

void runner_add(runner_entry *entry);
_Noreturn void runner_fail(const char *file, int line, const char *condition, const char *format,
                           ...);
_Noreturn void runner_skip(void);

#define RUNNER_ENTRY(id, ...)                                                                      \
  __attribute__((constructor)) static void add_##id(void) {                                        \
    static runner_entry entry = {__VA_ARGS__};                                                     \
    runner_add(&entry);                                                                            \
  }

#define RUNNER_TEST(group, test, ...)                                                              \
  static void test_##group##_##test(void);                                                         \
  RUNNER_ENTRY(group##_##test, #group, #test, .run = test_##group##_##test, __VA_ARGS__)           \
  static void test_##group##_##test(void)

#define Test(...) RUNNER_TEST(__VA_ARGS__, )
#define TestSuite(group, ...) RUNNER_ENTRY(group, .suite = #group, __VA_ARGS__) struct runner_entry
#define cr_assert(...) RUNNER_CHECK(__VA_ARGS__, "")
#define RUNNER_CHECK(condition, ...)                                                               \
  ((condition) ? (void)0 : runner_fail(__FILE__, __LINE__, #condition, __VA_ARGS__))
#define cr_expect cr_assert
#define cr_assert_null(pointer) cr_assert(!(pointer))
#define cr_assert_str_eq(actual, expected) cr_assert(strcmp(actual, expected) == 0)
#define cr_skip_test(...) runner_skip()

#endif

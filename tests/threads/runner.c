/* Runs each test that `--filter SUITE/NAME` matches in a process of its own, one for each core. */
#include "tests/threads/criterion/criterion.h"

#include <fnmatch.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SKIPPED = 77 };

static runner_entry *entries;

void runner_add(runner_entry *entry) {
  entry->next = entries;
  entries = entry;
}

void runner_fail(const char *file, int line, const char *condition, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)fprintf(stderr, "%s:%d: %s is false\n", file, line, condition);
  (void)vfprintf(stderr, format, arguments);
  va_end(arguments);
  _exit(EXIT_FAILURE);
}

void runner_skip(void) {
  _exit(SKIPPED);
}

static _Noreturn void run_test(const runner_entry *test) {
  const runner_entry *settings = test;
  for (const runner_entry *entry = entries; entry; entry = entry->next)
    if (!entry->name && !test->init && strcmp(entry->suite, test->suite) == 0)
      settings = entry;
  alarm(test->timeout ? test->timeout : settings->timeout);
  if (settings->init)
    settings->init();
  test->run();
  if (settings->fini)
    settings->fini();
  exit(EXIT_SUCCESS); /* the sanitizer changes this status if it has found a race */
}

typedef struct tally {
  long running;
  long tested;
  long failed;
} tally;

static void await_one(tally *counts) {
  int ending = 0;
  const pid_t child = wait(&ending);
  counts->running--;
  if (WIFEXITED(ending) && WEXITSTATUS(ending) == SKIPPED)
    return;
  counts->tested++;
  counts->failed += ending != 0;
  for (const runner_entry *entry = entries; entry && ending != 0; entry = entry->next)
    if (entry->process == child)
      (void)fprintf(stderr, "\n[FAIL] %s/%s\n", entry->suite, entry->name);
}

int main(int count, char **words) {
  const char *filter = count == 3 ? words[2] : "*";
  const bool is_child = count == 3 && strcmp(words[1], "--child") == 0;
  tally counts = {0};
  for (runner_entry *entry = entries; entry; entry = entry->next) {
    char name[BUFSIZ];
    (void)snprintf(name, sizeof name, "%s/%s", entry->suite, entry->name ? entry->name : "");
    if (!entry->name || fnmatch(filter, name, FNM_EXTMATCH) != 0)
      continue;
    if (is_child)
      run_test(entry);
    if (counts.running == sysconf(_SC_NPROCESSORS_ONLN))
      await_one(&counts);
    /* Not a bare fork: the sanitizer would not see the library reset its locks in the child. */
    char *const child[] = {words[0], "--child", name, NULL};
    cr_assert(posix_spawn(&entry->process, "/proc/self/exe", NULL, NULL, child, environ) == 0);
    counts.running++;
  }
  while (counts.running > 0)
    await_one(&counts);
  (void)fprintf(stderr, "Tested: %ld | Failing: %ld\n", counts.tested, counts.failed);
  return counts.failed > 0 || counts.tested == 0;
}

#include "host/threads/openmp_team.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* GCC's interface, which LLVM's and Intel's runtimes have too. Only the main thread uses it. */
static struct {
  void (*parallel)(void (*body)(void *), void *argument, unsigned threads, unsigned flags);
  int (*max_threads)(void);
  int (*in_parallel)(void);
  pid_t examined_process;
  bool is_usable_there;
} runtime;

/* It may be loaded at any time. Once found, it is kept loaded. */
static bool find_runtime(void) {
  if (runtime.parallel)
    return true;
  void *entry = dlsym(RTLD_DEFAULT, "GOMP_parallel");
  Dl_info place;
  void *library =
      entry && dladdr(entry, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (library) {
    *(void **)&runtime.max_threads = dlsym(library, "omp_get_max_threads");
    *(void **)&runtime.in_parallel = dlsym(library, "omp_in_parallel");
    *(void **)&runtime.parallel = runtime.max_threads && runtime.in_parallel ? entry : NULL;
  }
  (void)dlerror();
  return runtime.parallel;
}

/* After a fork, OpenMP waits for ever for the parent's threads. The kernel is asked, since the fork
 * may have come before this library was loaded. */
static bool may_be_a_fork(void) {
  enum { SPACES_BEFORE_FLAGS = 7, FORKED_WITHOUT_EXEC = 0x40 };
  char line[256];
  FILE *file = fopen("/proc/self/stat", "re");
  if (!file)
    return true;
  line[fread(line, 1, sizeof line - 1, file)] = '\0';
  (void)fclose(file);
  const char *field = strrchr(line, ')');
  for (int space = 0; field && space < SPACES_BEFORE_FLAGS; space++)
    field = strchr(field + 1, ' ');
  return !field || (strtoul(field, NULL, 10) & FORKED_WITHOUT_EXEC);
}

int embq_openmp_team_size(void) {
  const pid_t process = getpid();
  /* Any other thread might be given a whole new team. */
  if (gettid() != process || !find_runtime())
    return 1;
  if (runtime.examined_process != process) {
    runtime.examined_process = process;
    runtime.is_usable_there = !may_be_a_fork();
  }
  return runtime.is_usable_there && !runtime.in_parallel() ? runtime.max_threads() : 1;
}

void embq_openmp_run(void (*body)(void *), void *argument) {
  runtime.parallel(body, argument, 0, 0); /* asking for fewer than all would end the others */
}

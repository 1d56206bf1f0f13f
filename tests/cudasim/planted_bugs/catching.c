#include "tests/cudasim/planted_bugs/catching.h"

#include "tests/support/files.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

void must(cudaError_t error) {
  if (error != cudaSuccess) {
    (void)fputs(cudaGetErrorName(error), stderr);
    _exit(1);
  }
}

void must_be_right(bool is_right) {
  if (!is_right) {
    (void)fputs("a wrong result", stderr);
    _exit(1);
  }
}

static bool survives(program *run, bool planted) {
  const pid_t child = fork();
  if (child == 0) {
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){0}) != 0 || !freopen("errors", "w", stderr))
      _exit(2);
    setbuf(stderr, NULL);
    run(planted);
    must(cudaDeviceSynchronize());
    _exit(0);
  }
  int status;
  cr_assert(waitpid(child, &status, 0) == child);
  return status == 0;
}

void expect_caught(program *run, const char *diagnosis) {
  enter_scratch_folder();
  cr_assert(survives(run, false), "a false alarm: %s", read_file("errors", NULL));
  cr_assert(!survives(run, true), "the bug went unseen");
  MENTIONS(read_file("errors", NULL), diagnosis);
}

/* Each program runs twice in a child process: with its bug it must die and say why, and without it
 * it must end cleanly. */
#ifndef CUDASIM_CATCHING_H
#define CUDASIM_CATCHING_H

#include <cuda_runtime_api.h>
#include <stdbool.h>

typedef void program(bool planted);

void expect_caught(program *run, const char *diagnosis);

/* These two end a program that has gone wrong. */
void must(cudaError_t error);
void must_be_right(bool is_right);

#define HOST_BUG(name, diagnosis)                                                                  \
  static program name;                                                                             \
  Test(cuda, name) {                                                                               \
    expect_caught(name, diagnosis);                                                                \
  }                                                                                                \
  static void name(bool planted)

#endif

/* Running the embq command in the scratch folder. */
#ifndef EMBQ_TESTS_PROGRAM_H
#define EMBQ_TESTS_PROGRAM_H

#include "tests/support/files.h"
#include "tests/support/models.h"

#include <sys/types.h>

/* Open MPI never frees all that it allocates. */
#define MPIRUN                                                                                     \
  "env ASAN_OPTIONS=detect_leaks=0 mpirun --allow-run-as-root --oversubscribe --mca plm isolated " \
  "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo "

typedef struct ran {
  int status; /* as waitpid gives it */
  char *output;
  char *errors;
  int64_t peak_bytes;
} ran;

/* `arguments` are split at spaces. Standard error goes to `errors_path`. */
pid_t start_embq(const char *arguments, const char *errors_path);
pid_t start_embq_under(const char *wrapper, const char *arguments);
pid_t start_program(const char *command); /* any other */
ran wait_for_embq(pid_t process);

/* Runs it to its end, and asserts its exit code. */
ran embq(int code, const char *arguments);

/* The same for any other program. */
ran run_program(int code, const char *command);

/* embq() with --device naming the target. */
ran embq_on_target(int code, const char *arguments);

void hide_gpus(void);

/* A source with `users` and `items`, both SAMPLE, and two tensors that are no tables. */
void write_model(const char *path);

/* A source whose table `big` is zeros that take no room on the disk. */
void write_sparse_model(const char *path, int64_t rows, int64_t dim);

#endif

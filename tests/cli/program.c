#include "tests/cli/program.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void redirect(int stream, const char *path) {
  const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOCTTY, 0666);
  if (file < 0 || dup2(file, stream) < 0)
    _exit(126);
}

static char **split(const char *text, char **words) {
  for (char *rest = text_of("%s", text); (*words = strtok_r(rest, " ", &rest));)
    words++;
  return words;
}

static pid_t start(const char *wrapper, const char *arguments, const char *errors_path) {
  char *words[48];
  char **program = split(wrapper, words);
  if (arguments) {
    *program = EMBQ_PROGRAM;
    split(arguments, program + 1);
  }
  write_file(".output", "", 0);
  write_file(".errors", "", 0);
  const pid_t process = fork();
  if (process == 0) {
    redirect(STDOUT_FILENO, ".output");
    redirect(STDERR_FILENO, errors_path);
    (void)signal(SIGINT, SIG_DFL);
    execvp(words[0], words);
    _exit(127);
  }
  cr_assert(process > 0);
  return process;
}

pid_t start_embq(const char *arguments, const char *errors_path) {
  return start("", arguments, errors_path);
}

pid_t start_embq_under(const char *wrapper, const char *arguments) {
  return start(wrapper, arguments, ".errors");
}

pid_t start_program(const char *command) {
  return start(command, NULL, ".errors");
}

ran wait_for_embq(pid_t process) {
  int status;
  struct rusage usage;
  cr_assert(wait4(process, &status, 0, &usage) == process);
  return (ran){status, read_file(".output", NULL), read_file(".errors", NULL),
               usage.ru_maxrss * 1024};
}

static ran expect_exit(pid_t process, int code) {
  const ran result = wait_for_embq(process);
  cr_assert(WIFEXITED(result.status) && WEXITSTATUS(result.status) == code &&
                !strstr(result.errors, "Sanitizer") && !strstr(result.errors, "runtime error"),
            "%s: status %#x, not exit %d: %s", what_is_tried(), result.status, code, result.errors);
  return result;
}

ran embq(int code, const char *arguments) {
  trying("embq %s", arguments);
  const ran result = expect_exit(start_embq(arguments, ".errors"), code);
  /* The names of C and of Python. */
  expect_none_of(
      result.errors,
      WORDS("EMBQ_LOAD", "EMBQ_SAVE", "EMBQ_LOOKUP", " embq_", " options.", "=True", " embq."),
      HERE);
  return result;
}

ran run_program(int code, const char *command) {
  trying("%s", command);
  return expect_exit(start_program(command), code);
}

ran embq_on_target(int code, const char *arguments) {
  return embq(code, text_of("%s --device %s", arguments, embq_device_to_name(target).text));
}

void hide_gpus(void) {
  setenv("CUDASIM_DEVICES", "0", 1);
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
}

void write_model(const char *path) {
  WRITE_TENSORS(path, TENSOR("steps", "U8", "1", (uint8_t[]){7}),
                TENSOR("users", "F32", "3,4", SAMPLE),
                {"items", "BF16", "3,4", oracle_narrow(SAMPLE, 12, EMBQ_DTYPE_BF16), 24},
                TENSOR("bias", "F32", "12", SAMPLE));
}

void write_sparse_model(const char *path, int64_t rows, int64_t dim) {
  const long long bytes = rows * dim * 4;
  write_raw_tensors(path,
                    text_of("{'big':{'dtype':'F32','shape':[%lld,%lld],'data_offsets':[0,%lld]}}",
                            (long long)rows, (long long)dim, bytes),
                    "", 0);
  struct stat facts;
  cr_assert(stat(path, &facts) == 0 && truncate(path, facts.st_size + bytes) == 0);
}

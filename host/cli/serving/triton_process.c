#include "host/cli/serving/triton_process.h"

#include "host/base/interrupt.h"
#include "host/file/output.h"
#include "host/threads/deadline.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Triton spends all of the first on any client that keeps an idle connection open. */
enum { DRAIN_SECONDS = 3, KILL_MS = 8000, POLL_NS = 20000000 };
enum { CANNOT_RUN = 126, NOT_FOUND = 127 };

/* All but health, metadata and inference. */
#define OPTIONAL_ROUTES "shared-memory,model-config,model-repository,statistics,trace,logging"

/* The current folder leaves the path, so that no package there passes for the installed one. */
static const char run_from_wheel[] =
    "import os, sys\n"
    "sys.path[:] = filter(None, sys.path)\n"
    "from importlib.metadata import distributions\n"
    "for found in distributions(name='nvidia-pytriton'):\n"
    "    program = found.locate_file('pytriton/tritonserver/bin/tritonserver')\n"
    "    os.execv(program, [program, *sys.argv[1:]])\n"
    "sys.exit(127)\n";

enum { PYTHON_WORDS = 3, MOST_WORDS = 32 };

typedef struct command_line {
  char *words[MOST_WORDS]; /* those for Python, and then the server's arguments */
  int count;
  bool lacks_memory;
} command_line;

#define ADD(...)                                                                                   \
  (line->lacks_memory |= asprintf(&line->words[line->count], __VA_ARGS__) < 0,                     \
   line->count += !line->lacks_memory)

static void add_listeners(command_line *line, const cli_address *address) {
  static const char *const services[CLI_PORTS] = {"http", "grpc", "metrics"};
  for (int service = 0; service < CLI_PORTS; service++) {
    const char *before = !address->is_ipv6 ? "" : service == CLI_GRPC ? "[" : "ipv6:";
    ADD("--%s-address=%s%s%s", services[service], before, address->number,
        *before == '[' ? "]" : "");
    ADD("--%s-port=%d", services[service], address->first_port + service);
  }
}

/* Triton cannot switch these routes off, but it can ask for a header. Other users of the host can
 * read the command line, so it asks for one that cannot be sent: an HTTP header has no line break,
 * and gRPC's names have no capitals. */
static embq_status close_optional_routes(command_line *line) {
  embq_fresh_name secret;
  EMBQ_TRY(embq_make_fresh_name(&secret));
  ADD("--http-restricted-api=" OPTIONAL_ROUTES ":Closed-By-Embq-Serve=%s\n.", secret.text);
  ADD("--grpc-restricted-protocol=" OPTIONAL_ROUTES ":Closed-By-Embq-Serve=%s", secret.text);
  return EMBQ_OK;
}

static embq_status list_arguments(command_line *line, const cli_triton *server) {
  ADD("--model-repository=%s", server->repository);
  ADD("--model-control-mode=none");
  ADD("--disable-auto-complete-config");
  ADD("--exit-timeout-secs=%d", DRAIN_SECONDS);
  ADD("--log-info=%s", server->is_verbose ? "true" : "false");
  if (!server->uses_gpus) {
    ADD("--allow-gpu-metrics=false");
    ADD("--pinned-memory-pool-byte-size=0");
  }
  add_listeners(line, server->address);
  EMBQ_TRY(close_optional_routes(line));
  return line->lacks_memory ? EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu") : EMBQ_OK;
}

static const char *setting(const char *variable) {
  const char *value = getenv(variable);
  return value && *value ? value : NULL;
}

/* In the child. Standard output is for the command's own result. */
static _Noreturn void become_server(command_line *line, pid_t parent, bool uses_gpus) {
  const char *named = setting("EMBQ_TRITON");
  const char *python = setting("EMBQ_PYTHON");
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent ||
      dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
    _exit(CANNOT_RUN);
  (void)unsetenv("AIP_MODE"); /* it would swap our listeners for one on every address */
  if (!uses_gpus)             /* Triton takes memory on each GPU that it sees */
    (void)setenv("CUDA_VISIBLE_DEVICES", "", 1);
  char **direct = line->words + PYTHON_WORDS - 1;
  *direct = (char *)(named ? named : "tritonserver");
  (void)execvp(*direct, direct);
  if (named)
    _exit(CANNOT_RUN);
  memcpy(line->words, (const char *[]){python ? python : "python3", "-c", run_from_wheel},
         PYTHON_WORDS * sizeof *line->words);
  (void)execvp(*line->words, line->words);
  _exit(NOT_FOUND);
}

static embq_status spawn(cli_triton *server) {
  command_line line = {.count = PYTHON_WORDS};
  embq_status status = list_arguments(&line, server);
  const pid_t parent = getpid();
  (void)signal(SIGCHLD, SIG_DFL); /* if it were ignored, the server's end would go unseen */
  const pid_t child = status == EMBQ_OK ? fork() : -1;
  if (child == 0)
    become_server(&line, parent, server->uses_gpus);
  if (child > 0)
    server->process = child;
  else if (status == EMBQ_OK)
    status = EMBQ_FAIL_ERRNO("cannot start the server");
  while (line.count > PYTHON_WORDS)
    free(line.words[--line.count]);
  return status;
}

static embq_status explain_end(int outcome, const char *when) {
  if (WIFSIGNALED(outcome))
    return EMBQ_FAIL(EMBQ_ERROR_IO, "Triton ended %s: %s", when, strsignal(WTERMSIG(outcome)));
  const int code = WEXITSTATUS(outcome);
  if (code == CANNOT_RUN && setting("EMBQ_TRITON"))
    return EMBQ_FAIL(
        EMBQ_ERROR_IO,
        "cannot run '%s', which EMBQ_TRITON names; it must be the program tritonserver",
        setting("EMBQ_TRITON"));
  if (code == NOT_FOUND && !setting("EMBQ_TRITON"))
    return EMBQ_FAIL(
        EMBQ_ERROR_IO,
        "there is no Triton Inference Server to start; get one with `pip install "
        "--no-deps nvidia-pytriton==0.7.0`, or put tritonserver on the PATH, or name it in "
        "EMBQ_TRITON; in a checkout, `scripts/run serve` installs it");
  return EMBQ_FAIL(EMBQ_ERROR_IO, "Triton ended %s, with the status %d; its messages are above",
                   when, code);
}

static bool has_ended(cli_triton *server, int *outcome) {
  if (waitpid(server->process, outcome, WNOHANG) != server->process)
    return false;
  server->process = 0;
  return true;
}

/* Ctrl-C reaches both processes, so an interrupt explains the server's end. */
static embq_status watch_briefly(cli_triton *server, const char *when) {
  (void)nanosleep(&(struct timespec){0, POLL_NS}, NULL);
  int outcome;
  const bool is_over = has_ended(server, &outcome);
  EMBQ_TRY(embq_check_interrupt_now());
  return is_over ? explain_end(outcome, when) : EMBQ_OK;
}

/* Triton listens only once its models are loaded, and for metrics last. */
embq_status cli_triton_start(cli_triton *server) {
  EMBQ_TRY(spawn(server));
  do
    EMBQ_TRY(watch_briefly(server, "before it was ready"));
  while (!cli_is_listening(server->address, CLI_METRICS));
  return EMBQ_OK;
}

embq_status cli_triton_watch(cli_triton *server) {
  for (;;)
    EMBQ_TRY(watch_briefly(server, "by itself"));
}

void cli_triton_stop(cli_triton *server) {
  if (server->process == 0)
    return;
  (void)kill(server->process, SIGTERM);
  const embq_deadline deadline = embq_deadline_after(KILL_MS);
  int outcome;
  while (!has_ended(server, &outcome) && embq_pause(&deadline))
    continue;
  if (server->process != 0 && kill(server->process, SIGKILL) == 0)
    (void)waitpid(server->process, NULL, 0);
}

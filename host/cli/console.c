#include "host/cli/console.h"

#include "host/base/clock.h"
#include "host/base/escape.h"
#include "host/base/interrupt.h"
#include "host/base/sizes.h"
#include "host/base/text.h"
#include "host/file/json.h"
#include "host/file/output.h"

#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BAR_CELLS = 30 };
static const double REDRAW_SECONDS = 0.1;

static _Atomic int caught_signal;
static _Atomic bool has_output;
static _Atomic bool bar_is_drawn;
static double bar_drawn_at;

static void erase_bar(void) {
  if (bar_is_drawn)
    (void)fputs("\r\033[K", stderr);
  bar_is_drawn = false;
}

static void write_line(FILE *stream, const char *format, va_list arguments) {
  const embq_escaped_line line = embq_escape_line(format, arguments);
  erase_bar();
  (void)fprintf(stream, "%s\n", line.text);
}

void cli_say(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line(stderr, format, arguments);
  va_end(arguments);
}

void cli_print(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line(stdout, format, arguments);
  va_end(arguments);
}

embq_status cli_print_json(json_t *document) {
  char *text;
  EMBQ_TRY(embq_json_to_text(document, JSON_INDENT(2) | JSON_ENSURE_ASCII, &text));
  (void)puts(text);
  free(text);
  return EMBQ_OK;
}

static void draw_bar(const cli_progress *progress) {
  const double share = (double)progress->done / (double)embq_max(progress->total, 1);
  char cells[BAR_CELLS + 1] = "";
  for (int cell = 0; cell < BAR_CELLS; cell++)
    cells[cell] = cell < (int)(share * BAR_CELLS) ? '#' : '.';
  (void)fprintf(stderr, "\r%s [%s] %3d%% of %s\033[K", progress->activity, cells,
                (int)(share * 100), embq_size_to_text(progress->total).text);
  bar_is_drawn = true;
  bar_drawn_at = embq_seconds();
}

embq_status cli_advance(cli_progress *progress, int64_t amount) {
  EMBQ_TRY(embq_check_interrupt());
  progress->done += amount;
  const bool due = !bar_is_drawn || progress->done == progress->total ||
                   embq_seconds() - bar_drawn_at >= REDRAW_SECONDS;
  if (due && progress->activity && isatty(STDERR_FILENO))
    draw_bar(progress);
  return EMBQ_OK;
}

static bool follow(void *context, const char *activity, int64_t done, int64_t total) {
  cli_progress *progress = context;
  *progress = (cli_progress){activity, total, done};
  return cli_advance(progress, 0) == EMBQ_OK;
}

static void say_note(void *context, const char *text) {
  (void)context;
  cli_say("%s", text);
}

embq_progress cli_watcher(cli_progress *progress) {
  return (embq_progress){sizeof(embq_progress), progress, follow, say_note};
}

static bool is_past_stopping(void) {
  return has_output && embq_has_committed_output();
}

static bool should_stop(void *context) {
  (void)context;
  return caught_signal && !is_past_stopping();
}

static void die_of(int number) {
  (void)signal(number, SIG_DFL);
  (void)raise(number);
}

/* A second Ctrl-C kills, for a command that is stuck in the kernel. */
static void note_signal(int number) {
  if (atomic_exchange(&caught_signal, number) && number == SIGINT && !is_past_stopping())
    die_of(number);
}

static void handle(int number, void (*handler)(int)) {
  const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
  struct sigaction before;
  /* nohup and background jobs ask for a signal to be ignored. */
  if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
    (void)sigaction(number, &action, NULL);
}

static void handle_interrupts(void (*handler)(int)) {
  handle(SIGINT, handler);
  handle(SIGTERM, handler);
  handle(SIGHUP, handler);
}

void cli_release_interrupts(void) {
  handle_interrupts(SIG_DFL);
  cli_finish(EMBQ_OK);
}

void cli_catch_interrupts(bool writes_output) {
  static const embq_watcher watcher = {sizeof watcher, .should_stop = should_stop,
                                       .note_wait = say_note};
  has_output = writes_output;
  handle_interrupts(note_signal);
  if (writes_output)
    handle(SIGPIPE, note_signal);
  (void)signal(SIGXFSZ, SIG_IGN); /* a file size limit becomes a write error */
  (void)embq_set_watcher(&watcher);
}

void cli_forget_interrupt(void) {
  caught_signal = 0;
}

void cli_finish(embq_status status) {
  erase_bar();
  if (should_stop(NULL) && !(has_output && status == EMBQ_OK))
    die_of(caught_signal);
}

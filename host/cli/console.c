#include "host/cli/console.h"

#include "host/base/clock.h"
#include "host/base/escape.h"
#include "host/base/sizes.h"
#include "host/base/text.h"
#include "host/file/json.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BAR_CELLS = 30 };
static const double REDRAW_SECONDS = 0.1;

static volatile sig_atomic_t caught_signal;
static bool bar_is_drawn;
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
  if (caught_signal)
    return EMBQ_FAIL(EMBQ_ERROR_CANCELLED, "interrupted");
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

static void note_signal(int number) {
  caught_signal = number;
}

static void handle_interrupts(void (*handler)(int)) {
  static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
  const struct sigaction action = {.sa_handler = handler,
                                   .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
  for (int index = 0; index < EMBQ_COUNT_OF(numbers); index++) {
    struct sigaction before;
    /* nohup and background jobs ask for a signal to be ignored. */
    if (sigaction(numbers[index], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
      (void)sigaction(numbers[index], &action, NULL);
  }
}

void cli_release_interrupts(void) {
  handle_interrupts(SIG_DFL);
  cli_finish();
}

void cli_catch_interrupts(void) {
  handle_interrupts(note_signal);
  (void)signal(SIGXFSZ, SIG_IGN); /* a file size limit becomes a write error */
}

void cli_finish(void) {
  erase_bar();
  if (caught_signal)
    (void)raise(caught_signal);
}

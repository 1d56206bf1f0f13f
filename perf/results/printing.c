#include "perf/results/printing.h"

#include "host/base/sizes.h"

#include <inttypes.h>

typedef struct row_cells {
  perf_figure base;
  perf_figure next;
  perf_figure change;
  perf_figure p;
} row_cells;

embq_status perf_get_markup(cli_call *call, perf_markup *markup) {
  static const char *const names[] = {
      [PERF_PLAIN] = "text", [PERF_MARKDOWN] = "markdown", [PERF_XML] = "junit", NULL};
  int choice = PERF_PLAIN;
  EMBQ_TRY(cli_get_choice(call, "--as", names, &choice));
  *markup = (perf_markup)choice;
  return EMBQ_OK;
}

static row_cells cells_of(const perf_change *change) {
  row_cells cells = {{"-"}, {"-"}, {"-"}, {"-"}};
  if (change->base)
    cells.base = perf_samples_text(&change->base->samples);
  if (change->next)
    cells.next = perf_samples_text(&change->next->samples);
  if (change->base && change->next) {
    cells.change = perf_change_text(change->ratio);
    (void)snprintf(cells.p.text, sizeof cells.p.text, change->p < 0.001 ? "<0.001" : "%.3f",
                   change->p);
  }
  return cells;
}

static void print_line(perf_markup markup, const char *before, const char *text,
                       const char *after) {
  (void)fputs(before, stdout);
  (void)perf_write_escaped(stdout, markup, text);
  (void)fputs(after, stdout);
}

static void print_runs(const perf_comparison *comparison, perf_markup markup, const char *bullet) {
  const perf_results *const runs[] = {comparison->base, comparison->next};
  for (int index = 0; index < EMBQ_COUNT_OF(runs); index++) {
    (void)fputs(bullet, stdout);
    print_line(markup, index ? "new:  " : "base: ", runs[index]->path, "");
    print_line(markup, ", commit ", perf_results_fact(runs[index], 0, "commit"), "");
    print_line(markup, ", ", perf_results_fact(runs[index], 0, "date"), "\n");
  }
  (void)fputs(bullet, stdout);
  print_line(markup, "on:   ", perf_results_fact(comparison->next, 0, "hardware"), "\n\n");
}

static void print_notes(const perf_comparison *comparison, perf_markup markup, const char *before) {
  for (int64_t index = 0; index < comparison->notes.count; index++)
    print_line(markup, before, comparison->notes.lines[index], "\n");
}

static void print_text(const perf_comparison *comparison) {
  enum { LEAST_WIDTH = 4, MOST_WIDTH = 80 };
  int64_t width = LEAST_WIDTH;
  for (int64_t index = 0; index < comparison->count; index++)
    width = embq_max(width, perf_write_escaped(NULL, PERF_PLAIN, comparison->changes[index].name));
  width = embq_min(width, MOST_WIDTH);
  print_runs(comparison, PERF_PLAIN, "");
  printf("%-*s  %-17s %-17s %8s %7s  %s\n", (int)width, "case", "base", "new", "change", "p",
         "verdict");
  for (int64_t index = 0; index < comparison->count; index++) {
    const perf_change *change = &comparison->changes[index];
    const row_cells cells = cells_of(change);
    const int written = perf_write_escaped(stdout, PERF_PLAIN, change->name);
    printf("%*s  %-17s %-17s %8s %7s  %s\n", (int)embq_max(0, width - written), "", cells.base.text,
           cells.next.text, cells.change.text, cells.p.text, perf_verdict_names[change->verdict]);
  }
  (void)fputs("\n", stdout);
  print_notes(comparison, PERF_PLAIN, "");
}

static void print_markdown(const perf_comparison *comparison) {
  print_runs(comparison, PERF_MARKDOWN, "- ");
  (void)fputs("| case | base | new | change | p | verdict |\n|---|--:|--:|--:|--:|---|\n", stdout);
  for (int64_t index = 0; index < comparison->count; index++) {
    const perf_change *change = &comparison->changes[index];
    const row_cells cells = cells_of(change);
    const char *stress = change->verdict <= PERF_SLOWER ? "**" : "";
    print_line(PERF_MARKDOWN, "| ", change->name, "");
    printf(" | %s | %s | %s | %s | %s%s%s |\n", cells.base.text, cells.next.text, cells.change.text,
           cells.p.text, stress, perf_verdict_names[change->verdict], stress);
  }
  print_notes(comparison, PERF_MARKDOWN, "\n");
}

static void print_test_case(const perf_change *change) {
  const row_cells cells = cells_of(change);
  char figures[256];
  (void)snprintf(figures, sizeof figures, "%s: base %s, new %s, change %s, p %s",
                 perf_verdict_names[change->verdict], cells.base.text, cells.next.text,
                 cells.change.text, cells.p.text);
  print_line(PERF_XML, "    <testcase classname=\"embq-perf\" name=\"", change->name, "\"");
  printf(" time=\"%.9f\">\n", change->next ? 1e-9 * perf_median(&change->next->samples) : 0);
  if (change->verdict <= PERF_TOO_FEW_SAMPLES)
    print_line(PERF_XML,
               change->verdict > PERF_SLOWER ? "      <error message=\""
                                             : "      <failure message=\"",
               figures, "\"/>\n");
  print_line(PERF_XML, "      <system-out>", figures, "</system-out>\n    </testcase>\n");
}

static void print_junit(const perf_comparison *comparison) {
  printf("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
         "  <testsuite name=\"embq-perf\" tests=\"%" PRId64 "\" failures=\"%" PRId64
         "\" errors=\"%" PRId64 "\">\n",
         comparison->count, perf_count_regressions(comparison), perf_count_undecided(comparison));
  for (int64_t index = 0; index < comparison->count; index++)
    print_test_case(&comparison->changes[index]);
  (void)fputs("    <system-out>\n", stdout);
  print_runs(comparison, PERF_XML, "");
  print_notes(comparison, PERF_XML, "");
  (void)fputs("    </system-out>\n  </testsuite>\n</testsuites>\n", stdout);
}

void perf_print_comparison(const perf_comparison *comparison, perf_markup markup) {
  static void (*const printers[])(const perf_comparison *) = {
      [PERF_PLAIN] = print_text, [PERF_MARKDOWN] = print_markdown, [PERF_XML] = print_junit};
  printers[markup](comparison);
}

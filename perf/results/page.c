#include "perf/results/page.h"

#include "host/base/sizes.h"
#include "perf/results/plots.h"
#include "perf/results/stragglers.h"
#include "perf/results/wording.h"

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<title>embq-perf report</title>\n<style>\n"
    ":root { color-scheme: light dark; --case: #3b82d6; --limit: #98a0aa; --rule: #8884 }\n"
    "body { font: 14px/1.4 system-ui, sans-serif; margin: 1.5em auto; max-width: 92em;\n"
    "  padding: 0 1em }\n"
    "table { border-collapse: collapse; margin: 1em 0 }\n"
    "th, td { border-bottom: 1px solid var(--rule); padding: .25em .7em; text-align: left }\n"
    "thead th { position: sticky; top: 0; background: Canvas }\n"
    ".name { font-family: ui-monospace, monospace; font-size: 12px; overflow-wrap: anywhere;\n"
    "  min-width: 12em }\n"
    ".plot svg { height: auto; max-width: 100% } .plot { min-width: min(300px, 23vw) }\n"
    ".figure { font-variant-numeric: tabular-nums; text-align: right; white-space: nowrap }\n"
    ".bad { background: #e5484d26 } .good { background: #30a46c26 }\n"
    ".unsure { background: #f5a62326 } .verdict { white-space: nowrap }\n"
    "svg { display: block } text { fill: currentColor; font-size: 11px }\n"
    ".case { fill: var(--case); stroke: var(--case) }\n"
    ".limit { fill: var(--limit); stroke: var(--limit) }\n"
    ".line { fill: none; stroke-width: 2; stroke-linecap: round }\n"
    ".marks { stroke: currentColor; opacity: .7 } .axis { fill: none; stroke: var(--rule) }\n"
    "</style>\n<h1>embq-perf report</h1>\n";

static void write_element(FILE *page, const char *before, const char *text, const char *after) {
  (void)fputs(before, page);
  (void)perf_write_escaped(page, PERF_XML, text);
  (void)fputs(after, page);
}

static void write_runs(FILE *page, const perf_results *runs, int count) {
  static const char *const keys[] = {"commit", "date", "host", "driver"};
  (void)fputs("<h2>Runs</h2>\n<table><tr><th>run<th>file", page);
  for (int key = 0; key < EMBQ_COUNT_OF(keys); key++)
    (void)fprintf(page, "<th>%s", keys[key]);
  for (int run = 0; run < count; run++) {
    (void)fprintf(page, "\n<tr><td class=\"figure\">%d", run + 1);
    write_element(page, "<td class=\"name\">", runs[run].path, "");
    for (int key = 0; key < EMBQ_COUNT_OF(keys); key++)
      write_element(page, "<td>", perf_results_fact(&runs[run], 0, keys[key]), "");
  }
  (void)fputs("\n</table>\n", page);
}

/* `change` is NULL for a case that is in neither of the last two runs, or if there is one run. */
static void write_case(FILE *page, const perf_results *runs, int count, const char *name,
                       const perf_change *change) {
  const perf_verdict verdict = change ? change->verdict : PERF_SAME;
  (void)fputs(verdict <= PERF_SLOWER   ? "<tr class=\"bad\">"
              : verdict < PERF_SAME    ? "<tr class=\"unsure\">"
              : verdict == PERF_FASTER ? "<tr class=\"good\">"
                                       : "<tr>",
              page);
  write_element(page, "<td class=\"name\">", name, "<td class=\"plot\">");
  const perf_result *latest = perf_results_find(&runs[count - 1], name);
  if (latest)
    perf_plot_against_limit(page, latest);
  (void)fputs("<td class=\"figure\">", page);
  if (latest && latest->limit.count)
    (void)fprintf(page, "%.2f&times;", perf_median(&latest->samples) / perf_median(&latest->limit));
  if (count > 1) {
    (void)fputs("<td class=\"plot\">", page);
    perf_plot_series(page, runs, count, name);
    (void)fprintf(page, "<td class=\"figure\">%s<td class=\"verdict\">%s",
                  change && change->base && change->next ? perf_change_text(change->ratio).text
                                                         : "",
                  change ? perf_verdict_names[verdict] : "gone");
  }
  (void)fputs("\n", page);
}

static bool is_in_a_later_run(const perf_results *runs, int count, int run, const char *name) {
  while (++run < count)
    if (perf_results_find(&runs[run], name))
      return true;
  return false;
}

static void write_cases(FILE *page, const perf_results *runs, int count,
                        const perf_comparison *comparison) {
  (void)fputs("<h2>Cases</h2>\n<p>Blue is the case and grey is its limit, measured in the same "
              "run. Bars are medians, and marks are samples.",
              page);
  if (count > 1)
    (void)fputs(" Over the runs, upright lines span the quartiles. The worst case comes first.",
                page);
  (void)fprintf(page,
                "</p>\n<table><thead><tr><th>case<th>run %d against its limit"
                "<th class=\"figure\">over limit",
                count);
  if (count > 1)
    (void)fprintf(page, "<th>runs 1 to %d<th class=\"figure\">since run %d<th>verdict", count,
                  count - 1);
  (void)fputs("</thead>\n", page);
  for (int64_t index = 0; index < comparison->count; index++)
    write_case(page, runs, count, comparison->changes[index].name, &comparison->changes[index]);
  for (int run = count > 1 ? count - 3 : 0; run >= 0; run--)
    for (int64_t index = 0; index < runs[run].count; index++)
      if (!is_in_a_later_run(runs, count, run, runs[run].cases[index].name))
        write_case(page, runs, count, runs[run].cases[index].name, NULL);
  (void)fputs("</table>\n", page);
}

embq_status perf_write_page(FILE *page, const perf_results *runs, int count,
                            const perf_comparison *comparison) {
  (void)fputs(head, page);
  write_element(page, "<p>On ", perf_results_fact(runs, 0, "hardware"), ".</p>\n");
  embq_notes alone = {0};
  const embq_status status = count > 1 ? EMBQ_OK : perf_note_stragglers(&alone, runs, "run 1");
  const embq_notes *notes = count > 1 ? &comparison->notes : &alone;
  for (int64_t index = notes->count - 1; index >= 0; index--)
    write_element(page, "<p><strong>", notes->lines[index], "</strong></p>\n");
  embq_notes_free(&alone);
  write_cases(page, runs, count, comparison);
  write_runs(page, runs, count);
  (void)fputs("</html>\n", page);
  return status;
}

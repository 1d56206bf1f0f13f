/* Every axis starts at 0, so that noise looks as small as it is. */
#include "perf/results/plots.h"

#include "perf/results/wording.h"

#include <math.h>

enum { BAR_WIDTH = 190, BAR_HEIGHT = 18, LABEL_WIDTH = 110, MOST_MARKS = 60 };
enum { AXIS_WIDTH = 56, SERIES_WIDTH = 240, SERIES_HEIGHT = 64, MARGIN = 7 };

/* An outlier must not squeeze the rest. */
static double upper_end(const perf_result *result) {
  return fmax(perf_quantile(&result->samples, 0.9),
              result->limit.count ? perf_quantile(&result->limit, 0.9) : 0);
}

/* With a view box it can shrink to fit a narrow window. */
static void begin_plot(FILE *page, const char *label, int width, int height) {
  (void)fprintf(page, "<svg role=\"img\" aria-label=\"%s\" width=\"%d\" viewBox=\"0 0 %d %d\">",
                label, width, width, height);
}

static void draw_bar(FILE *page, const perf_samples *samples, const char *title, int place,
                     double most) {
  const int top = place * (BAR_HEIGHT + 4);
  (void)fprintf(page, "<rect class=\"%s\" y=\"%d\" width=\"%.1f\" height=\"%d\"/>",
                place ? "limit" : "case", top, BAR_WIDTH * perf_median(samples) / most, BAR_HEIGHT);
  (void)fputs("<path class=\"marks\" d=\"", page);
  for (int64_t index = 0; index < samples->count; index += 1 + samples->count / MOST_MARKS)
    (void)fprintf(page, "M%.1f %dv%d", BAR_WIDTH * fmin(samples->ns[index] / most, 1), top + 5,
                  BAR_HEIGHT - 10);
  (void)fprintf(page, "\"/><text x=\"%d\" y=\"%d\">%s ", BAR_WIDTH + 6, top + BAR_HEIGHT - 5,
                perf_time_text(perf_median(samples)).text);
  (void)perf_write_escaped(page, PERF_XML, title);
  (void)fputs("</text>", page);
}

void perf_plot_against_limit(FILE *page, const perf_result *result) {
  const double most = 1.05 * upper_end(result);
  begin_plot(page, "against the limit", BAR_WIDTH + LABEL_WIDTH, 2 * BAR_HEIGHT + 4);
  draw_bar(page, &result->samples, "", 0, most);
  if (result->limit.count)
    draw_bar(page, &result->limit, result->limit_name, 1, most);
  (void)fputs("</svg>", page);
}

typedef struct series {
  const perf_results *runs;
  int count;
  const char *name;
  double most;
} series;

static double x_of(const series *plot, int run) {
  return AXIS_WIDTH + SERIES_WIDTH * (run + 0.5) / plot->count;
}

static double y_of(const series *plot, double ns) {
  return MARGIN + SERIES_HEIGHT * (1 - ns / plot->most);
}

/* A run that lacks the case leaves a gap. */
static void draw_medians(FILE *page, const series *plot, bool of_limit) {
  (void)fprintf(page, "<path class=\"line %s\" d=\"", of_limit ? "limit" : "case");
  bool is_drawing = false;
  for (int run = 0; run < plot->count; run++) {
    const perf_result *result = perf_results_find(&plot->runs[run], plot->name);
    const perf_samples *samples = !result ? NULL : of_limit ? &result->limit : &result->samples;
    const bool is_there = samples && samples->count;
    if (is_there)
      (void)fprintf(page, "%c%.1f %.1fh0", is_drawing ? 'L' : 'M', x_of(plot, run),
                    y_of(plot, perf_median(samples)));
    is_drawing = is_there;
  }
  (void)fputs("\"/>", page);
}

static void draw_point(FILE *page, const series *plot, int run, const perf_samples *samples) {
  const double x = x_of(plot, run);
  (void)fprintf(page,
                "<path class=\"marks\" d=\"M%.1f %.1fV%.1f\"/>"
                "<circle class=\"case\" cx=\"%.1f\" cy=\"%.1f\" r=\"3\"><title>run %d: %s</title>"
                "</circle>",
                x, y_of(plot, perf_quantile(samples, 0.25)),
                y_of(plot, perf_quantile(samples, 0.75)), x, y_of(plot, perf_median(samples)),
                run + 1, perf_samples_text(samples).text);
}

void perf_plot_series(FILE *page, const perf_results *runs, int count, const char *name) {
  series plot = {runs, count, name, 0};
  for (int run = 0; run < count; run++) {
    const perf_result *result = perf_results_find(&runs[run], name);
    plot.most = fmax(plot.most, result ? upper_end(result) : 0);
  }
  begin_plot(page, "over the runs", AXIS_WIDTH + SERIES_WIDTH, SERIES_HEIGHT + 2 * MARGIN);
  (void)fprintf(page,
                "<path class=\"axis\" d=\"M%d %dv%dh%d\"/>"
                "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>"
                "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">0</text>",
                AXIS_WIDTH, MARGIN, SERIES_HEIGHT, SERIES_WIDTH, AXIS_WIDTH - 4, MARGIN + 4,
                perf_time_text(plot.most).text, AXIS_WIDTH - 4, MARGIN + SERIES_HEIGHT + 4);
  draw_medians(page, &plot, true);
  draw_medians(page, &plot, false);
  for (int run = 0; run < count; run++) {
    const perf_result *result = perf_results_find(&runs[run], name);
    if (result)
      draw_point(page, &plot, run, &result->samples);
  }
  (void)fputs("</svg>", page);
}

/* Figures and names as text, for terminals and for documents. */
#ifndef EMBQ_PERF_WORDING_H
#define EMBQ_PERF_WORDING_H

#include "perf/results/statistics.h"

#include <stdio.h>

typedef struct perf_figure {
  char text[40];
} perf_figure;

/* Such as "1.25 ms". */
perf_figure perf_time_text(double ns);

/* Such as "1.25 ms +-2%", the median and the spread; "-" if there are no samples. */
perf_figure perf_samples_text(const perf_samples *samples);

/* Such as "+15.2%". */
perf_figure perf_change_text(double ratio);

typedef enum perf_markup { PERF_PLAIN, PERF_MARKDOWN, PERF_XML /* and HTML */ } perf_markup;

/* Writes text from a file so that it stays text. Control characters and bytes that are not UTF-8
 * become \xNN. It gives how many characters a reader sees, and with no stream only that. */
int perf_write_escaped(FILE *stream, perf_markup markup, const char *text);

#endif

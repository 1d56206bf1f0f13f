#include "perf/results/wording.h"

#include "host/base/escape.h"
#include "host/base/sizes.h"
#include "host/base/text.h"

#include <string.h>

perf_figure perf_time_text(double ns) {
  static const char *const units[] = {"ns", "us", "ms", "s"};
  int unit = 0;
  for (; ns >= 999.5 && unit + 1 < EMBQ_COUNT_OF(units); unit++)
    ns /= 1000;
  perf_figure figure;
  (void)snprintf(figure.text, sizeof figure.text, "%.*f %s", (ns < 9.995) + (ns < 99.95), ns,
                 units[unit]);
  return figure;
}

perf_figure perf_samples_text(const perf_samples *samples) {
  if (samples->count == 0)
    return (perf_figure){"-"};
  perf_figure figure = perf_time_text(perf_median(samples));
  const size_t used = strlen(figure.text);
  (void)snprintf(figure.text + used, sizeof figure.text - used, " +-%.1f%%",
                 100 * perf_spread(samples));
  return figure;
}

perf_figure perf_change_text(double ratio) {
  perf_figure figure;
  (void)snprintf(figure.text, sizeof figure.text, "%+.1f%%", 100 * (ratio - 1));
  return figure;
}

/* The bytes of the character at `at`, or 0 if it is not one that XML allows. */
static int character_bytes(const unsigned char *at) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  const int bytes = *at < 0x80 ? 1 : *at < 0xc0 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
  uint32_t code = *at & 0xffU >> bytes;
  for (int index = 1; index < bytes; index++) {
    if ((at[index] & 0xc0) != 0x80)
      return 0;
    code = code << 6 | (at[index] & 0x3fU);
  }
  const bool is_excluded =
      code >> 11 == 0xd800 >> 11 || code >> 1 == 0xfffe >> 1 || code > 0x10ffff;
  return code < least[bytes] || is_excluded ? 0 : bytes;
}

static void write_marked_up(FILE *stream, perf_markup markup, const char *text) {
  for (; *text; text++) {
    if (markup == PERF_XML && strchr("<>&\"'", *text))
      (void)fprintf(stream, "&#%d;", *text);
    else if (markup == PERF_MARKDOWN && strchr("\\`*_[]<>|&~!#$:@", *text))
      (void)fprintf(stream, "\\%c", *text);
    else
      (void)fputc(*text, stream);
  }
}

int perf_write_escaped(FILE *stream, perf_markup markup, const char *text) {
  int width = 0;
  while (*text) {
    const int bytes = character_bytes((const unsigned char *)text);
    char character[8] = "";
    char escaped[24];
    memcpy(character, text, (size_t)bytes);
    embq_escape_text(escaped, sizeof escaped, character);
    if (bytes == 0)
      (void)snprintf(escaped, sizeof escaped, "\\x%02x", (unsigned char)*text);
    if (stream)
      write_marked_up(stream, markup, escaped);
    width += *escaped == '\\' ? (int)strlen(escaped) : 1;
    text += bytes ? bytes : 1;
  }
  return width;
}

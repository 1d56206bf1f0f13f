#include "host/base/text.h"

#include "host/base/error.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool embq_text_ends_with(const char *text, const char *ending) {
  return strlen(text) >= strlen(ending) &&
         strcmp(text + strlen(text) - strlen(ending), ending) == 0;
}

embq_size_text embq_size_to_text(int64_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = (double)bytes;
  int unit = 0;
  for (; amount >= 1024; unit++)
    amount /= 1024;
  embq_size_text size;
  (void)snprintf(size.text, sizeof size.text, "%.*f %s", unit ? 1 : 0, amount, units[unit]);
  return size;
}

bool embq_parse_int64(const char *text, int64_t *value) {
  const char *digits = text + (*text == '-');
  if (*digits < '0' || *digits > '9')
    return false;
  char *end;
  errno = 0;
  *value = strtoll(text, &end, 10);
  return errno == 0 && *end == '\0';
}

embq_status embq_parse_choice(const char *text, const char *const *choices, int *choice) {
  char listed[128] = "";
  for (int index = 0; choices[index]; index++) {
    if (!*choices[index])
      continue;
    if (strcasecmp(text, choices[index]) == 0) {
      *choice = index;
      return EMBQ_OK;
    }
    const size_t used = strlen(listed);
    (void)snprintf(listed + used, sizeof listed - used, " %s", choices[index]);
  }
  return EMBQ_FAIL_ARGUMENT("it cannot be '%s'; choose from%s", text, listed);
}

bool embq_parse_size(const char *text, int64_t *bytes) {
  static const char prefixes[] = "KMGT";
  char *unit;
  double amount = strtod(text, &unit);
  unit += *unit == ' ';
  const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
  unit += prefix != NULL;
  const bool is_decimal = strcasecmp(unit, "B") == 0;
  if (!isdigit((unsigned char)*text) ||
      (*unit && !is_decimal && (!prefix || strcasecmp(unit, "iB") != 0)))
    return false;
  amount *= prefix ? pow(is_decimal ? 1000 : 1024, (double)(prefix - prefixes + 1)) : 1;
  *bytes = amount < 0x1p62 ? llround(amount) : 0;
  return *bytes > 0;
}

#include "host/quantize/observer_settings.h"

#include "host/base/error.h"
#include "host/base/sized_struct.h"
#include "host/base/text.h"
#include "host/format/formats.h"
#include "host/format/traits.h"

#define DEFAULT_AVERAGING 0.01F

static const char *const scheme_names[] = {"current", "moving_average", NULL};

embq_status embq_read_observer_settings(const embq_observer_settings *theirs,
                                        embq_observer_settings *ours) {
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, theirs, "settings"));
  embq_row_shape shape;
  EMBQ_TRY(embq_make_row_shape(ours->format, 1, &shape));
  EMBQ_TRY(embq_check_takes_observer(ours->format));
  if ((unsigned)ours->scheme > EMBQ_SCHEME_MOVING_AVERAGE)
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_scheme", (int)ours->scheme);
  if (!(ours->averaging >= 0 && ours->averaging <= 1))
    return EMBQ_FAIL_ARGUMENT("averaging is %g, outside 0 to 1", ours->averaging);
  ours->averaging = ours->averaging > 0 ? ours->averaging : DEFAULT_AVERAGING;
  return EMBQ_OK;
}

json_t *embq_observer_settings_to_attributes(const embq_observer_settings *settings) {
  return json_pack("{s:s, s:s, s:f, s:b, s:b}", "observer.format",
                   embq_format_name(settings->format), "observer.scheme",
                   scheme_names[settings->scheme], "observer.averaging",
                   (double)settings->averaging, "observer.is_frozen", settings->is_frozen,
                   "observer.is_off", settings->is_off);
}

bool embq_stored_observer_format(const json_t *attributes, embq_format *format) {
  const char *name = json_string_value(json_object_get(attributes, "observer.format"));
  return name && embq_format_parse(name, format) == EMBQ_OK;
}

embq_status embq_observer_settings_from_attributes(const json_t *attributes,
                                                   embq_observer_settings *ours) {
  embq_observer_settings settings = {.struct_size = sizeof settings};
  if (!json_object_get(attributes, "observer.format"))
    return EMBQ_FAIL_ARGUMENT("it was saved without an observer");
  const char *scheme = json_string_value(json_object_get(attributes, "observer.scheme"));
  const double averaging = json_number_value(json_object_get(attributes, "observer.averaging"));
  const json_t *is_frozen = json_object_get(attributes, "observer.is_frozen");
  const json_t *is_off = json_object_get(attributes, "observer.is_off");
  int choice = 0;
  if (!embq_stored_observer_format(attributes, &settings.format) || !scheme ||
      embq_parse_choice(scheme, scheme_names, &choice) != EMBQ_OK ||
      !(averaging > 0 && averaging <= 1) || !json_is_boolean(is_frozen) || !json_is_boolean(is_off))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "its observer's settings are damaged, or of a later embq");
  settings.scheme = (embq_scheme)choice;
  settings.averaging = (float)averaging;
  settings.is_frozen = json_is_true(is_frozen);
  settings.is_off = json_is_true(is_off);
  return embq_read_observer_settings(&settings, ours);
}

/* An observer's settings: as a caller gives them, and as a stored table's attributes. */
#ifndef EMBQ_QUANTIZE_OBSERVER_SETTINGS_H
#define EMBQ_QUANTIZE_OBSERVER_SETTINGS_H

#include "embq/observer.h"

#include <jansson.h>

/* Fills in the defaults. */
embq_status embq_read_observer_settings(const embq_observer_settings *theirs,
                                        embq_observer_settings *ours);

/* NULL if memory runs out. */
json_t *embq_observer_settings_to_attributes(const embq_observer_settings *settings);

/* These two take NULL for no attributes. */
embq_status embq_observer_settings_from_attributes(const json_t *attributes,
                                                   embq_observer_settings *ours);

/* Whether the table was saved with an observer, and if so for which format. */
bool embq_stored_observer_format(const json_t *attributes, embq_format *format);

#endif

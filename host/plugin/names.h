/* How users spell the public API's choices, for the programs and libraries above it. */
#ifndef EMBQ_PLUGIN_NAMES_H
#define EMBQ_PLUGIN_NAMES_H

#include "embq/lookup.h"

/* Both lists end with NULL. */

static const char *const plugin_pooling_names[] = {[EMBQ_POOLING_SUM] = "sum",
                                                   [EMBQ_POOLING_MEAN] = "mean",
                                                   [EMBQ_POOLING_MAX] = "max",
                                                   [EMBQ_POOLING_NONE] = "none",
                                                   NULL};

static const char *const plugin_placement_names[] = {
    [EMBQ_PLACE_AUTO] = "auto", [EMBQ_PLACE_REPLICATE] = "replicate", [EMBQ_PLACE_TABLE] = "table",
    [EMBQ_PLACE_ROW] = "row",   [EMBQ_PLACE_COLUMN] = "column",       NULL};

#endif

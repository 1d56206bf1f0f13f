/* A model's configuration, checked against its checkpoint. */
#ifndef EMBQ_TRITON_SETTINGS_H
#define EMBQ_TRITON_SETTINGS_H

#include "host/triton/features.h"
#include "host/triton/parameters.h"

/* A zeroed one is empty. */
typedef struct triton_settings {
  char *checkpoint;
  triton_features features;
  embq_device *devices;
  int32_t ranks;
  embq_plan *plan;      /* NULL for one rank */
  int64_t max_requests; /* in a dynamic batch */
  int64_t numbers[TRITON_NUMBERS];
} triton_settings;

/* `folder` is the model's, where a relative path starts. The caller frees the settings, also after
 * a failure. */
embq_status triton_settings_read(triton_settings *settings, const json_t *config,
                                 const char *folder);

void triton_settings_free(triton_settings *settings);

static inline int64_t triton_timeout_ms(const triton_settings *settings) {
  return 1000 * settings->numbers[TRITON_TIMEOUT_SECONDS];
}

#endif

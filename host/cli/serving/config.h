/* A model's config.pbtxt. */
#ifndef EMBQ_CLI_SERVING_CONFIG_H
#define EMBQ_CLI_SERVING_CONFIG_H

#include "host/cli/serving/served.h"

/* The caller frees the text, also after a failure. */
embq_status cli_triton_config(const cli_served *served, char **text);

#endif

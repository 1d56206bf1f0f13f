/* Writing a model into a Triton model repository, with the libraries that serve it. */
#ifndef EMBQ_CLI_SERVING_REPOSITORY_H
#define EMBQ_CLI_SERVING_REPOSITORY_H

#include "host/cli/serving/served.h"

/* Makes `folder` if it is missing, and leaves its other models alone. It replaces a model of the
 * same name only if that is one of embq's. */
embq_status cli_write_repository(const cli_served *served, const char *folder);

#endif

/* A user's own checkpoint and batch, read once for all of a process's ranks. */
#ifndef EMBQ_PERF_MODELS_USER_MODEL_H
#define EMBQ_PERF_MODELS_USER_MODEL_H

#include "host/cli/commands/requests.h"

typedef struct perf_user_bags {
  embq_buffer buffers[CLI_PARTS];
  embq_view parts[CLI_PARTS];
} perf_user_bags;

/* A zeroed one is closed. */
typedef struct perf_user {
  cli_requests requests;
  perf_user_bags *bags; /* for each request */
  int64_t samples;      /* the most bags that any has; the others are filled with empty ones */
  char case_name[128];  /* from the shapes, so that it does not matter where the files lie */
} perf_user;

/* Reads --checkpoint, --batch, --pooling and --padding-id. */
embq_status perf_user_open(perf_user *user, cli_call *call);
void perf_user_close(perf_user *user);

#endif

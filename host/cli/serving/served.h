/* The model that `serve` and `export --as triton` describe to Triton, from their options. */
#ifndef EMBQ_CLI_SERVING_SERVED_H
#define EMBQ_CLI_SERVING_SERVED_H

#include "host/cli/planning.h"
#include "host/triton/features.h"
#include "host/triton/parameters.h"

#define CLI_SERVED_OPTIONS                                                                         \
  {.name = "--name", .value = "NAME", .help = "the model's name in Triton; embq by default"},      \
      {.name = "--features",                                                                       \
       .value = "FILE",                                                                            \
       .help = "the features, as JSON; by default the tables in order of name, summed"},           \
      {.name = "--device",                                                                         \
       .value = "DEVICE",                                                                          \
       .help = "auto (the default: a GPU if there is one), cpu or cuda:N"},                        \
      {.name = "--devices",                                                                        \
       .value = "DEVICE,...",                                                                      \
       .help = "shard the tables over these, with a thread for each"},                             \
      CLI_PLACEMENT_OPTION, CLI_PLAN_OPTION, CLI_HOT_OPTION,                                       \
      {.name = "--hot-refresh-ms",                                                                 \
       .value = "N",                                                                               \
       .help = "how often to choose the hot rows anew; 1000 by default"},                          \
      CLI_MAP_OPTION, CLI_PREFETCH_OPTION,                                                         \
      {.name = "--max-samples",                                                                    \
       .value = "N",                                                                               \
       .help = "the most samples in a request; 1024 by default"},                                  \
      {.name = "--max-ids", .value = "N", .help = "the most ids in a request; 262144 by default"}, \
      {.name = "--max-requests",                                                                   \
       .value = "N",                                                                               \
       .help = "the most requests in a batch; 64 by default"},                                     \
      {.name = "--batch-delay-us",                                                                 \
       .value = "N",                                                                               \
       .help = "how long a request may wait for others to join it; 0 by default"},                 \
      {.name = "--instances",                                                                      \
       .value = "N",                                                                               \
       .help = "how many batches may run at once, unless it is sharded; 1 by default"},            \
      {.name = "--threads",                                                                        \
       .value = "N",                                                                               \
       .help = "for one lookup on the CPU; by default every core"},                                \
      {.name = "--poll-ms",                                                                        \
       .value = "N",                                                                               \
       .help = "how often to look for a new save; 500 by default"},                                \
  {                                                                                                \
    .name = "--timeout", .value = "SECONDS",                                                       \
    .help = "how long a rank may stall before the model fails; 30 by default"                      \
  }

/* A zeroed one is empty. */
typedef struct cli_served {
  const char *name;
  char *path; /* the checkpoint's, from the root */
  embq_checkpoint *checkpoint;
  triton_features features;
  embq_device *devices; /* NULL leaves the choice to the server */
  int32_t ranks;
  embq_placement placement;
  char *plan; /* as JSON */
  int64_t numbers[TRITON_NUMBERS];
  int64_t max_requests;
  int64_t batch_delay_us;
  int64_t instances;
} cli_served;

/* triton_features_read for a features file, or for none if `path` is NULL. */
embq_status cli_read_features(triton_features *features, const char *path,
                              const embq_checkpoint *checkpoint, int64_t max_ids, int32_t ranks);

/* The devices need not be present. The caller frees it, also after a failure. */
embq_status cli_served_read(cli_served *served, cli_call *call);

void cli_served_free(cli_served *served);

#endif

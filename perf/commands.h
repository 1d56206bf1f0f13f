/* embq-perf's commands, and the options that they share. */
#ifndef EMBQ_PERF_COMMANDS_H
#define EMBQ_PERF_COMMANDS_H

#include "host/cli/planning.h"

extern const cli_command perf_run, perf_compare, perf_alternate, perf_report;

enum { PERF_MOST_SAMPLES = 10000 };

/* What to time and where. `alternate` passes these on to `run`. */
// clang-format off
#define PERF_CASE_OPTIONS                                                                          \
  {.name = "--suite", .value = "NAME", .repeats = true,                                            \
   .help = "smoke (the default), lookup, quantize, prepack, load, mlperf, sharded, hot, "        \
           "step, user or full"},                                                                      \
  {.name = "--filter", .value = "GLOB", .repeats = true,                                           \
   .help = "only the suite's cases whose name matches, such as '*/int4/*'"},                       \
  {.name = "--device", .value = "DEVICE",                                                          \
   .help = "auto (the default: a GPU if there is one), cpu or cuda:N"},                            \
  {.name = "--devices", .value = "DEVICE,...",                                                     \
   .help = "run a rank on each, as threads of this process"},                                      \
  {.name = "--threads", .value = "N", .help = "CPU threads for one call; 1 by default"},           \
  {.name = "--seed", .value = "N", .help = "of the made-up rows and ids; 1 by default"},           \
  {.name = "--memory", .value = "SIZE",                                                            \
   .help = "what the MLPerf shape fills on each rank; by default up to half of it"},               \
  {.name = "--checkpoint", .value = "CKPT", .help = "also time your own tables, with --batch"},    \
  {.name = "--batch", .value = "FILE",                                                             \
   .help = "their ids, as 'embq lookup' takes them; with --features, a server's request"},         \
  {.name = "--features", .value = "FILE", .help = "their features, as 'embq serve' takes them"},   \
  {.name = "--name", .value = "NAME",                                                              \
   .help = "their case's name, which then stays when the model changes"},                          \
  CLI_PLACEMENT_OPTION,                                                                            \
  CLI_PLAN_OPTION,                                                                                 \
  {.name = "--pooling", .value = "POOLING",                                                        \
   .help = "for that batch: sum (the default), mean, max or none"},                                \
  {.name = "--padding-id", .value = "N", .help = "for that batch: an id that adds nothing"},       \
  {.name = "--scratch", .value = "FOLDER",                                                         \
   .help = "where checkpoints to load are written; TMPDIR by default"},                            \
  {.name = "--timeout", .value = "SECONDS",                                                        \
   .help = "how long to wait for another rank; 300 by default"},                                   \
  {.name = "--id-file", .value = "PATH",                                                           \
   .help = "where launched ranks pass NCCL's id; by default beside the output"},                   \
  CLI_BIND_OPTION

#define PERF_THRESHOLD_OPTION                                                                      \
  {.name = "--threshold", .value = "PERCENT",                                                      \
   .help = "the slowdown past which a case regresses; 5 by default"}

#define PERF_STRICT_OPTION                                                                         \
  {.name = "--strict", .help = "give no verdict on a slower median that noise can explain"}

#define PERF_MARKUP_OPTION                                                                         \
  {.name = "--as", .value = "MARKUP", .help = "text (the default), markdown or junit"}
// clang-format on

#endif

/* `eval --trace`: the hit rates that hot rows would have on a user's own batches. */
#ifndef EMBQ_CLI_COMMANDS_EVAL_TRACE_H
#define EMBQ_CLI_COMMANDS_EVAL_TRACE_H

#include "host/cli/command.h"

#define CLI_TRACE_OPTIONS                                                                          \
  {.name = "--trace",                                                                              \
   .value = "FILE",                                                                                \
   .help = "show hit rates of hot rows instead, for these batches in order; may repeat",           \
   .repeats = true},                                                                               \
      {.name = "--hot",                                                                            \
       .value = "SIZE,...",                                                                        \
       .help = "with --trace: each table's GPU memory; by default 0.1% to 30% of it"},             \
      {.name = "--refresh-ids",                                                                    \
       .value = "N",                                                                               \
       .help = "with --trace: a table's ids between refreshes; by default a 64th"},                \
  {                                                                                                \
    .name = "--padding-id", .value = "N", .help = "with --trace: an id to leave out"               \
  }

embq_status cli_eval_trace(cli_call *call);

#endif

/* The options by which commands read or make a plan. */
#ifndef EMBQ_CLI_PLANNING_H
#define EMBQ_CLI_PLANNING_H

#include "host/checkpoint/manifest/manifest.h"
#include "host/cli/command.h"

#define CLI_PLACEMENT_OPTION                                                                       \
  {                                                                                                \
    .name = "--shard", .value = "KIND",                                                            \
    .help = "auto (the default: as the planner chooses), replicate, table, row or column"          \
  }
#define CLI_PLAN_OPTION                                                                            \
  {                                                                                                \
    .name = "--plan", .value = "FILE",                                                             \
    .help = "place the tables as this plan from 'embq plan --json' says"                           \
  }
#define CLI_WIRE_OPTION                                                                            \
  {                                                                                                \
    .name = "--wire", .value = "FORMAT",                                                           \
    .help = "how results travel: fp32 (the default), fp16, bf16 or int8"                           \
  }

/* These two leave the result alone if the option was not given. */
embq_status cli_get_placement(cli_call *call, embq_placement *placement);
embq_status cli_get_wire(cli_call *call, embq_wire *wire);

/* Reads --hot, and checks it with --map and --prefetch. */
embq_status cli_get_table_memory(cli_call *call, int64_t *hot_bytes);

embq_status cli_read_plan(const char *path, const embq_plan_options *options, embq_plan **plan);
embq_status cli_check_plan_ranks(const embq_plan *plan, int32_t ranks);

static inline embq_plan_table cli_table_to_plan(const embq_stored_table *table,
                                                embq_placement placement) {
  return (embq_plan_table){sizeof(embq_plan_table), table->name,           table->rows, table->dim,
                           table->format,           .placement = placement};
}

#endif

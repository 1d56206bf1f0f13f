#include "host/cli/planning.h"

#include "host/plugin/names.h"

#include <stdlib.h>

embq_status cli_get_placement(cli_call *call, embq_placement *placement) {
  if (cli_get(call, "--shard") && cli_get(call, "--plan"))
    return CLI_FAIL_USAGE(call, "--shard does not go with --plan");
  int choice = (int)*placement;
  EMBQ_TRY(cli_get_choice(call, "--shard", plugin_placement_names, &choice));
  *placement = (embq_placement)choice;
  return EMBQ_OK;
}

embq_status cli_get_wire(cli_call *call, embq_wire *wire) {
  static const char *const names[] = {"",
                                      [EMBQ_WIRE_FP32] = "fp32",
                                      [EMBQ_WIRE_FP16] = "fp16",
                                      [EMBQ_WIRE_BF16] = "bf16",
                                      [EMBQ_WIRE_INT8] = "int8",
                                      NULL};
  int choice = (int)*wire;
  EMBQ_TRY(cli_get_choice(call, "--wire", names, &choice));
  *wire = (embq_wire)choice;
  return EMBQ_OK;
}

embq_status cli_get_table_memory(cli_call *call, int64_t *hot_bytes) {
  if (cli_get(call, "--prefetch") && !cli_get(call, "--map"))
    return CLI_FAIL_USAGE(call, "--prefetch needs --map");
  if (cli_get(call, "--hot") && cli_get(call, "--map"))
    return CLI_FAIL_USAGE(call, "--hot is for a GPU, and --map for the CPU");
  return cli_get_size(call, "--hot", hot_bytes);
}

embq_status cli_read_plan(const char *path, const embq_plan_options *options, embq_plan **plan) {
  char *text;
  EMBQ_TRY(embq_json_read_text(path, &text));
  const embq_status status = embq_plan_from_json(plan, text, options);
  free(text);
  EMBQ_TRY_AS(status, "'%s'", path);
  return EMBQ_OK;
}

embq_status cli_check_plan_ranks(const embq_plan *plan, int32_t ranks) {
  embq_plan_options options = {.struct_size = sizeof options};
  EMBQ_TRY(embq_plan_get_options(plan, &options));
  if (options.ranks != ranks)
    return EMBQ_FAIL_ARGUMENT("the plan is for %d ranks, but there are %d", options.ranks, ranks);
  return EMBQ_OK;
}

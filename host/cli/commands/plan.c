#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/checkpoint/read/checkpoint_read.h"
#include "host/cli/console.h"
#include "host/cli/planning.h"
#include "host/cli/rule_options.h"
#include "host/file/file_kind.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RANK_ROW "%5s  %6s  %10s  %10s  %10s  %10s  %10s  %s%s"
#define HOST_COLUMNS "%10s  %10s  "

enum { BAR_WIDTH = 24, MOST_RANKS_NAMED = 8, MILLIONTHS = 1000000 };

typedef struct plan_run {
  embq_plan_options options;
  int64_t *memories;
  embq_rules ids_per_bag; /* in millionths */
  embq_checkpoint *checkpoint;
  embq_plan_table *tables;
  embq_plan *plan;
} plan_run;

static embq_status parse_memory(const char *word, void *sizes, int64_t index) {
  if (!embq_parse_size(word, (int64_t *)sizes + index))
    return EMBQ_FAIL_ARGUMENT("--memory takes a size such as 80GB or 11.5GiB, not '%s'", word);
  return EMBQ_OK;
}

static embq_status read_memory(plan_run *run, cli_call *call) {
  const char *given = cli_get(call, "--memory");
  if (!given)
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(run->memories,
                 embq_alloc_array((int64_t)strlen(given) + 1, sizeof *run->memories));
  int64_t count;
  EMBQ_TRY(cli_read_list(call, given, parse_memory, run->memories, &count));
  if (count == 1)
    run->options.memory_bytes = *run->memories;
  else if (count == run->options.ranks)
    run->options.rank_memory_bytes = run->memories;
  else
    return CLI_FAIL_USAGE(call, "--memory has %" PRId64 " sizes, which needs --ranks %" PRId64,
                          count, count);
  return EMBQ_OK;
}

static embq_status read_options(plan_run *run, cli_call *call) {
  static const char *const devices[] = {"", [EMBQ_DEVICE_CPU] = "cpu", [EMBQ_DEVICE_CUDA] = "cuda",
                                        NULL};
  int64_t ranks = 0;
  int device = EMBQ_DEVICE_UNSET;
  EMBQ_TRY(cli_get_integer(call, "--ranks", 1, EMBQ_MAX_RANKS, &ranks));
  EMBQ_TRY(cli_get_choice(call, "--device", devices, &device));
  run->options =
      (embq_plan_options){sizeof run->options, (int32_t)ranks,
                          .flags = (cli_get(call, "--weighted") ? EMBQ_PLAN_WEIGHTED : 0) |
                                   (cli_get(call, "--training") ? EMBQ_PLAN_TRAINING : 0),
                          .device_kind = (embq_device_kind)device};
  EMBQ_TRY(cli_get_integer(call, "--batch", 1, INT32_MAX, &run->options.batch));
  EMBQ_TRY(cli_get_wire(call, &run->options.wire));
  int64_t group_ranks = 0;
  int64_t gpus = 0;
  EMBQ_TRY(cli_get_integer(call, "--group-ranks", 1, EMBQ_MAX_RANKS, &group_ranks));
  EMBQ_TRY(cli_get_integer(call, "--gpus-per-host", 1, EMBQ_MAX_RANKS, &gpus));
  run->options.group_ranks = (int32_t)group_ranks;
  run->options.gpus_per_host = (int32_t)gpus;
  EMBQ_TRY(cli_get_size(call, "--host-memory", &run->options.host_memory_bytes));
  return read_memory(run, call);
}

static embq_status read_ids_per_bag(const char *text, int64_t *millionths) {
  char *end;
  const double ids = strtod(text, &end);
  if (*end || !(ids >= 1e-6 && ids <= INT32_MAX))
    return EMBQ_FAIL_ARGUMENT("'%s' is not a number above 0", text);
  *millionths = (int64_t)(ids * MILLIONTHS + 0.5);
  return EMBQ_OK;
}

static embq_status plan_checkpoint(plan_run *run, cli_call *call) {
  if (!run->options.ranks)
    return CLI_FAIL_USAGE(call, "plan needs --ranks N");
  embq_placement placement = EMBQ_PLACE_AUTO;
  EMBQ_TRY(cli_get_placement(call, &placement));
  EMBQ_TRY(cli_rules_read(&run->ids_per_bag, call, "--ids-per-bag", CLI_VALUE_FIRST,
                          read_ids_per_bag, 0));
  EMBQ_TRY(embq_checkpoint_open(&run->checkpoint, call->operand));
  const embq_manifest *manifest = &run->checkpoint->manifest;
  EMBQ_TRY_ALLOC(run->tables, embq_alloc_array(embq_served_count(manifest), sizeof *run->tables));
  for (int64_t index = 0; index < embq_served_count(manifest); index++) {
    const embq_rule *rule;
    EMBQ_TRY(embq_rules_find_any_name(&run->ids_per_bag, &manifest->tables[index], &rule));
    run->tables[index] = cli_table_to_plan(&manifest->tables[index], placement);
    run->tables[index].ids_per_bag = rule ? (double)rule->value / MILLIONTHS : 1;
  }
  EMBQ_TRY(embq_rules_check_matched(&run->ids_per_bag, "table"));
  return embq_plan_create(&run->plan, run->tables, embq_served_count(manifest), &run->options);
}

static embq_status plan_spec(plan_run *run, cli_call *call) {
  embq_file file;
  embq_file_kind kind = EMBQ_FILE_UNKNOWN;
  EMBQ_TRY(embq_file_open(&file, call->operand));
  (void)embq_identify_file(&file, &kind);
  embq_file_close(&file);
  if (kind == EMBQ_FILE_SAFETENSORS || kind == EMBQ_FILE_NPY)
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "'%s' is a model's file, not a checkpoint or a spec; 'embq quantize --device "
                     "meta' makes a checkpoint of its shapes at once",
                     call->operand);
  if (cli_get(call, "--shard") || cli_get(call, "--ids-per-bag"))
    return CLI_FAIL_USAGE(
        call,
        "--shard and --ids-per-bag are for a checkpoint; a spec has \"kind\" and \"ids_per_bag\"");
  json_t *document = NULL;
  const bool lacks_ranks = !run->options.ranks &&
                           embq_json_read_file(call->operand, &document) == EMBQ_OK &&
                           !json_object_get(document, "ranks") &&
                           json_object_size(document) == 1; /* another key may be it, misspelt */
  json_decref(document);
  return lacks_ranks ? CLI_FAIL_USAGE(call, "plan needs --ranks N")
                     : cli_read_plan(call->operand, &run->options, &run->plan);
}

static embq_status print_tables(const embq_plan *plan) {
  static const char *const kinds[] = {[EMBQ_PLACE_REPLICATE] = "replicated",
                                      [EMBQ_PLACE_TABLE] = "whole on rank",
                                      [EMBQ_PLACE_ROW] = "by row on ranks",
                                      [EMBQ_PLACE_COLUMN] = "by column on ranks"};
  for (int64_t index = 0; index < embq_plan_count(plan); index++) {
    embq_plan_table table = {.struct_size = sizeof table};
    EMBQ_TRY(embq_plan_get_table(plan, index, &table));
    char ranks[128] = "";
    int used = 0;
    for (int64_t shard = 0; shard < embq_min(table.shard_count, MOST_RANKS_NAMED); shard++)
      used += snprintf(ranks + used, sizeof ranks - (size_t)used, " %d", table.ranks[shard]);
    if (table.shard_count > MOST_RANKS_NAMED)
      (void)snprintf(ranks + used, sizeof ranks - (size_t)used, " and %" PRId64 " more",
                     table.shard_count - MOST_RANKS_NAMED);
    char hot[64] = "";
    if (table.hot_share < 1)
      (void)snprintf(hot, sizeof hot, ", in host memory with %.3g%% hot", 100 * table.hot_share);
    cli_print("%s: %" PRId64 " x %" PRId64 ", %s, %s, %g id%s a bag: %s%s%s", table.name,
              table.rows, table.dim, embq_format_name(table.format),
              embq_size_to_text(table.rows * embq_row_bytes(table.format, table.dim)).text,
              table.ids_per_bag, table.ids_per_bag == 1 ? "" : "s", kinds[table.placement], ranks,
              hot);
  }
  return EMBQ_OK;
}

static embq_rank_cost cost_of(const embq_plan *plan, int32_t rank) {
  embq_rank_cost cost = {.struct_size = sizeof cost};
  (void)embq_plan_get_cost(plan, rank, &cost);
  return cost;
}

static double load_of(const embq_rank_cost *cost) {
  return (double)cost->read_cost +
         EMBQ_LINK_SLOWDOWN * (double)embq_max(cost->sent_bytes, cost->received_bytes);
}

static void print_rank(int32_t rank, const embq_rank_cost *cost, double most_load, bool has_host) {
  char bar[BAR_WIDTH + 1] = "";
  memset(bar, '=', (size_t)(BAR_WIDTH * load_of(cost) / most_load + 0.5));
  memset(bar, '#', (size_t)(BAR_WIDTH * (double)cost->read_cost / most_load + 0.5));
  char host[96] = "";
  if (has_host)
    (void)snprintf(host, sizeof host, HOST_COLUMNS, embq_size_to_text(cost->host_bytes).text,
                   embq_size_to_text(cost->missed_bytes).text);
  cli_print("%5d  %6" PRId64 "  %10s  %10s  %10s  %10s  %10s  %s%s", rank, cost->shards,
            embq_size_to_text(cost->table_bytes).text, embq_size_to_text(cost->buffer_bytes).text,
            embq_size_to_text(cost->read_bytes).text, embq_size_to_text(cost->sent_bytes).text,
            embq_size_to_text(cost->received_bytes).text, host, bar);
}

static embq_status print_costs(const embq_plan *plan) {
  embq_plan_options options = {.struct_size = sizeof options};
  EMBQ_TRY(embq_plan_get_options(plan, &options));
  double sent = 0;
  double read = 0;
  int64_t most_read = 0;
  double most_load = 1;
  for (int32_t rank = 0; rank < options.group_ranks; rank++) {
    const embq_rank_cost cost = cost_of(plan, rank);
    sent += (double)cost.sent_bytes / options.group_ranks;
    read += (double)cost.read_bytes / options.group_ranks;
    most_read = embq_max(most_read, cost.read_bytes);
    most_load = load_of(&cost) > most_load ? load_of(&cost) : most_load;
  }
  char host[32] = "";
  if (options.host_memory_bytes)
    (void)snprintf(host, sizeof host, HOST_COLUMNS, "on host", "misses");
  cli_print("%s", "");
  cli_print(RANK_ROW, "rank", "shards", "tables", "buffers", "reads", "sends", "receives", host,
            "load: # reads, = traffic");
  for (int32_t rank = 0; rank < options.group_ranks; rank++) {
    const embq_rank_cost cost = cost_of(plan, rank);
    print_rank(rank, &cost, most_load, *host);
  }
  if (options.group_ranks < options.ranks)
    cli_print("There are %d groups of %d rank%s. Each has a copy of the tables, and rank r holds "
              "what rank r %% %d does.",
              options.ranks / options.group_ranks, options.group_ranks,
              embq_plural(options.group_ranks), options.group_ranks);
  cli_print("For a batch of %" PRId64
            " on each rank, a rank sends %s on average, and the busiest reads %.2f times the mean.",
            options.batch, embq_size_to_text((int64_t)sent).text,
            read > 0 ? (double)most_read / read : 1);
  if (!options.rank_memory_bytes)
    cli_print("No --memory was given, so everything fits.");
  return EMBQ_OK;
}

static embq_status show(const embq_plan *plan, bool as_json) {
  if (!as_json) {
    EMBQ_TRY(print_tables(plan));
    return print_costs(plan);
  }
  char *json;
  EMBQ_TRY(embq_plan_to_json(plan, &json));
  (void)puts(json);
  free(json);
  return EMBQ_OK;
}

static embq_status run_command(cli_call *call) {
  plan_run run = {0};
  cli_release_interrupts();
  embq_status status = read_options(&run, call);
  if (status == EMBQ_OK)
    status =
        embq_path_is_folder(call->operand) ? plan_checkpoint(&run, call) : plan_spec(&run, call);
  if (status == EMBQ_OK)
    status = show(run.plan, cli_get(call, "--json"));
  embq_plan_free(run.plan);
  embq_checkpoint_free(run.checkpoint);
  embq_rules_free(&run.ids_per_bag);
  free(run.tables);
  free(run.memories);
  return status;
}

const cli_command cli_plan = {
    .name = "plan",
    .operand = "CKPT|SPEC.json",
    .summary = "Place tables on ranks, and show each rank's memory, work and traffic",
    .details =
        "It needs no GPU and reads no rows. A spec lists the tables:\n"
        "  {\"tables\": [{\"name\": \"users\", \"rows\": 1000000, \"dim\": 128, \"format\": "
        "\"int8\",\n"
        "               \"ids_per_bag\": 20}]}\n"
        "--json prints the plan, which you can edit and give to lookup and reshard. Given back to\n"
        "this command, it keeps its placements, and a table that has none is placed anew.\n\n"
        "Example:\n"
        "  embq plan model.embq --ranks 8 --memory 80GB --ids-per-bag 20 --json > plan.json",
    .options =
        (const cli_option[]){
            {.name = "--ranks",
             .value = "N",
             .help = "the number of ranks, unless the file has it"},
            {.name = "--memory",
             .value = "SIZE",
             .help = "each rank's, such as 80GB, or a list with one for each"},
            {.name = "--host-memory",
             .value = "SIZE",
             .help = "each rank's, for tables of which only hot rows are on the GPU"},
            {.name = "--gpus-per-host",
             .value = "N",
             .help = "so that groups of ranks follow the hosts"},
            {.name = "--group-ranks",
             .value = "N",
             .help = "how many share one copy of the tables; by default as is quickest"},
            {.name = "--batch",
             .value = "N",
             .help = "the samples that each rank brings; 8192 by default"},
            CLI_WIRE_OPTION,
            {.name = "--ids-per-bag",
             .value = "[GLOB=]N",
             .help = "for a checkpoint's tables; 1 by default; may repeat",
             .repeats = true},
            CLI_PLACEMENT_OPTION,
            {.name = "--weighted", .help = "leave room for a weight with each id"},
            {.name = "--training", .help = "count an optimizer's state and steps too"},
            {.name = "--device",
             .value = "KIND",
             .help = "whose layout the tables have: cuda (the default) or cpu"},
            CLI_JSON_OPTION,
            {0}},
    .run = run_command,
};

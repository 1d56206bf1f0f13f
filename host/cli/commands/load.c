#include "host/base/address_index.h"
#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/cli/command.h"
#include "host/cli/console.h"
#include "host/cli/planning.h"
#include "host/file/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct load_run {
  embq_load_options options;
  embq_sharding sharding;
  embq_device *devices;
  embq_checkpoint *checkpoint;
  char *text; /* descriptors as JSON */
  embq_descriptor *descriptors;
  embq_model *model;
} load_run;

static embq_status read_devices(load_run *run, cli_call *call, bool must_be_present) {
  EMBQ_TRY(cli_get_shard_kind(call, &run->sharding.kind));
  if (cli_get(call, "--shard") && strcasecmp(cli_get(call, "--shard"), "replicate") == 0)
    return CLI_FAIL_USAGE(call, "load keeps one copy of each row; choose row, column or table");
  int32_t count;
  EMBQ_TRY(cli_get_devices(call, &run->devices, &count));
  run->sharding.devices = run->devices;
  run->sharding.count = count;
  for (int32_t index = 0; index < count && must_be_present; index++)
    EMBQ_TRY(embq_device_check(run->devices[index]));
  return EMBQ_OK;
}

static embq_status check_combination(cli_call *call) {
  static const char *const needs[][2] = {{"--shard", "--devices"},
                                         {"--grow", "--like"},
                                         {"--fill", "--grow"},
                                         {"--truncate", "--like"}};
  static const char *const clashes[][2] = {
      {"--like", "--devices"}, {"--like", "--map"}, {"--like", "--hot"}};
  for (size_t index = 0; index < sizeof needs / sizeof *needs; index++)
    if (cli_get(call, needs[index][0]) && !cli_get(call, needs[index][1]))
      return CLI_FAIL_USAGE(call, "%s needs %s", needs[index][0], needs[index][1]);
  for (size_t index = 0; index < sizeof clashes / sizeof *clashes; index++)
    if (cli_get(call, clashes[index][0]) && cli_get(call, clashes[index][1]))
      return CLI_FAIL_USAGE(call, "%s does not go with %s", clashes[index][0], clashes[index][1]);
  return EMBQ_OK;
}

static embq_status read_options(load_run *run, cli_call *call) {
  EMBQ_TRY(check_combination(call));
  embq_load_options *options = &run->options;
  options->flags = (cli_get(call, "--bind") ? EMBQ_LOAD_BIND : 0) |
                   (cli_get(call, "--map") ? EMBQ_LOAD_MAP : 0) |
                   (cli_get(call, "--grow") ? EMBQ_LOAD_GROW : 0) |
                   (cli_get(call, "--truncate") ? EMBQ_LOAD_TRUNCATE : 0);
  EMBQ_TRY(cli_get_fill(call, &options->fill));
  EMBQ_TRY(cli_get_table_memory(call, &options->hot_bytes));
  if (cli_get(call, "--device") || !(cli_get(call, "--devices") || cli_get(call, "--like")))
    EMBQ_TRY(cli_get_device(call, &options->device));
  if (!cli_get(call, "--devices"))
    return EMBQ_OK;
  const bool only_plans = options->device.kind == EMBQ_DEVICE_META;
  if (cli_get(call, "--device") && !only_plans)
    return CLI_FAIL_USAGE(call, "with --devices, --device can only be meta");
  options->sharding = only_plans ? NULL : &run->sharding;
  return read_devices(run, call, !only_plans);
}

static embq_status load_like(load_run *run, const char *path) {
  EMBQ_TRY(embq_json_read_text(path, &run->text));
  int64_t count;
  const embq_device device = run->options.device;
  EMBQ_TRY_AS(embq_descriptors_from_json(&run->descriptors, &count, run->text), "'%s'", path);
  EMBQ_TRY_AS(embq_model_rebuild(&run->model, run->descriptors, count,
                                 device.kind == EMBQ_DEVICE_UNSET ? NULL : &device),
              "'%s'", path);
  if (embq_model_count(run->model) == 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' names no table", path);
  run->options.flags |= device.kind == EMBQ_DEVICE_META ? 0 : EMBQ_LOAD_MATERIALIZE;
  run->options.device = embq_meta();
  return embq_model_load_into(run->model, run->checkpoint, &run->options);
}

static embq_status print_descriptors(const embq_model *model) {
  embq_descriptor *descriptors;
  int64_t count;
  EMBQ_TRY(embq_model_describe(model, &descriptors, &count));
  char *json;
  const embq_status status = embq_descriptors_to_json(descriptors, count, &json);
  embq_descriptors_free(descriptors);
  EMBQ_TRY(status);
  (void)puts(json);
  free(json);
  return EMBQ_OK;
}

static embq_status print_table(const embq_table *table, const char *label, embq_table_info *info) {
  *info = (embq_table_info){.struct_size = sizeof *info};
  EMBQ_TRY(embq_table_get_info(table, info));
  const bool is_dense = info->kind == EMBQ_TABLE_DENSE;
  const bool has_home = info->home.kind != EMBQ_DEVICE_UNSET;
  cli_print("%s: %" PRId64 " x %" PRId64 ", %s, %s, %s%s%s%s", label, info->rows, info->dim,
            embq_format_name(info->format), embq_size_to_text(info->bytes).text,
            !is_dense         ? (info->base ? "a view" : "sharded")
            : info->is_mapped ? "mapped on "
                              : "on ",
            is_dense ? embq_device_to_name(info->device).text : "", has_home ? " for " : "",
            has_home ? embq_device_to_name(info->home).text : "");
  embq_hot_info hot = {.struct_size = sizeof hot};
  EMBQ_TRY(embq_table_get_hot_info(table, &hot));
  if (is_dense && hot.slots > 0)
    cli_print("  its rows lie in host memory, and %" PRId64 " of them can be hot", hot.slots);
  return EMBQ_OK;
}

static embq_status print_entry(const embq_model *model, const char *name, embq_address_index *seen,
                               int64_t index) {
  const embq_table *table = embq_model_table(model, name);
  const int64_t earlier = embq_address_index_find(seen, table);
  if (earlier >= 0) {
    cli_print("%s: the same table as %s", name, embq_model_name(model, earlier));
    return EMBQ_OK;
  }
  embq_table_info info;
  EMBQ_TRY(print_table(table, name, &info));
  for (int64_t next = 0; next < info.shard_count; next++) {
    embq_shard shard;
    embq_table_info shard_info;
    char label[80];
    EMBQ_TRY(embq_table_get_shard(table, next, &shard));
    (void)snprintf(label, sizeof label, "  from row %" PRId64 ", column %" PRId64, shard.first_row,
                   shard.first_column);
    EMBQ_TRY(print_table(shard.table, label, &shard_info));
  }
  return embq_address_index_add(seen, table, index);
}

static embq_status print_model(const embq_model *model) {
  embq_address_index seen = {0};
  embq_status status = EMBQ_OK;
  for (int64_t index = 0; index < embq_model_count(model) && status == EMBQ_OK; index++)
    status = print_entry(model, embq_model_name(model, index), &seen, index);
  embq_address_index_free(&seen);
  return status;
}

static embq_status load(load_run *run, cli_call *call) {
  EMBQ_TRY(read_options(run, call));
  cli_release_interrupts();
  EMBQ_TRY(embq_checkpoint_open(&run->checkpoint, call->operand));
  const char *like = cli_get(call, "--like");
  EMBQ_TRY(like ? load_like(run, like)
                : embq_model_load(&run->model, run->checkpoint, &run->options));
  embq_counters counters = {.struct_size = sizeof counters};
  EMBQ_TRY(embq_get_counters(&counters));
  if (run->devices && !run->options.sharding)
    EMBQ_TRY(embq_model_shard(run->model, NULL, &run->sharding));
  EMBQ_TRY(cli_get(call, "--json") ? print_descriptors(run->model) : print_model(run->model));
  cli_say("loaded %s: %s read, %s allocated, %s copied, %s skipped", call->operand,
          embq_size_to_text(counters.bytes_read).text,
          embq_size_to_text(counters.bytes_allocated).text,
          embq_size_to_text(counters.bytes_copied).text,
          embq_size_to_text(counters.bytes_skipped).text);
  return EMBQ_OK;
}

static embq_status run_command(cli_call *call) {
  load_run run = {.options.struct_size = sizeof run.options,
                  .sharding.struct_size = sizeof run.sharding};
  const embq_status status = load(&run, call);
  embq_model_free(run.model);
  embq_descriptors_free(run.descriptors);
  embq_checkpoint_free(run.checkpoint);
  free(run.text);
  free(run.devices);
  return status;
}

const cli_command cli_load = {
    .name = "load",
    .operand = "CKPT",
    .summary = "Load a checkpoint onto devices, and show where each table lies",
    .details =
        "It shows whether a model fits and loads, and writes nothing. With --device meta it\n"
        "reads no rows, and the GPUs need not be present. --json prints descriptors, which you\n"
        "can edit and give to --like; --device then overrides every device in them.\n\n"
        "Example:\n"
        "  embq load model.embq --devices cuda:0,cuda:1 --device meta --json > layout.json\n"
        "  embq load model.embq --like layout.json --bind",
    .options =
        (const cli_option[]){
            CLI_DEVICE_OPTION,
            {.name = "--devices", .value = "DEVICE,...", .help = "a device for each shard"},
            CLI_SHARD_OPTION,
            {.name = "--like",
             .value = "FILE",
             .help = "lay the tables out as these descriptors say"},
            {.name = "--grow", .help = "allow described tables to have more rows"},
            CLI_FILL_OPTION,
            {.name = "--truncate", .help = "allow described tables to have fewer rows"},
            CLI_BIND_OPTION,
            CLI_MAP_OPTION,
            CLI_HOT_OPTION,
            {.name = "--json", .help = "print the model's descriptors"},
            {0}},
    .run = run_command,
};

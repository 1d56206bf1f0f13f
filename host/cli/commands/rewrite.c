/* `reshard` and `resize`. */
#include "host/base/text.h"
#include "host/checkpoint/read/checkpoint_read.h"
#include "host/cli/command.h"
#include "host/cli/console.h"
#include "host/cli/planning.h"

#include <inttypes.h>

static embq_status rewrite(const cli_call *call, embq_save_options options, int64_t files,
                           const char *how) {
  const char *path = cli_get(call, "--output");
  embq_checkpoint *source;
  EMBQ_TRY(embq_checkpoint_open(&source, call->operand));
  cli_progress progress = {0};
  const embq_progress watcher = cli_watcher(&progress);
  options.progress = &watcher;
  const embq_status status = embq_checkpoint_reshard(path, source, &options);
  const int64_t count = embq_checkpoint_count(source);
  embq_checkpoint_free(source);
  EMBQ_TRY(status);
  cli_say("wrote %s: %" PRId64 " table%s, %s, for %" PRId64 " rank%s, by %s", path, count,
          embq_plural(count), embq_size_to_text(progress.total).text, files, embq_plural(files),
          how);
  return EMBQ_OK;
}

static embq_status reshard_as_planned(cli_call *call) {
  if (cli_get(call, "--shards") || cli_get(call, "--shard"))
    return CLI_FAIL_USAGE(call, "--plan does not go with --shards or --shard");
  embq_plan *plan;
  EMBQ_TRY(cli_read_plan(cli_get(call, "--plan"), NULL, &plan));
  embq_plan_options planned = {.struct_size = sizeof planned};
  embq_status status = embq_plan_get_options(plan, &planned);
  const embq_save_options options = {sizeof options, cli_get_save_flags(call), .plan = plan};
  if (status == EMBQ_OK)
    status = rewrite(call, options, planned.group_ranks, "the plan");
  embq_plan_free(plan);
  return status;
}

static embq_status reshard(cli_call *call) {
  static const char *const kinds[] = {
      [EMBQ_SHARD_ROW] = "row", [EMBQ_SHARD_COLUMN] = "column", [EMBQ_SHARD_TABLE] = "table"};
  if (cli_get(call, "--plan"))
    return reshard_as_planned(call);
  if (!cli_get(call, "--shards"))
    return CLI_FAIL_USAGE(call, "reshard needs --shards N or --plan FILE");
  embq_sharding sharding = {.struct_size = sizeof sharding};
  EMBQ_TRY(cli_get_integer(call, "--shards", 1, EMBQ_MAX_SHARDS, &sharding.count));
  EMBQ_TRY(cli_get_shard_kind(call, &sharding.kind));
  const embq_save_options options = {sizeof options, cli_get_save_flags(call),
                                     .sharding = &sharding};
  return rewrite(call, options, sharding.count, kinds[sharding.kind]);
}

static embq_status resize_open(const embq_checkpoint *source, const cli_call *call, int64_t rows,
                               embq_resize_options options) {
  const char *path = cli_get(call, "--output");
  const char *name = cli_get(call, "--table");
  const embq_stored_table *table;
  EMBQ_TRY(embq_checkpoint_find(source, name, &table));
  cli_progress progress = {0};
  const embq_progress watcher = cli_watcher(&progress);
  options.progress = &watcher;
  EMBQ_TRY(embq_checkpoint_resize(path, source, name, rows, &options));
  cli_say("wrote %s: %s had %" PRId64 " row%s, and has %" PRId64, path, name, table->rows,
          embq_plural(table->rows), rows);
  return EMBQ_OK;
}

static embq_status resize(cli_call *call) {
  embq_resize_options options = {sizeof options, cli_get_save_flags(call),
                                 .truncate = cli_get(call, "--truncate")};
  int64_t rows = 0;
  EMBQ_TRY(cli_get_integer(call, "--rows", 0, INT64_MAX, &rows));
  EMBQ_TRY(cli_get_fill(call, &options.fill));
  embq_checkpoint *source;
  EMBQ_TRY(embq_checkpoint_open(&source, call->operand));
  const embq_status status = resize_open(source, call, rows, options);
  embq_checkpoint_free(source);
  return status;
}

const cli_command cli_reshard = {
    .name = "reshard",
    .operand = "CKPT",
    .summary = "Store a checkpoint's tables in another number of shards",
    .details =
        "By row or by column, each table is cut into N shards, one in each file. By table,\n"
        "whole tables are dealt over the files; so too for replicate, as a copy is stored once.\n"
        "With --plan, each rank's shards go in a file of their own, so it reads only that.\n"
        "The rows keep their bytes, and any deltas are folded in. It streams, and the output\n"
        "may be the input's own folder.\n\n"
        "Example:\n"
        "  embq reshard model.embq -o model.embq --shards 8",
    .options =
        (const cli_option[]){CLI_CHECKPOINT_OUTPUT_OPTION,
                             {.name = "--shards", .value = "N", .help = "the number of files"},
                             CLI_SHARD_OPTION,
                             CLI_PLAN_OPTION,
                             CLI_DISCARD_OPTION,
                             {0}},
    .run = reshard,
};

const cli_command cli_resize = {
    .name = "resize",
    .operand = "CKPT",
    .summary = "Grow or truncate one table of a checkpoint",
    .details =
        "The old rows keep their bytes, and the other tables are copied. It streams, and the\n"
        "output may be the input's own folder. New rows are free for a table's new keys.\n\n"
        "Example:\n"
        "  embq resize model.embq -o model.embq --table users --rows 2000000 --fill mean",
    .options =
        (const cli_option[]){
            CLI_CHECKPOINT_OUTPUT_OPTION,
            {.name = "--table",
             .value = "NAME",
             .help = "the table, or an alias",
             .required = true},
            {.name = "--rows", .value = "N", .help = "its new number of rows", .required = true},
            CLI_FILL_OPTION,
            {.name = "--truncate", .help = "allow fewer rows than it has"},
            CLI_DISCARD_OPTION,
            {0}},
    .run = resize,
};

#include "host/base/text.h"
#include "host/cli/command.h"
#include "host/cli/console.h"

#include <inttypes.h>

typedef struct tally {
  int64_t tables;
  int64_t meta;
} tally;

static void print_table(void *context, const embq_checkpoint_entry *table, const char *damage) {
  tally *seen = context;
  seen->tables++;
  seen->meta += table->is_meta;
  if (damage)
    cli_say("embq: %s", damage);
  cli_print("%-7s  %s: %" PRId64 " x %" PRId64 ", %s, %s",
            damage           ? "damaged"
            : table->is_meta ? "meta"
                             : "ok",
            table->name, table->rows, table->dim, embq_format_name(table->format),
            embq_size_to_text(table->rows * table->row_bytes).text);
}

static embq_status run_command(cli_call *call) {
  cli_progress progress = {0};
  const embq_progress watcher = cli_watcher(&progress);
  tally seen = {0};
  EMBQ_TRY(embq_verify(call->operand, &(embq_verify_options){sizeof(embq_verify_options), &watcher,
                                                             &seen, print_table}));
  cli_print("%s is sound: %" PRId64 " table%s, %s verified", call->operand, seen.tables,
            embq_plural(seen.tables), embq_size_to_text(progress.total).text);
  if (seen.meta > 0)
    cli_print("%" PRId64 " meta table%s no stored rows", seen.meta,
              seen.meta == 1 ? " has" : "s have");
  return EMBQ_OK;
}

const cli_command cli_verify = {
    .name = "verify",
    .operand = "CKPT",
    .summary = "Read every row of a checkpoint, and check it against its checksums",
    .details = "It lists each table as ok, meta or damaged, and fails if any is damaged.\n\n"
               "Example:\n"
               "  embq verify model.embq",
    .options = (const cli_option[]){{0}},
    .run = run_command,
};

#include "host/base/text.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/read/checkpoint_read.h"
#include "host/cli/command.h"
#include "host/cli/console.h"

#include <inttypes.h>

/* Between two looks at the progress bar and at interrupts. */
#define STRETCH_BYTES (256 * EMBQ_MIB)

typedef struct verify_run {
  embq_checkpoint *checkpoint;
  cli_progress progress;
  bool interrupted;
} verify_run;

static embq_status verify_rows(verify_run *run, const embq_stored_table *table) {
  const int64_t row_bytes = embq_stored_row_bytes(table);
  if (!table->is_meta)
    EMBQ_TRY(embq_in_stored_table(embq_check_stored_rows(table), table));
  for (int64_t first = 0, end; first < table->rows && !table->is_meta; first = end) {
    end = embq_min(embq_piece_end(table, first, STRETCH_BYTES / row_bytes), table->rows);
    const embq_region stretch = {first, end - first, 0, table->dim};
    EMBQ_TRY(embq_checkpoint_verify_region(run->checkpoint, table, &stretch));
    const embq_status status = cli_advance(&run->progress, stretch.rows * row_bytes);
    run->interrupted = status != EMBQ_OK;
    EMBQ_TRY(status);
  }
  return EMBQ_OK;
}

static embq_status verify_table(verify_run *run, const embq_stored_table *table) {
  const embq_stored_table *tensors = &run->checkpoint->manifest.tables[table->first_row_tensor];
  EMBQ_TRY(verify_rows(run, table));
  for (int64_t index = 0; index < table->row_tensor_count; index++)
    EMBQ_TRY(verify_rows(run, &tensors[index]));
  return EMBQ_OK;
}

static embq_status verify(verify_run *run, const char *path) {
  EMBQ_TRY(embq_checkpoint_salvage(&run->checkpoint, path));
  const embq_manifest *manifest = &run->checkpoint->manifest;
  for (int64_t index = 0; index < manifest->total; index++)
    run->progress.total +=
        manifest->tables[index].is_meta ? 0 : embq_stored_bytes(&manifest->tables[index]);
  int64_t damaged = 0;
  int64_t meta = 0;
  for (int64_t index = 0; index < manifest->count; index++) {
    const embq_stored_table *table = &manifest->tables[index];
    const embq_status status = verify_table(run, table);
    if (run->interrupted || status == EMBQ_ERROR_MEMORY)
      return status;
    if (status != EMBQ_OK)
      cli_say("embq: %s", embq_last_error());
    damaged += status != EMBQ_OK;
    meta += table->is_meta;
    cli_print("%-7s  %s: %" PRId64 " x %" PRId64 ", %s, %s",
              status != EMBQ_OK ? "damaged"
              : table->is_meta  ? "meta"
                                : "ok",
              table->name, table->rows, table->dim, embq_format_name(table->format),
              embq_size_to_text(embq_stored_bytes(table)).text);
  }
  if (damaged > 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has %" PRId64 " damaged table%s", path, damaged,
                     cli_plural(damaged));
  cli_print("%s is sound: %" PRId64 " table%s, %s verified", path, manifest->count,
            cli_plural(manifest->count), embq_size_to_text(run->progress.total).text);
  if (meta > 0)
    cli_print("%" PRId64 " meta table%s no stored rows", meta, meta == 1 ? " has" : "s have");
  return EMBQ_OK;
}

static embq_status run_command(cli_call *call) {
  verify_run run = {.progress.activity = "verifying"};
  const embq_status status = verify(&run, call->operand);
  embq_checkpoint_free(run.checkpoint);
  return status;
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

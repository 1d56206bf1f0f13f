#include "host/checkpoint/write/rewrite.h"

#include "host/base/memory.h"
#include "host/base/progress.h"
#include "host/base/sized_struct.h"
#include "host/base/wording.h"
#include "host/checkpoint/manifest/pending_manifest.h"
#include "host/checkpoint/read/stored_source.h"
#include "host/table/parts.h"

#include <stdlib.h>

enum { KNOWN_FLAGS = EMBQ_SAVE_DISCARD_STORED_ROWS | EMBQ_SAVE_PARTLY_META_AS_META };

typedef struct rewriting {
  embq_write_job job;
  embq_manifest pending;
  embq_fill fill;
  embq_tracker tracker;
  embq_stored_source reading;
} rewriting;

embq_status embq_read_save_options(const embq_save_options *options, embq_save_options *ours) {
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, options, "options"));
  EMBQ_TRY_FLAGS(ours->flags, KNOWN_FLAGS | EMBQ_SAVE_DELTA);
  if (!!ours->sharding + !!ours->plan + !!ours->communicator > 1)
    return EMBQ_FAIL_ARGUMENT("only one of %s and communicator may be set",
                              embq_worded("options.sharding, plan", "plan", "plan"));
  return EMBQ_OK;
}

static embq_status copy_piece(void *context, int64_t index, int64_t first_row,
                              const embq_view *rows) {
  rewriting *work = context;
  const embq_stored_table *table = &work->job.source->manifest.tables[index];
  if (work->reading.table != table) {
    free(work->reading.new_row);
    work->reading = (embq_stored_source){work->job.source, table, NULL};
  }
  const embq_region region = {first_row, rows->rows, 0, table->dim};
  if (embq_end_row(&region) > table->rows)
    EMBQ_TRY(embq_stored_source_grow(&work->reading, work->fill));
  EMBQ_TRY(embq_stored_source_read(&work->reading, &region, rows->data));
  return embq_tracker_advance(&work->tracker, rows->rows * rows->columns);
}

static embq_status begin(rewriting *work, const char *path, const embq_checkpoint *source) {
  EMBQ_REQUIRE(path);
  EMBQ_REQUIRE(source);
  work->job = (embq_write_job){path, &work->pending,   copy_piece,
                               work, .source = source, .tracker = &work->tracker};
  return embq_pending_copy(&work->pending, &source->manifest);
}

static embq_status finish(rewriting *work, embq_status status, const char *operation,
                          const char *activity) {
  embq_tracker_begin(&work->tracker, activity, embq_manifest_bytes(&work->pending));
  if (status == EMBQ_OK)
    status = embq_checkpoint_write(&work->job);
  embq_manifest_free(&work->pending);
  free(work->reading.new_row);
  return embq_in_operation(status, operation, NULL);
}

static embq_status plan_reshard(rewriting *work, const char *path, const embq_checkpoint *source,
                                const embq_save_options *options) {
  embq_save_options ours;
  EMBQ_TRY(embq_read_save_options(options, &ours));
  EMBQ_TRY(embq_tracker_open(&work->tracker, ours.progress));
  EMBQ_TRY(begin(work, path, source));
  work->job.discard_stored_rows = ours.flags & EMBQ_SAVE_DISCARD_STORED_ROWS;
  work->job.version = ours.version;
  if (ours.optimizers || ours.optimizer_count)
    return EMBQ_FAIL_ARGUMENT("options.optimizers are only for embq_checkpoint_save");
  if (ours.communicator || ours.flags & EMBQ_SAVE_DELTA)
    return EMBQ_FAIL_ARGUMENT("%s is only for embq_checkpoint_save",
                              ours.communicator ? "options.communicator" : "EMBQ_SAVE_DELTA");
  return embq_pending_lay_out(&work->pending, &ours);
}

embq_status embq_checkpoint_reshard(const char *path, const embq_checkpoint *source,
                                    const embq_save_options *options) {
  rewriting work = {0};
  return finish(&work, plan_reshard(&work, path, source, options), "reshard", "resharding");
}

static embq_status plan_resize(rewriting *work, const char *path, const embq_checkpoint *source,
                               const char *name, int64_t rows, const embq_resize_options *options) {
  embq_resize_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  EMBQ_TRY_FLAGS(ours.flags, KNOWN_FLAGS);
  EMBQ_TRY(embq_check_fill(ours.fill));
  EMBQ_TRY(embq_tracker_open(&work->tracker, ours.progress));
  EMBQ_TRY(begin(work, path, source));
  work->fill = ours.fill;
  work->job.discard_stored_rows = ours.flags & EMBQ_SAVE_DISCARD_STORED_ROWS;
  const embq_stored_table *table;
  EMBQ_TRY(embq_checkpoint_find(source, name, &table));
  if (table->is_remainder)
    return EMBQ_FAIL_ARGUMENT("'%s' is an optimizer's remainder, which is resized with its table",
                              name);
  if (rows >= 0 && rows < table->rows && !ours.truncate)
    return EMBQ_FAIL_ARGUMENT("table '%s' is %s, and %s would drop rows; give %s if you mean that",
                              name, embq_shape_to_text(table->format, table->rows, table->dim).text,
                              embq_shape_to_text(table->format, rows, table->dim).text,
                              embq_worded("options.truncate", "--truncate", "truncate=True"));
  return embq_pending_resize(&work->pending, table - source->manifest.tables, rows);
}

embq_status embq_checkpoint_resize(const char *path, const embq_checkpoint *source,
                                   const char *name, int64_t rows,
                                   const embq_resize_options *options) {
  rewriting work = {0};
  return finish(&work, plan_resize(&work, path, source, name, rows, options), "resize", "resizing");
}

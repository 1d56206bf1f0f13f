/* Bringing live tables up to date with a checkpoint.
 *
 * If the checkpoint's chain still has the state that the tables are in, only the deltas after that
 * are read. Otherwise the whole checkpoint is compared with the tables. Either way just the rows
 * and keys that differ are staged, and one change stores them all. */
#include "embq/follow.h"
#include "host/base/address_index.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/checkpoint/manifest/manifest_v2.h"
#include "host/checkpoint/read/catch_up.h"
#include "host/checkpoint/read/load.h"
#include "host/comm/communicator.h"
#include "host/device/pauses.h"

#include <stdlib.h>

struct embq_follower {
  char *path;
  embq_model *model;
  embq_communicator *communicator;
  embq_pauser pauser;
  bool rows_only;
  uint64_t state;
  int64_t changes; /* that the tables had had by then; any later one is not the checkpoint's */
  bool has_twins; /* stored tables that one live table stands for, which only a comparison can check
                   */
  embq_address_index unfilled; /* the tables that are on meta because the stored ones were */
  _Atomic int64_t version;
};

static int64_t count_changes(const embq_model *model) {
  int64_t changes = 0;
  for (int64_t index = 0; index < model->count; index++) {
    const embq_table *table = model->entries[index].table;
    for (int64_t part = 0; part < table->part_count; part++)
      changes += table->parts[part].dense->changes;
  }
  return changes;
}

static embq_status agree(const embq_follower *follower, embq_status status) {
  return follower->communicator ? embq_communicator_agree(follower->communicator, status) : status;
}

static uint64_t latest_state(const embq_checkpoint *checkpoint) {
  return embq_state_after(&checkpoint->manifest, checkpoint->manifest.delta_count);
}

/* Rank 0 opens first, so the others see its version or a later one, which they cut back. */
static embq_status try_to_open(const embq_follower *follower, embq_checkpoint **checkpoint,
                               const uint64_t *since, embq_status *verdict) {
  embq_communicator *communicator = follower->communicator;
  const bool leads = communicator->transport.rank == 0;
  embq_status status =
      leads ? embq_checkpoint_open_since(checkpoint, follower->path, since) : EMBQ_OK;
  uint64_t state = *checkpoint ? latest_state(*checkpoint) : 0;
  const embq_saved_error error = embq_save_error();
  EMBQ_TRY(embq_communicator_broadcast(communicator, &state, sizeof state));
  embq_restore_error(&error);
  if (!leads)
    status = embq_checkpoint_open_since(checkpoint, follower->path, since);
  EMBQ_TRY(agree(follower, status));
  if (!*checkpoint)
    return status;
  embq_manifest *manifest = &(*checkpoint)->manifest;
  manifest->delta_count = embq_find_state(manifest, state);
  *verdict = agree(
      follower,
      manifest->delta_count >= (*checkpoint)->known_deltas && manifest->delta_count >= 0
          ? EMBQ_OK
          : EMBQ_FAIL(EMBQ_ERROR_IO, "it and rank 0 see different saves in '%s'", follower->path));
  return *verdict == EMBQ_ERROR_IO ? EMBQ_OK : *verdict;
}

static embq_status open_together(const embq_follower *follower, embq_checkpoint **checkpoint,
                                 const uint64_t *since) {
  enum { MOST_TRIES = 8 }; /* a full save may land between two ranks' reads */
  if (!follower->communicator)
    return embq_checkpoint_open_since(checkpoint, follower->path, since);
  embq_status verdict = EMBQ_ERROR_IO;
  for (int tries = 0; tries < MOST_TRIES && verdict != EMBQ_OK; tries++) {
    embq_checkpoint_free(*checkpoint);
    *checkpoint = NULL;
    EMBQ_TRY(try_to_open(follower, checkpoint, since, &verdict));
  }
  return verdict;
}

static void note_version(embq_follower *follower, const embq_checkpoint *checkpoint) {
  follower->state = latest_state(checkpoint);
  follower->changes = count_changes(follower->model);
  follower->version = embq_checkpoint_version_in(&checkpoint->manifest);
}

static const embq_stored_table *stored_as(const embq_checkpoint *checkpoint, const char *name) {
  const int64_t index = embq_name_index_find(&checkpoint->manifest.names, name);
  return index < 0 ? NULL : &checkpoint->manifest.tables[index];
}

static embq_status find_twins(const embq_model *model, const embq_checkpoint *checkpoint,
                              bool *has_twins) {
  embq_address_index seen = {0};
  embq_status status = EMBQ_OK;
  *has_twins = false;
  for (int64_t index = 0; status == EMBQ_OK && !*has_twins && index < model->count; index++) {
    const embq_model_entry *entry = &model->entries[index];
    const int64_t stored = embq_name_index_find(&checkpoint->manifest.names, entry->name);
    const int64_t earlier = embq_address_index_find(&seen, entry->table);
    if (stored >= 0 && earlier < 0)
      status = embq_address_index_add(&seen, entry->table, stored);
    *has_twins = stored >= 0 &&
                 (entry->table->kind == EMBQ_TABLE_VIEW || (earlier >= 0 && earlier != stored));
  }
  embq_address_index_free(&seen);
  return status;
}

static embq_status load_first(embq_follower *follower, const embq_checkpoint *checkpoint,
                              const embq_follow_options *options) {
  EMBQ_TRY(follower->model ? embq_model_load_into(follower->model, checkpoint, options->load)
                           : embq_load_named(&follower->model, checkpoint, options->names,
                                             options->name_count, options->load));
  for (int64_t index = 0; index < follower->model->count; index++) {
    const embq_model_entry *entry = &follower->model->entries[index];
    const embq_stored_table *stored = stored_as(checkpoint, entry->name);
    if (stored && stored->is_meta && embq_address_index_find(&follower->unfilled, entry->table) < 0)
      EMBQ_TRY(embq_address_index_add(&follower->unfilled, entry->table, index));
  }
  return find_twins(follower->model, checkpoint, &follower->has_twins);
}

static embq_status read_pauser(embq_follower *follower, const embq_follow_options *options) {
  if (!options->pause != !options->resume)
    return EMBQ_FAIL_ARGUMENT("options.pause and options.resume go together");
  if (options->pause && options->communicator &&
      options->communicator->transport.device.kind != EMBQ_DEVICE_CPU)
    return EMBQ_FAIL_ARGUMENT(
        "with options.pause, the communicator must be one of embq_communicator_create_threads");
  follower->pauser = (embq_pauser){options->context, options->pause, options->resume};
  return EMBQ_OK;
}

static embq_status read_options(embq_follower *follower, const char *path,
                                const embq_follow_options *options) {
  EMBQ_REQUIRE(path);
  embq_load_options load;
  EMBQ_TRY(embq_read_load_options(options->load, &load));
  if (load.region || load.flags & (EMBQ_LOAD_GROW | EMBQ_LOAD_TRUNCATE))
    return EMBQ_FAIL_ARGUMENT("a follower's tables have the stored shapes, so it takes no region "
                              "and can neither grow nor truncate");
  if (load.flags & EMBQ_LOAD_MAP && !(load.flags & EMBQ_LOAD_COPY_ON_WRITE))
    return EMBQ_FAIL_ARGUMENT("mapped tables cannot be written, and so cannot follow, without "
                              "EMBQ_LOAD_COPY_ON_WRITE");
  if (options->names ? options->model || options->name_count < 1 : options->name_count != 0)
    return EMBQ_FAIL_ARGUMENT("options.names needs a name_count of 1 or more, and no model");
  EMBQ_TRY(read_pauser(follower, options));
  follower->rows_only = load.flags & EMBQ_LOAD_ROWS_ONLY;
  EMBQ_TRY_ALLOC(follower->path, embq_copy_text(path));
  if (!options->model)
    return EMBQ_OK;
  EMBQ_TRY(embq_model_create(&follower->model, NULL, 0));
  for (int64_t index = 0; index < options->model->count; index++)
    EMBQ_TRY(embq_model_add(follower->model, options->model->entries[index].name,
                            options->model->entries[index].table));
  return EMBQ_OK;
}

static embq_status create(embq_follower **made, embq_checkpoint **checkpoint, const char *path,
                          const embq_follow_options *options) {
  embq_follow_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  embq_follower *follower = *made = embq_alloc_array(1, sizeof *follower);
  if (!follower)
    return agree(&(embq_follower){.communicator = ours.communicator}, EMBQ_ERROR_MEMORY);
  if (ours.communicator)
    follower->communicator = embq_communicator_retain(ours.communicator);
  EMBQ_TRY(agree(follower, read_options(follower, path, &ours)));
  EMBQ_TRY(open_together(follower, checkpoint, NULL));
  EMBQ_TRY(agree(follower, load_first(follower, *checkpoint, &ours)));
  note_version(follower, *checkpoint);
  return EMBQ_OK;
}

embq_status embq_follower_create(embq_follower **follower, const char *path,
                                 const embq_follow_options *options) {
  EMBQ_REQUIRE(follower);
  *follower = NULL;
  embq_checkpoint *checkpoint = NULL;
  const embq_status status = create(follower, &checkpoint, path, options);
  embq_checkpoint_free(checkpoint);
  if (status != EMBQ_OK) {
    embq_follower_free(*follower);
    *follower = NULL;
  }
  return embq_in_operation(status, "follow", NULL);
}

void embq_follower_free(embq_follower *follower) {
  if (!follower)
    return;
  embq_model_free(follower->model);
  embq_communicator_free(follower->communicator);
  embq_address_index_free(&follower->unfilled);
  free(follower->path);
  free(follower);
}

const embq_model *embq_follower_model(const embq_follower *follower) {
  return follower ? follower->model : NULL;
}

int64_t embq_follower_version(const embq_follower *follower) {
  return follower ? follower->version : -1;
}

typedef struct advancing {
  embq_follower *follower;
  embq_checkpoint *checkpoint;
  embq_address_index staged; /* the tables */
  embq_change change;
  bool has_twins;
} advancing;

static embq_status stage(advancing *work) {
  const embq_follower *follower = work->follower;
  const embq_model *model = follower->model;
  for (int64_t index = 0; index < model->count; index++)
    EMBQ_TRY(embq_lock_set_add(&work->change.locks, model->entries[index].table, EMBQ_TO_WRITE));
  EMBQ_TRY(embq_change_begin(&work->change));
  if (work->checkpoint->known_deltas >= 0 && count_changes(model) != follower->changes)
    return EMBQ_FAIL_ARGUMENT("another thread has just changed its tables; try again");
  for (int pass = 0; pass < 2; pass++) { /* a table needs only one of its names to be stored */
    for (const embq_model_entry *entry = model->entries; entry < model->entries + model->count;
         entry++) {
      const embq_stored_table *stored;
      if (entry->table->kind == EMBQ_TABLE_VIEW ||
          embq_address_index_find(&work->staged, entry->table) >= 0 ||
          (pass == 0 && !stored_as(work->checkpoint, entry->name)))
        continue;
      EMBQ_TRY(embq_checkpoint_find(work->checkpoint, entry->name, &stored));
      if (!stored->is_meta && embq_address_index_find(&follower->unfilled, entry->table) >= 0)
        return EMBQ_FAIL_ARGUMENT("table '%s' is on meta, as the stored one was, but that now has "
                                  "rows; follow it afresh",
                                  entry->name);
      EMBQ_TRY(embq_address_index_add(&work->staged, entry->table, 0));
      EMBQ_TRY_AS(
          embq_catch_up(&work->change, entry->table, work->checkpoint, stored, follower->rows_only),
          "table '%s'", entry->name);
    }
  }
  EMBQ_TRY(find_twins(model, work->checkpoint, &work->has_twins));
  if (work->has_twins)
    EMBQ_TRY(embq_check_ties(model, work->checkpoint, follower->rows_only));
  if (follower->communicator)
    EMBQ_TRY(embq_change_prepare(&work->change));
  return embq_check_interrupt_now();
}

/* A store follows the queued lookups, and those of a dead rank would never end. */
static embq_status await_lookups(embq_communicator *communicator) {
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, communicator->transport.device, communicator->stream));
  return embq_leave(&scope, embq_await_lookups(communicator, &scope));
}

static embq_status store(advancing *work, bool *moved) {
  embq_follower *follower = work->follower;
  embq_hold_interrupts();
  const embq_status status = embq_change_commit(&work->change);
  embq_resume_interrupts();
  /* The other ranks have moved, so one that could not must serve no more. */
  EMBQ_TRY(follower->communicator ? embq_break_if_failed(follower->communicator, status) : status);
  note_version(follower, work->checkpoint);
  follower->has_twins = work->has_twins;
  *moved = true;
  return EMBQ_OK;
}

/* The ranks meet on both sides of the store, so that rank 0's pause covers them all. */
static embq_status store_in_pause(advancing *work, bool *moved) {
  const embq_follower *follower = work->follower;
  const embq_pauser *pauser = &follower->pauser;
  const bool leads = !follower->communicator || follower->communicator->transport.rank == 0;
  embq_pause_for_gpus(NULL);
  if (leads)
    pauser->pause(pauser->context);
  embq_hold_interrupts();
  embq_status status = agree(follower, EMBQ_OK);
  if (status == EMBQ_OK)
    status = agree(follower, store(work, moved));
  embq_resume_interrupts();
  if (leads)
    pauser->resume(pauser->context);
  embq_pause_for_gpus(follower->communicator ? pauser : NULL);
  return status;
}

static embq_status advance(advancing *work, bool *moved) {
  embq_follower *follower = work->follower;
  const bool needs_only_deltas =
      count_changes(follower->model) == follower->changes && !follower->has_twins;
  EMBQ_TRY(open_together(follower, &work->checkpoint, needs_only_deltas ? &follower->state : NULL));
  if (latest_state(work->checkpoint) == follower->state)
    return EMBQ_OK;
  if (follower->communicator)
    EMBQ_TRY(await_lookups(follower->communicator));
  EMBQ_TRY(agree(follower, stage(work)));
  return follower->pauser.pause ? store_in_pause(work, moved) : store(work, moved);
}

embq_status embq_follower_advance(embq_follower *follower, bool *moved) {
  EMBQ_REQUIRE(follower);
  advancing work = {.follower = follower};
  bool has_moved = false;
  embq_pause_for_gpus(follower->communicator ? &follower->pauser : NULL);
  const embq_status status = advance(&work, &has_moved);
  const embq_saved_error error = embq_save_error();
  embq_change_end(&work.change);
  embq_pause_for_gpus(NULL);
  embq_address_index_free(&work.staged);
  embq_checkpoint_free(work.checkpoint);
  embq_restore_error(&error);
  if (moved)
    *moved = has_moved;
  return embq_in_operation(status, "advance", NULL);
}

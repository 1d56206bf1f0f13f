#include "host/triton/tables.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

/* One rank may read for much longer than another, and no request waits for that. */
enum { READING_TIMEOUT_MS = 24 * 3600 * 1000 };
enum { GAUGE_MS = 1000, LONGEST_RETRY_MS = 60000 };

static double unix_seconds(struct timespec time) {
  return (double)time.tv_sec + (double)time.tv_nsec / TRITON_SECOND_NS;
}

/* Every save replaces the manifest, so its file tells one from another. With none it is zeroed. */
typedef struct save_stamp {
  double time;
  ino_t file;
} save_stamp;

static save_stamp last_save(const triton_tables *tables) {
  struct stat facts;
  if (stat(tables->manifest, &facts) != 0)
    return (save_stamp){0};
  return (save_stamp){unix_seconds(facts.st_mtim), facts.st_ino};
}

static bool same_save(save_stamp a, save_stamp b) {
  return a.time == b.time && a.file == b.file;
}

static void set_gauges(const triton_tables *tables) {
  struct timespec now;
  (void)clock_gettime(CLOCK_REALTIME, &now);
  triton_set_gauge(tables->metrics, TRITON_CHECKPOINT_VERSION,
                   (double)triton_tables_version(tables));
  triton_set_gauge(tables->metrics, TRITON_CHECKPOINT_TIME, tables->saved_at);
  triton_set_gauge(tables->metrics, TRITON_CHECKPOINT_AGE,
                   fmax(unix_seconds(now) - tables->saved_at, 0));
}

/* Only a failure in the midst of a store breaks it, and the ranks' rows may then differ. */
static bool is_broken(const triton_follower *follower) {
  embq_communicator_info info = {.struct_size = sizeof info};
  return follower->communicator &&
         embq_communicator_get_info(follower->communicator, &info) == EMBQ_OK && info.is_broken;
}

static void pause_lookups(void *context) {
  triton_pause_lookups(((const triton_follower *)context)->gate);
}

static void resume_lookups(void *context) {
  const triton_follower *follower = context;
  triton_resume_lookups(follower->gate, is_broken(follower));
}

static embq_status load_on(void *context, int32_t rank) {
  triton_tables *tables = context;
  const triton_settings *settings = tables->settings;
  triton_follower *follower = &tables->followers[rank];
  follower->gate = &tables->gate;
  const embq_load_options load = {sizeof load, settings->devices[rank], .plan = settings->plan,
                                  .rank = rank};
  const embq_follow_options options = {sizeof options,
                                       &load,
                                       .communicator = follower->communicator,
                                       tables->names,
                                       settings->features.count,
                                       follower,
                                       pause_lookups,
                                       resume_lookups};
  return plugin_adopt_error(
      embq_follower_create(&follower->handle, settings->checkpoint, &options));
}

static embq_status connect_followers(const triton_tables *tables, int32_t ranks) {
  const embq_communicator_options options = {sizeof options, READING_TIMEOUT_MS};
  embq_communicator **communicators;
  TRY(triton_connect_threads(&communicators, ranks, &options));
  for (int32_t rank = 0; rank < ranks; rank++)
    tables->followers[rank].communicator = communicators[rank];
  free(communicators);
  return EMBQ_OK;
}

embq_status triton_tables_load(triton_tables *tables) {
  const triton_settings *settings = tables->settings;
  tables->monitor = tables->gate.monitor = TRITON_MONITOR;
  TRY_CALLOC(tables->followers, settings->ranks);
  TRY_CALLOC(tables->names, settings->features.count);
  for (int64_t index = 0; index < settings->features.count; index++)
    tables->names[index] = settings->features.items[index].table;
  char *manifest;
  if (asprintf(&manifest, "%s/manifest.json", settings->checkpoint) < 0)
    return FAIL_MEMORY();
  tables->manifest = manifest;
  if (settings->ranks > 1)
    TRY(connect_followers(tables, settings->ranks));
  TRY(triton_crew_start(&tables->crew, settings->ranks));
  tables->saved_at = last_save(tables).time;
  TRY(triton_crew_run(&tables->crew, load_on, tables, TRITON_NEVER));
  set_gauges(tables);
  return EMBQ_OK;
}

typedef struct polling {
  triton_tables *tables;
  bool has_moved;
  bool is_refusing; /* and then these three say which save, and when to try it again */
  save_stamp refused_save;
  int64_t retry_ms;
  int64_t retry_at_ns;
} polling;

static embq_status advance_on(void *context, int32_t rank) {
  polling *state = context;
  const triton_follower *follower = &state->tables->followers[rank];
  return plugin_adopt_error(
      embq_follower_advance(follower->handle, rank == 0 ? &state->has_moved : NULL));
}

/* A save counts once. It is tried again, since its files may be on their way, but ever more rarely.
 */
static void refuse(polling *state, save_stamp save, embq_status status) {
  const char *advice =
      status == EMBQ_ERROR_ARGUMENT ? "; to serve it, restart the server or reload the model" : "";
  const triton_tables *tables = state->tables;
  if (!state->is_refusing || !same_save(save, state->refused_save)) {
    triton_log(TRITON_ERROR, "model '%s' stays at version %" PRId64 " of its checkpoint: %s%s",
               tables->health->name, triton_tables_version(tables), plugin_last_error()->text,
               advice);
    triton_count(tables->metrics, TRITON_REFRESH_FAILURES, 0, 1);
    state->retry_ms = tables->settings->numbers[TRITON_POLL_MS];
  }
  state->is_refusing = true;
  state->refused_save = save;
  state->retry_at_ns = triton_deadline_after(state->retry_ms);
  state->retry_ms = 2 * state->retry_ms < LONGEST_RETRY_MS ? 2 * state->retry_ms : LONGEST_RETRY_MS;
}

static void refresh(polling *state) {
  triton_tables *tables = state->tables;
  const save_stamp save = last_save(tables);
  if (state->is_refusing && same_save(save, state->refused_save) &&
      triton_now_ns() < state->retry_at_ns)
    return;
  const embq_status status = triton_crew_run(&tables->crew, advance_on, state, TRITON_NEVER);
  if (triton_is_fatal(status) || is_broken(tables->followers)) {
    triton_fail_model(tables->health);
  } else if (status != EMBQ_OK) {
    if (same_save(last_save(tables), save)) /* or else the next poll judges the newer save */
      refuse(state, save, status);
  } else {
    state->is_refusing = false;
    tables->saved_at = save.file ? save.time : tables->saved_at;
    if (state->has_moved)
      triton_log(TRITON_INFO, "model '%s' now serves version %" PRId64 " of its checkpoint",
                 tables->health->name, triton_tables_version(tables));
  }
}

/* It gives false once the thread is to end. */
static bool sleep_until(triton_tables *tables, int64_t deadline_ns) {
  triton_lock(&tables->monitor);
  while (tables->is_polling && triton_wait(&tables->monitor, deadline_ns))
    continue;
  const bool goes_on = tables->is_polling;
  triton_unlock(&tables->monitor);
  return goes_on;
}

static void *poll_checkpoint(void *argument) {
  polling state = {.tables = argument};
  (void)pthread_setname_np(pthread_self(), "embq-follower");
  const int64_t poll_ms = state.tables->settings->numbers[TRITON_POLL_MS];
  int64_t poll_at_ns = triton_deadline_after(poll_ms);
  for (;;) {
    const int64_t gauges_at_ns = triton_deadline_after(GAUGE_MS);
    if (!sleep_until(state.tables, poll_at_ns < gauges_at_ns ? poll_at_ns : gauges_at_ns))
      return NULL;
    if (triton_now_ns() >= poll_at_ns) {
      if (triton_check_health(state.tables->health) == EMBQ_OK)
        refresh(&state);
      poll_at_ns = triton_deadline_after(poll_ms);
    }
    set_gauges(state.tables);
  }
}

embq_status triton_tables_follow(triton_tables *tables) {
  triton_lock(&tables->monitor);
  const bool is_polling =
      tables->is_polling || pthread_create(&tables->poller, NULL, poll_checkpoint, tables) == 0;
  tables->is_polling = is_polling;
  triton_unlock(&tables->monitor);
  return is_polling ? EMBQ_OK
                    : FAIL(EMBQ_ERROR_MEMORY, "cannot start a thread to follow the checkpoint");
}

static bool stop_polling(triton_tables *tables, bool may_be_stuck) {
  enum { PATIENCE_SECONDS = 2 };
  triton_lock(&tables->monitor);
  tables->is_polling = false;
  triton_notify_and_unlock(&tables->monitor);
  const struct timespec until = {.tv_sec = time(NULL) + PATIENCE_SECONDS};
  return (may_be_stuck ? pthread_timedjoin_np(tables->poller, NULL, &until)
                       : pthread_join(tables->poller, NULL)) == 0;
}

bool triton_tables_free(triton_tables *tables, bool has_stuck_rank) {
  if (tables->is_polling && !stop_polling(tables, has_stuck_rank))
    return false;
  (void)triton_crew_stop(&tables->crew);
  for (int32_t rank = 0; tables->followers && rank < tables->settings->ranks; rank++) {
    embq_follower_free(tables->followers[rank].handle);
    embq_communicator_free(tables->followers[rank].communicator);
  }
  free(tables->followers);
  free(tables->names);
  free(tables->manifest);
  return true;
}

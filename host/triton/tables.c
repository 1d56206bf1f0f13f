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

static embq_hot_info hot_info_of(const embq_table *table) {
  embq_hot_info info = {.struct_size = sizeof info};
  (void)embq_table_get_hot_info(table, &info);
  return info;
}

/* A table's names are neighbours. */
static embq_status list_hot_tables(triton_follower *follower) {
  const embq_model *model = embq_follower_model(follower->handle);
  if (!(follower->hot_tables = calloc((size_t)embq_model_count(model), sizeof(embq_table *))))
    return FAIL_MEMORY();
  const embq_table *last = NULL;
  for (int64_t index = 0; index < embq_model_count(model); index++) {
    embq_table *table = embq_model_table(model, embq_model_name(model, index));
    if (table != last && hot_info_of(table).slots > 0)
      follower->hot_tables[follower->hot_count++] = table;
    last = table;
  }
  return EMBQ_OK;
}

static embq_status load_on(void *context, int32_t rank) {
  triton_tables *tables = context;
  const triton_settings *settings = tables->settings;
  triton_follower *follower = &tables->followers[rank];
  follower->gate = &tables->gate;
  const uint64_t flags =
      settings->numbers[TRITON_MAP] ? EMBQ_LOAD_MAP | EMBQ_LOAD_COPY_ON_WRITE : 0;
  const embq_load_options load = {sizeof load,  settings->devices[rank],
                                  flags,        .plan = settings->plan,
                                  .rank = rank, settings->numbers[TRITON_HOT_BYTES]};
  const embq_follow_options options = {sizeof options,
                                       &load,
                                       .communicator = follower->communicator,
                                       tables->names,
                                       settings->features.count,
                                       follower,
                                       pause_lookups,
                                       resume_lookups};
  TRY_EMBQ(embq_follower_create(&follower->handle, settings->checkpoint, &options));
  return list_hot_tables(follower);
}

static embq_status connect_followers(const triton_tables *tables, int32_t ranks) {
  const embq_communicator_options options = {sizeof options, .timeout_ms = READING_TIMEOUT_MS};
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
  int64_t hits; /* of hot rows, as last reported */
  int64_t misses;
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
      status == EMBQ_ERROR_ARGUMENT
          ? "; to serve it, restart the server, or unload the model and load it again"
          : "";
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

static void advance(polling *state) {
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

static embq_status refresh_on(void *context, int32_t rank) {
  const triton_follower *follower = &((const triton_tables *)context)->followers[rank];
  for (int64_t index = 0; index < follower->hot_count; index++)
    TRY_EMBQ(embq_table_refresh(follower->hot_tables[index]));
  return EMBQ_OK;
}

static void report_hits(polling *state) {
  const triton_tables *tables = state->tables;
  int64_t hits = -state->hits;
  int64_t misses = -state->misses;
  for (const triton_follower *follower = tables->followers;
       follower < tables->followers + tables->settings->ranks; follower++) {
    for (int64_t index = 0; index < follower->hot_count; index++) {
      const embq_hot_info info = hot_info_of(follower->hot_tables[index]);
      hits += info.hits;
      misses += info.misses;
    }
  }
  state->hits += hits;
  state->misses += misses;
  if (hits + misses > 0)
    triton_set_gauge(tables->metrics, TRITON_HOT_HIT_RATE, (double)hits / (double)(hits + misses));
  triton_count(tables->metrics, TRITON_HOT_HITS, 0, hits);
  triton_count(tables->metrics, TRITON_HOT_MISSES, 0, misses);
}

/* It neither allocates nor holds up a lookup, so it needs no pause. */
static void refresh_hot_rows(polling *state) {
  triton_tables *tables = state->tables;
  const embq_status status = triton_crew_run(&tables->crew, refresh_on, tables, TRITON_NEVER);
  if (triton_is_fatal(status))
    triton_fail_model(tables->health);
  else if (status != EMBQ_OK)
    triton_log(TRITON_ERROR, "model '%s': %s", tables->health->name, plugin_last_error()->text);
  report_hits(state);
}

static bool has_hot_rows(const triton_tables *tables) {
  bool has_any = false;
  for (int32_t rank = 0; rank < tables->settings->ranks; rank++)
    has_any |= tables->followers[rank].hot_count > 0;
  return has_any;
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

typedef struct chore {
  void (*run)(polling *state);
  int64_t period_ms;
  int64_t due_ns;
} chore;

static void *poll_checkpoint(void *argument) {
  polling state = {.tables = argument};
  (void)pthread_setname_np(pthread_self(), "embq-follower");
  const int64_t *numbers = state.tables->settings->numbers;
  chore chores[] = {
      {advance, numbers[TRITON_POLL_MS], triton_deadline_after(numbers[TRITON_POLL_MS])},
      {refresh_hot_rows, numbers[TRITON_HOT_REFRESH_MS],
       has_hot_rows(state.tables) ? 0 : TRITON_NEVER}};
  for (;;) {
    chore *next = &chores[chores[1].due_ns < chores[0].due_ns];
    const int64_t gauges_at_ns = triton_deadline_after(GAUGE_MS);
    if (!sleep_until(state.tables, next->due_ns < gauges_at_ns ? next->due_ns : gauges_at_ns))
      return NULL;
    if (triton_now_ns() >= next->due_ns) {
      if (triton_check_health(state.tables->health) == EMBQ_OK)
        next->run(&state);
      next->due_ns = triton_deadline_after(next->period_ms);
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
    free(tables->followers[rank].hot_tables);
    embq_follower_free(tables->followers[rank].handle);
    embq_communicator_free(tables->followers[rank].communicator);
  }
  free(tables->followers);
  free(tables->names);
  free(tables->manifest);
  return true;
}

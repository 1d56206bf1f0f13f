/* strace kills a save at each of its system calls in turn, interrupts it there, and fails each
 * that touches a file. */
#include "tests/cli/traces.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utime.h>

#define SAVE "reshard new -o model --shards 2"

static test_table old_rows;
static test_table new_rows;

static void set_up(void) {
  enter_scratch_folder();
  setenv("ASAN_OPTIONS", "detect_leaks=0", 1); /* it cannot look for them under a tracer */
  embq_random random = {1};
  old_rows = owned_rows(random_table(&random, EMBQ_FORMAT_INT8, 7, 4));
  new_rows = owned_rows(random_table(&random, EMBQ_FORMAT_INT4, 9, 5));
  OK(save_tables("new", TABLES({"users", new_rows.handle}), NULL));
}

TestSuite(crashes, .init = set_up);

/* It also shows that a save clears up after the last one, whatever became of that. */
static void restore_old(void) {
  OK(save_tables("model", TABLES({"users", old_rows.handle}),
                 SAVING(.sharding = FILES(EMBQ_SHARD_ROW, 3))));
  cr_assert(count_files("model/embq-*") == 3, "%s: %s", what_is_tried(), listing("model/*"));
}

static bool opens_as_new(void) {
  embq_checkpoint *checkpoint;
  embq_table *table;
  OK(embq_checkpoint_open(&checkpoint, "model"));
  OK(embq_table_load(&table, checkpoint, "users", NULL));
  const bool is_new = info_of(table).rows == new_rows.rows;
  expect_rows(table, is_new ? &new_rows : &old_rows);
  embq_table_free(table);
  embq_checkpoint_free(checkpoint);
  cr_assert(exists("model/notes.safetensors"), "%s", what_is_tried());
  return is_new;
}

/* Those of a save over the old checkpoint, from its first touch of the folder. */
static int list_calls(system_call calls[MOST_CALLS], const system_call **first) {
  restore_old();
  write_file("model/notes.safetensors", "", 0);
  const int count = trace_save(SAVE, calls, first);
  cr_assert(opens_as_new());
  return count;
}

static ran inject(const system_call *call, const char *fault) {
  restore_old();
  return run_with_fault(SAVE, call, fault);
}

Test(crashes, a_writer_killed_at_any_system_call_leaves_the_old_checkpoint_or_the_new) {
  system_call calls[MOST_CALLS];
  const system_call *call = NULL;
  const int count = list_calls(calls, &call);
  int kills[2] = {0, 0};
  for (bool renamed = false; call < calls + count; renamed |= is_rename(call++)) {
    if (!strstr(call->line, "model")) /* an allocator's calls vary from run to run */
      (void)inject(call, "signal=KILL");
    else
      cr_assert(WTERMSIG(inject(call, "signal=KILL").status) == SIGKILL, "%s", call->line);
    const bool is_new = opens_as_new();
    cr_assert(is_new == renamed || !strstr(call->line, "model"), "%s", call->line);
    kills[is_new]++;
  }
  restore_old();
  cr_assert(kills[0] > 30 && kills[1] > 10);
}

/* strace ends as its child did. A signal that comes too late to stop the save is ignored. */
Test(crashes, a_signal_at_any_system_call_gives_a_status_that_tells_which_output_is_there) {
  system_call calls[MOST_CALLS];
  const system_call *call = NULL;
  const int count = list_calls(calls, &call);
  int outcomes[2] = {0, 0};
  for (bool renamed = false; call < calls + count; renamed |= is_rename(call++)) {
    const bool is_sigint = (call - calls) % 2;
    restore_old();
    /* From the rename on it comes again and again, as from a user who holds Ctrl-C. */
    const ran result =
        traced(text_of("-e inject=%s:signal=%s:when=%d%s", call->name, is_sigint ? "INT" : "TERM",
                       call->nth, renamed && strstr(call->line, "model") ? "+" : ""),
               SAVE);
    const bool is_new = opens_as_new();
    cr_assert(is_new ? result.status == 0
                     : WIFSIGNALED(result.status) &&
                           WTERMSIG(result.status) == (is_sigint ? SIGINT : SIGTERM),
              "%s: %#x", call->line, result.status);
    cr_assert(is_new == (renamed || is_rename(call)) || !strstr(call->line, "model"), "%s",
              call->line);
    cr_assert(count_files("model/embq-*") == (is_new ? 2 : 3), "%s", call->line);
    outcomes[is_new]++;
  }
  cr_assert(outcomes[0] > 30 && outcomes[1] > 10);
}

Test(crashes, an_export_tells_the_truth_too_and_clears_up_after_one_that_was_killed) {
  const char *export = "export new -o out";
  write_file("out", "old", 3);
  cr_assert(WTERMSIG(traced("-e inject=fsync:signal=INT:when=1", export).status) == SIGINT);
  cr_assert(strcmp(read_file("out", NULL), "old") == 0 && count_files("*.partial") == 0);
  cr_assert(WTERMSIG(traced("-e inject=fsync:signal=KILL:when=1", export).status) == SIGKILL);
  const char *left = strtok(listing("*.partial"), " ");
  const int file = open(left, O_RDONLY | O_CLOEXEC);
  cr_assert(flock(file, LOCK_EX) == 0); /* as its writer would, if it lived */
  embq(0, export);
  cr_assert(exists(left) && close(file) == 0);
  embq(0, "export new -o elsewhere"); /* its writer might be on a host that shares no locks */
  cr_assert(exists(left));
  cr_assert(traced("-e inject=/^rename:signal=INT", export).status == 0);
  cr_assert(count_files("*.partial") == 0 && strcmp(read_file("out", NULL), "old") != 0);

  write_file(left, "", 0);
  write_file("notes.partial", "", 0);
  cr_assert(utime(left, &(struct utimbuf){0}) == 0 &&
            utime("notes.partial", &(struct utimbuf){0}) == 0);
  embq(0, "export new -o elsewhere");
  cr_assert_str_eq(listing("*.partial"), "notes.partial ");
}

Test(crashes, a_save_behind_another_writer_says_so_and_stops_at_ctrl_c) {
  restore_old();
  write_file("model/notes.safetensors", "", 0);
  const int folder = open("model", O_RDONLY | O_CLOEXEC);
  cr_assert(flock(folder, LOCK_EX) == 0);
  const pid_t process = start_embq(SAVE, ".errors");
  while (!strstr(read_file(".errors", NULL), "waiting for another writer"))
    (void)usleep(20000);
  cr_assert(kill(process, SIGINT) == 0 && WTERMSIG(wait_for_embq(process).status) == SIGINT);
  cr_assert(close(folder) == 0 && !opens_as_new() && count_files("model/embq-*") == 3);
}

Test(crashes, a_replaced_file_keeps_its_owner_group_and_mode) {
  if (geteuid() != 0 || getenv("EMBQ_UNDER_QEMU"))
    cr_skip_test("only root may give a file away, and not within a user namespace");
  restore_old();
  write_file("out", "", 0);
  for (const char *const *path = WORDS("model/manifest.json", "out"); *path; path++)
    cr_assert(chown(*path, 1234, 5678) == 0 && chmod(*path, 0640) == 0);
  embq(0, SAVE);
  embq(0, "export model -o out");
  for (char *rest = text_of("out %s", listing("model/*")), *path;
       (path = strtok_r(rest, " ", &rest));) {
    struct stat facts;
    cr_assert(stat(path, &facts) == 0);
    cr_assert(facts.st_uid == 1234 && facts.st_gid == 5678 && (facts.st_mode & 0777) == 0640, "%s",
              path);
  }
}

Test(crashes, a_failed_call_is_reported_and_leaves_the_old_checkpoint_or_the_new) {
  system_call calls[MOST_CALLS];
  const system_call *call = NULL;
  const int count = list_calls(calls, &call);
  int writes = 0;
  for (bool renamed = false; call < calls + count; renamed |= is_rename(call++)) {
    if (!strstr(call->line, "model") || strstr(call->line, ".errors"))
      continue;
    const bool writes_to_disk = changes_the_disk(call);
    const ran result = inject(call, writes_to_disk ? "error=ENOSPC" : "error=EIO");
    cr_assert(WIFEXITED(result.status) && WEXITSTATUS(result.status) <= 1, "%s", call->line);
    const bool failed = WEXITSTATUS(result.status) == 1;
    cr_assert(opens_as_new() == (renamed || !failed), "%s", call->line);
    cr_assert(!failed || renamed || count_files("model/embq-*") == 3, "%s", call->line);
    if (writes_to_disk)
      MENTIONS(result.errors, "No space left on device", "model", renamed ? "was replaced" : "");
    cr_assert(failed || !writes_to_disk, "%s", call->line);
    writes += writes_to_disk;
  }
  restore_old();
  cr_assert(writes > 15);
}

/* After a power cut the disk holds what was synced, and perhaps any of the rest. */
Test(crashes, all_that_the_manifest_names_is_synced_before_it_and_it_before_any_deletion) {
  system_call calls[MOST_CALLS];
  const system_call *call = NULL;
  const int count = list_calls(calls, &call);
  char *steps = "";
  for (; call < calls + count; call++) {
    const char *step = is_rename(call)                     ? "rename"
                       : strstr(call->name, "unlink")      ? "delete"
                       : strstr(call->name, "pwrite")      ? "write"
                       : !strstr(call->name, "sync")       ? NULL
                       : strstr(call->line, "/model>")     ? "sync-folder"
                       : strstr(call->line, "-00000.safe") ? "sync-0"
                       : strstr(call->line, "-00001.safe") ? "sync-1"
                                                           : "sync";
    const char *last = strrchr(steps, ' ');
    if (step && (!last || strcmp(last + 1, step) != 0))
      steps = text_of("%s %s", steps, step);
  }
  cr_assert(strcmp(steps, " write sync write sync-0 sync-1 sync-folder write sync rename "
                          "sync-folder delete") == 0,
            "%s", steps);
}

/* Holds a first writer just before the nth call of a kind, while a second one saves. */
static ran overlap_two_writers(const char *calls, int nth, const char *options) {
  restore_old();
  write_file("model/notes.safetensors", "", 0);
  const pid_t first = start_embq_under(
      text_of("strace -o trace -e inject=%s:delay_enter=500ms:when=%d %s", calls, nth, options),
      SAVE);
  while (count_files("model/*.safetensors") < 6 && !opens_as_new())
    continue;
  OK(save_tables("model", TABLES({"users", old_rows.handle}), NULL));
  return wait_for_embq(first);
}

Test(crashes, two_writers_take_turns) {
  cr_assert(overlap_two_writers("/^rename", 1, "").status == 0);
  cr_assert(!opens_as_new() && count_files("model/embq-*") == 1);
}

/* The first writer's lock succeeds and locks nothing, as if it were on another host. */
Test(crashes, a_writer_that_is_taken_for_dead_cannot_publish) {
  for (int late = 0; late <= 1; late++) {
    const ran first =
        overlap_two_writers(late ? "/^rename" : "fsync", late ? 1 : 2, "-e inject=flock:retval=0");
    cr_assert(!opens_as_new());
    if (first.status != 0) /* on a slow machine it may finish before the second starts */
      MENTIONS(first.errors, "another writer");
  }
}

/* It has no lock, and is held while it syncs its data. */
Test(crashes, a_rewrite_in_place_notices_a_save_that_overtook_it) {
  restore_old();
  const pid_t first = start_embq_under(
      "strace -o trace -e inject=flock:error=ENOSYS -e inject=fsync:delay_enter=500ms:when=2",
      "reshard model -o model --shards 2");
  while (count_files("model/*.safetensors") == 3)
    continue;
  write_file("model/notes.safetensors", "", 0);
  OK(save_tables("model", TABLES({"users", new_rows.handle}), NULL));
  const ran result = wait_for_embq(first);
  cr_assert(opens_as_new());
  if (result.status != 0)
    MENTIONS(result.errors, "saved over");
}

Test(crashes, a_save_needs_no_locks) {
  restore_old();
  write_file("model/notes.safetensors", "", 0);
  cr_assert(traced("-e inject=flock:error=ENOSYS", SAVE).status == 0);
  cr_assert(opens_as_new() && count_files("model/embq-*") == 2);
}

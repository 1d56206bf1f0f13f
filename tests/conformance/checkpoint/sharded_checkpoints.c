/* Each rank loads and saves its own part of one checkpoint. */
#include "tests/support/files.h"
#include "tests/support/ranks.h"

#include <sys/stat.h>

#define SHAPE "'rows': 7, 'dim': 9, 'format': 'int4'"

/* One of each kind. Rank 1 has two shards of `rows`, and `columns` is planned under its alias. */
static const char PLAN[] =
    "{'ranks': 3, 'batch': 1, 'tables': ["
    "{'name': 'rows', " SHAPE ", 'kind': 'row', 'ranks': [1, 0, 2, 1], 'sizes': [3, 2, 0, 2]},"
    "{'name': 'tied', " SHAPE ", 'kind': 'column', 'ranks': [2, 0]},"
    "{'name': 'whole', " SHAPE ", 'kind': 'table', 'ranks': [2]},"
    "{'name': 'copies', " SHAPE ", 'kind': 'replicate'},"
    "{'name': 'later', " SHAPE ", 'kind': 'row'}]}";

static test_table old_rows;
static test_table new_rows;

static void save_whole(const char *path, test_table *rows, uint64_t seed) {
  *rows = owned_rows(random_table(&(embq_random){seed}, EMBQ_FORMAT_INT4, 7, 9));
  embq_table *columns = moved(rows->handle, embq_cpu());
  OK(save_tables(path,
                 TABLES({"rows", rows->handle}, {"columns", columns}, {"tied", columns},
                        {"whole", moved(columns, embq_cpu())},
                        {"copies", moved(columns, embq_cpu())},
                        {"later", moved(columns, embq_meta())}),
                 NULL));
}

static void set_up(void) {
  enter_scratch_folder();
  save_whole("model", &old_rows, 1);
  save_whole("new", &new_rows, 2);
}

static void expect_checkpoint(const test_table *rows) {
  const embq_model *model = loaded_model("model", NULL);
  for (const char *const *name = WORDS("rows", "columns", "tied", "whole", "copies"); *name; name++)
    expect_rows(embq_model_table(model, *name), rows);
  expect_devices(embq_model_table(model, "later"), "meta");
  cr_assert(embq_model_table(model, "tied") == embq_model_table(model, "columns"));
}

static embq_model *load_own_part(const test_rank *self) {
  return loaded_model("new",
                      LOADING(.device = target, .plan = plan_of(PLAN, NULL), .rank = self->rank));
}

CONFORMANCE(sharded_rank_reads_and_allocates_only_its_own_shards) {
  set_up();
  const embq_plan *plan = plan_of(PLAN, NULL);
  OK(embq_checkpoint_reshard("new", opened("new"), SAVING(.plan = plan)));
  (void)counted();
  embq_model *model = load_own_part(&(test_rank){.rank = 0});
  cr_assert(counted().bytes_read == 2 * 9 + 7 * 6 + 7 * 9);
  embq_table *rows = embq_model_table(model, "rows");
  expect_devices(rows, text_of("meta %s meta meta", target_name()));
  expect_devices(embq_model_table(model, "columns"), text_of("meta %s", target_name()));
  expect_devices(embq_model_table(model, "whole"), "meta");
  expect_rows(embq_model_table(model, "copies"), &new_rows);
  OK(embq_model_place(model, plan, 0, target));
  cr_assert(embq_model_table(model, "rows") == rows);
  REFUSED(embq_checkpoint_save("alone", model, NULL), "options.communicator");

  embq_model *refused;
  REFUSED(embq_model_load(&refused, opened("new"), LOADING(.plan = plan, .rank = 3)), "no rank 3");
  REFUSED(embq_model_load(&refused, opened("new"),
                          LOADING(.plan = sample_plan(1, "", "'kind': 'row'"))),
          "the plan has no table 'rows'");
  REFUSED(embq_table_load(&rows, opened("new"), "tied",
                          LOADING(.plan = plan_of("{'ranks': 1, 'tables': [{'name': 'tied', " SHAPE
                                                  "}, {'name': 'columns', " SHAPE "}]}",
                                                  NULL))),
          "which are one table");
  REFUSED(embq_table_load(&rows, opened("new"), "rows",
                          LOADING(.plan = plan_of("{'ranks': 1, 'tables': [{'name': 'rows', "
                                                  "'rows': 7, 'dim': 9, 'format': 'int8'}]}",
                                                  NULL))),
          "but the plan has int8 [7, 9]");
}

static void compare_checkpoints(test_rank *self) {
  OK(embq_checkpoint_agree(opened("new"), self->communicator));
  REFUSED(embq_checkpoint_agree(opened(self->rank == 1 ? "model" : "new"), self->communicator),
          "rank 1", "different checkpoints");
  REFUSED(embq_checkpoint_agree(self->rank ? opened("new") : NULL, self->communicator),
          "checkpoint is NULL");
}

CONFORMANCE(sharded_ranks_notice_that_they_opened_different_saves) {
  set_up();
  run_on_ranks(3, compare_checkpoints, NULL);
}

static void save_together(test_rank *self) {
  OK(embq_checkpoint_save("model", load_own_part(self),
                          SAVING(.communicator = self->communicator)));
}

CONFORMANCE(sharded_ranks_save_one_checkpoint_writing_each_row_once) {
  set_up();
  (void)counted();
  run_on_ranks(3, save_together, NULL);
  cr_assert(counted().bytes_written == 3 * 7 * 9 + 7 * (7 + 6));
  expect_checkpoint(&new_rows);
  MENTIONS(listing("model/*"), "-00000.safetensors", "-00002.safetensors",
           "-00004.safetensors model/manifest");
  cr_assert(!*listing("model/*.journal"));
}

static void fail_to_save(test_rank *self) {
  const embq_save_options *together = SAVING(.communicator = self->communicator);
  const bool is_odd = self->rank == 2;
  const embq_model *model = load_own_part(self);
  FAILS(embq_checkpoint_save(is_odd ? "absent" : "model", model, together), EMBQ_ERROR_IO,
        "absent/");
  FAILS(embq_checkpoint_save(is_odd ? "elsewhere" : "model", model, together), EMBQ_ERROR_IO,
        "the file of rank 2", "one folder");
  REFUSED(embq_checkpoint_save("model", is_odd ? NULL : model, together), "model is NULL");
  REFUSED(embq_checkpoint_save("model", is_odd ? loaded_model("new", NULL) : model, together),
          "rank 2", "different tables or shards");
  const embq_model *without_rank_2 = load_own_part(&(test_rank){.rank = self->rank % 2});
  REFUSED(embq_checkpoint_save("model", without_rank_2, together), "'columns'",
          "no rank holds rows 0 to 6, columns 0 to 4");
  const embq_model *mixed =
      is_odd
          ? loaded_model("model", LOADING(.device = target, .plan = plan_of(PLAN, NULL), .rank = 2))
          : model;
  FAILS(embq_checkpoint_save("model", mixed, together), EMBQ_ERROR_VALUE, "'columns'",
        "other scales");

  meet();
  OK(embq_communicator_set_timeout(self->communicator, 200));
  if (!is_odd)
    FAILS(embq_checkpoint_save("model", model, together), EMBQ_ERROR_PEER, "another rank has");
}

CONFORMANCE(sharded_save_that_fails_on_one_rank_fails_on_all_and_changes_nothing) {
  set_up();
  cr_assert(mkdir("elsewhere", 0777) == 0);
  const char *before = listing("model/*");
  run_on_ranks(3, fail_to_save, NULL);
  expect_checkpoint(&old_rows);
  cr_assert(strcmp(listing("model/*"), before) == 0 && !*listing("elsewhere/*"));
}

#include "tests/support/files.h"
#include "tests/support/models.h"

#include <stdlib.h>

typedef struct described {
  test_table rows;
  embq_model *model;
  char *json;
} described;

static char *json_of(const embq_model *model) {
  embq_descriptor *descriptors;
  int64_t count;
  char *json;
  OK(embq_model_describe(model, &descriptors, &count));
  OK(embq_descriptors_to_json(descriptors, count, &json));
  embq_descriptors_free(descriptors);
  char *kept = text_of("%s", json);
  free(json);
  return kept;
}

static embq_model *rebuilt(const char *json, const embq_device *device) {
  embq_descriptor *descriptors;
  int64_t count;
  embq_model *model;
  OK(embq_descriptors_from_json(&descriptors, &count, json));
  OK(embq_model_rebuild(&model, descriptors, count, device));
  embq_descriptors_free(descriptors);
  return owned_model(model);
}

/* Every kind of table. The view is named before its base. */
static described describe_every_kind(void) {
  described all = {.rows = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_INT4, 7, 9))};
  embq_table *split = sharded(all.rows.handle, SHARDS(EMBQ_SHARD_ROW, target, embq_cpu()));
  embq_shard shard;
  OK(embq_table_get_shard(split, 1, &shard));
  all.model = model_of(TABLES(
      {"hot", view_of(view_of(split, REGION(1, 6, 1, 8)), REGION(1, 4, 2, 5))}, {"users", split},
      {"tied", split}, {"tail", shard.table}, {"later", moved(all.rows.handle, embq_meta())}));
  all.json = json_of(all.model);
  return all;
}

static void expect_structure(const embq_model *model, const char *devices) {
  embq_table *users = embq_model_table(model, "users");
  const embq_table_info hot = info_of(embq_model_table(model, "hot"));
  embq_shard shard;
  OK(embq_table_get_shard(users, 1, &shard));
  cr_assert(embq_model_count(model) == 5 && embq_model_table(model, "tied") == users);
  cr_assert(embq_model_table(model, "tail") == shard.table && shard.first_row == 4);
  cr_assert(hot.kind == EMBQ_TABLE_VIEW && hot.base == users);
  SAME_BYTES(&hot.region, REGION(2, 4, 3, 5), sizeof hot.region);
  expect_devices(users, devices);
}

CONFORMANCE(rebuilding_keeps_each_device_and_all_that_is_shared) {
  enter_scratch_folder();
  const described all = describe_every_kind();
  embq_model *model = rebuilt(all.json, NULL);
  expect_structure(model, text_of("%s cpu", target_name()));
  cr_assert(strcmp(json_of(model), all.json) == 0);
  cr_assert(!info_of(embq_model_table(model, "users")).has_values);

  OK(embq_checkpoint_save("model", all.model, NULL));
  OK(embq_model_load_into(model, opened("model"), NULL));
  expect_rows(embq_model_table(model, "tied"), &all.rows);
  const test_table hot = region_of(&all.rows, (embq_region){2, 4, 3, 5});
  expect_rows(embq_model_table(model, "hot"), &hot);
  cr_assert(info_of(embq_model_table(model, "later")).device.kind == EMBQ_DEVICE_META);
}

CONFORMANCE(an_override_reaches_every_shard_and_every_views_base) {
  const described all = describe_every_kind();
  const embq_model *model = rebuilt(all.json, &target);
  expect_structure(model, text_of("%s %s", target_name(), target_name()));
  expect_devices(embq_model_table(model, "later"), target_name());

  const embq_device meta = embq_meta();
  (void)counted();
  expect_structure(rebuilt(all.json, &meta), text_of("meta>%s meta>cpu", target_name()));
  expect_only_skipped(0);
  const char *lone_view = json_of(model_of(TABLES({"hot", embq_model_table(all.model, "hot")})));
  const embq_model *alone = rebuilt(lone_view, &meta);
  cr_assert(embq_model_count(alone) == 1);
  expect_devices(info_of(embq_model_table(alone, "hot")).base,
                 text_of("meta>%s meta>cpu", target_name()));
}

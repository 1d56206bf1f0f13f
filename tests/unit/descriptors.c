#include "tests/support/files.h"
#include "tests/support/models.h"

TestSuite(descriptors, .init = enter_scratch_folder);

#define INT8 "\"format\": \"int8\""

/* Version 1, which every later release must read. */
static const char DOCUMENT[] =
    "{\"format\": \"embq-descriptors\", \"version\": 1, \"tables\": [\r\n"
    "{\"kind\": \"dense\", \"rows\": 3, \"dim\": 4, " INT8 ", \"device\": \"cpu\"},\r\n"
    "{\"kind\": \"dense\", \"rows\": 2, \"dim\": 4, " INT8
    ", \"device\": \"meta\", \"home\": \"cuda:63\"},\r\n"
    "{\"kind\": \"sharded\", \"name\": \"users\", \"rows\": 5, \"dim\": 4, " INT8 ", \"shards\": ["
    "{\"table\": 1, \"first_row\": 3, \"first_column\": 0},"
    "{\"table\": 0, \"first_row\": 0, \"first_column\": 0}]},\r\n"
    "{\"kind\": \"view\", \"name\": \"hot\", \"rows\": 1, \"dim\": 2, " INT8
    ", \"base\": 2, \"first_row\": 4, \"first_column\": 1},\r\n"
    "{\"kind\": \"alias\", \"name\": \"tied\", \"rows\": 1, \"dim\": 2, " INT8 ", \"base\": 3}]}";

static embq_status rebuild(const char *json, embq_model **model) {
  embq_descriptor *descriptors;
  int64_t count;
  *model = NULL;
  embq_status status = embq_descriptors_from_json(&descriptors, &count, json);
  if (status == EMBQ_OK)
    status = embq_model_rebuild(model, descriptors, count, NULL);
  embq_descriptors_free(descriptors);
  return status;
}

Test(descriptors, version_1_is_read_also_after_a_byte_order_mark) {
  embq_model *model;
  OK(rebuild(text_of("\xef\xbb\xbf%s", DOCUMENT), &model));
  owned_model(model);
  expect_devices(embq_model_table(model, "users"), "cpu meta>cuda:63");
  cr_assert(embq_model_table(model, "tied") == embq_model_table(model, "hot"));
  cr_assert(info_of(embq_model_table(model, "hot")).region.first_row == 4);
}

Test(descriptors, each_mistake_is_named) {
  const char *const edits[][3] = {
      {"\"version\": 1", "\"version\": 2", "version 2"},
      {"embq-descriptors", "embq-checkpoint", "is not \"embq-descriptors\""},
      {"\"view\"", "\"callback\"", "descriptor 3: unknown kind 'callback'"},
      {"\"device\": \"cpu\"", "\"devise\": \"cpu\"", "\"devise\" is not a known key"},
      {"\"cpu\"", "\"tpu\"", "'tpu'"},
      {"\"cpu\"", "\"cuda:63\"", "cuda:63"},
      {"\"rows\": 3", "\"rows\": \"3\"", "\"rows\""},
      {"\"rows\": 3", "\"rows\": 2", "no shard holds rows 2 to 2"},
      {"\"rows\": 3", "\"rows\": 4", "overlap at row 3"},
      {"\"rows\": 5", "\"rows\": 6",
       "it says int8 [6, 4], but what it refers to makes int8 [5, 4]"},
      {"\"int8\"", "\"int4\"", "int4"},
      {"\"table\": 1", "\"table\": 0", "descriptor 2"},
      {"\"base\": 2", "\"base\": 3", "descriptor 3, which is not an earlier one"},
      {"\"first_row\": 4", "\"first_row\": 5", "do not lie within [5, 4]"},
      {"\"meta\"", "\"cpu\"", "has a home, but is not on meta"},
      {"\"name\": \"tied\",", "", "an alias, but has no name"},
      {"\"tied\"", "\"hot\"", "used twice"},
      {"3}]}", "3},]}", "line 6"}};
  for (int index = 0; index < EMBQ_COUNT_OF(edits); index++) {
    trying("%s as %s", edits[index][0], edits[index][1]);
    write_file("layout", DOCUMENT, sizeof DOCUMENT - 1);
    edit_file("layout", edits[index][0], edits[index][1]);
    embq_model *model;
    cr_assert(rebuild(read_file("layout", NULL), &model) != EMBQ_OK && !model, "%s",
              what_is_tried());
    MENTIONS(embq_last_error(), edits[index][2]);
  }
}

Test(descriptors, joined_shards_must_tile_a_rectangle) {
  embq_table *a = owned(blank_table(EMBQ_FORMAT_INT8, 2, 3, embq_meta()));
  embq_table *b = owned(blank_table(EMBQ_FORMAT_INT8, 2, 3, embq_meta()));
  embq_table *tall = owned(blank_table(EMBQ_FORMAT_INT8, 3, 3, embq_meta()));
  embq_table *joined;
  REFUSED(embq_table_join(&joined, (embq_shard[]){{a, 0, 0}, {b, 0, 4}}, 2, NULL),
          "no shard holds rows 0 to 1, columns 3 to 3");
  REFUSED(embq_table_join(&joined, (embq_shard[]){{a, 0, 0}, {b, 0, 2}}, 2, NULL),
          "overlap at row 0, column 2");
  REFUSED(embq_table_join(&joined, (embq_shard[]){{a, 0, 0}, {b, 2, 3}}, 2, NULL),
          "no shard holds");
  REFUSED(embq_table_join(&joined, (embq_shard[]){{a, 0, 0}, {tall, 0, 3}}, 2, "users"), "'users'",
          "not all their rows");
  REFUSED(embq_table_join(&joined, (embq_shard[]){{a, 1, 0}}, 1, NULL),
          "no shard holds rows 0 to 0");
  REFUSED(embq_table_join(&joined, (embq_shard[]){{a, -1, 0}}, 1, NULL), "shard 0");
  REFUSED(embq_table_join(&joined, (embq_shard[]){{a, INT64_MAX, 0}}, 1, NULL), "shard 0");
  REFUSED(embq_table_join(&joined, (embq_shard[]){{view_of(a, REGION(0, 1, 0, 3)), 0, 0}}, 1, NULL),
          "dense");
}

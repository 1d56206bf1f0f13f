/* Every release must open the checkpoints of tests/fixtures. Never rewrite them. */
#include "host/checkpoint/read/checkpoint_read.h"
#include "tests/support/files.h"
#include "tests/support/models.h"

TestSuite(released, .init = enter_scratch_folder);

#define VERSION_1 EMBQ_FIXTURES "/checkpoint-v1"

enum { ROWS = 5, DIM = 7 };

/* Each format's table is named after it. They are cut by rows, by columns, both ways and not at
 * all, and one shard is empty. */
static void expect_tables(const char *path) {
  float values[ROWS * DIM];
  for (int index = 0; index < ROWS * DIM; index++)
    values[index] = (float)(index * index % 23) / 3 - 2;
  const embq_model *model = loaded_model(path, NULL);
  for (embq_format format = 0; format <= EMBQ_FORMAT_FP32; format++) { /* all that version had */
    const test_table expected = {format, ROWS, DIM, oracle_quantize(format, values, ROWS, DIM),
                                 NULL};
    expect_rows(embq_model_table(model, embq_format_name(format)), &expected);
  }
  cr_assert(embq_model_count(model) == 9);
  cr_assert(embq_model_table(model, "tied/\xc3\xa9") == embq_model_table(model, "int8"));
  const embq_table_info later = info_of(embq_model_table(model, "later"));
  cr_assert(later.device.kind == EMBQ_DEVICE_META && later.rows == INT64_C(5000000000));
}

/* The int8 table has attributes, and a row tensor that counts from 0 and is filled with NaN. */
static void expect_extras(const char *path, int64_t rows) {
  const embq_checkpoint *checkpoint = opened(path);
  OK(embq_checkpoint_verify(checkpoint, NULL));
  const embq_stored_table *table;
  OK(embq_checkpoint_find(checkpoint, "int8", &table));
  json_t *attributes =
      json_pack("{s:i, s:f, s:b, s:s}", "step", 12, "rate", 0.25, "frozen", 1, "note", "text");
  cr_assert(json_equal(table->attributes, attributes) && table->row_tensor_count == 1);
  json_decref(attributes);
  const embq_stored_table *tensor = &checkpoint->manifest.tables[table->first_row_tensor];
  cr_assert(strcmp(tensor->name, "range") == 0 && tensor->rows == rows && tensor->dim == 2);
  float *stored = temporary(rows * 8);
  OK(embq_checkpoint_read_rows(checkpoint, tensor, 0, rows, stored));
  for (int index = 0; index < 2 * rows; index++)
    SAME_BYTES(&stored[index],
               index < 2 * ROWS ? (void *)&(float){(float)index} : &(uint32_t){0x7fc00000}, 4);
}

Test(released, version_1_opens_whole) {
  expect_tables(VERSION_1);
  expect_extras(VERSION_1, ROWS);
}

Test(released, row_tensors_and_attributes_follow_a_reshard_and_a_resize) {
  for (embq_shard_kind kind = EMBQ_SHARD_ROW; kind <= EMBQ_SHARD_TABLE; kind++) {
    OK(embq_checkpoint_reshard("model", opened(VERSION_1), SAVING(.sharding = FILES(kind, 3))));
    expect_tables("model");
    expect_extras("model", ROWS);
    OK(embq_checkpoint_resize("model", opened("model"), "int8", 8, NULL));
    expect_extras("model", 8);
    OK(embq_checkpoint_resize("model", opened("model"), "int8", 2, RESIZING(.truncate = true)));
    expect_extras("model", 2);
  }
}

Test(released, a_model_in_memory_is_saved_over_row_tensors_only_when_asked) {
  OK(embq_checkpoint_reshard("model", opened(VERSION_1), NULL));
  const embq_model *model = loaded_model("model", NULL);
  REFUSED(embq_checkpoint_save("model", model, NULL), "row tensors of table 'int8'");
  expect_extras("model", ROWS);
  OK(embq_checkpoint_save("model", model, SAVING(.flags = EMBQ_SAVE_DISCARD_STORED_ROWS)));
  expect_tables("model");
}

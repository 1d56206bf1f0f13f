/* Tables saved from a device, and loaded onto it. */
#include "host/format/formats.h"
#include "tests/support/files.h"
#include "tests/support/models.h"
#include "tests/support/scenario.h"

CONFORMANCE(saved_tables_load_with_the_same_bytes) {
  enter_scratch_folder();
  enum { COUNT = EMBQ_FORMAT_COUNT + 2 };
  embq_random random = {1};
  test_table tables[COUNT];
  EACH_FORMAT(format) {
    tables[format] = random_table(&random, format, 5, 33);
  }
  tables[COUNT - 2] = random_table(&random, EMBQ_FORMAT_INT4, 0, 3);
  tables[COUNT - 1] = random_table(&random, EMBQ_FORMAT_FP32, 70, 4000); /* more than one block */
  embq_named_table named[COUNT];
  for (int index = 0; index < COUNT; index++)
    named[index] = (embq_named_table){text_of("../t\"%d/é", index), tables[index].handle};
  OK(save_tables("model", (table_list){named, COUNT}, NULL));

  embq_checkpoint *checkpoint;
  OK(embq_checkpoint_open(&checkpoint, "model"));
  cr_assert(embq_checkpoint_count(checkpoint) == COUNT);
  const embq_load_options options = {sizeof options, .device = target};
  for (int index = 0; index < COUNT; index++) {
    test_table *table = &tables[index];
    embq_checkpoint_entry entry = {.struct_size = sizeof entry};
    OK(embq_checkpoint_get_entry(checkpoint, index, &entry));
    cr_assert(strcmp(entry.name, named[index].name) == 0 && entry.format == table->format);
    cr_assert(entry.rows == table->rows && entry.dim == table->dim);
    embq_table_free(table->handle);
    OK(embq_table_load(&table->handle, checkpoint, entry.name, &options));
    SAME_BYTES(exported_rows(table->handle), table->packed, table->rows * entry.row_bytes);
    run_bags((test_feature){.table = table}, NUMBERS(4, 0), NUMBERS(0, 2), NULL);
    embq_table_free(table->handle);
  }
  embq_checkpoint_free(checkpoint);
}

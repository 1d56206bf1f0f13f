/* A kind of side array that models and checkpoints have never heard of, beside an observer. */
#include "host/checkpoint/read/load_side_array.h"
#include "host/model/model.h"
#include "tests/support/files.h"
#include "tests/support/observers.h"

static json_t *attributes(const embq_side_array *array) {
  (void)array;
  return json_pack("{s:i}", "tally.step", 7);
}

static const embq_side_column columns[] = {{"tally.hits", 0}, {"tally.age", -1}, {"tally.rank", 9}};
static const embq_side_kind tally = {
    "tally", "counts", columns, 3, sizeof(embq_side_array), .attributes = attributes};

CONFORMANCE(any_side_array_is_saved_resharded_resized_and_loaded_with_its_table) {
  enter_scratch_folder();
  embq_table *table = owned_rows(table_of_values(EMBQ_FORMAT_FP32, SAMPLE, 3, 4)).handle;
  embq_model *model = model_of(TABLES({"w", table}, {"tied", table}));
  embq_side_array *array;
  OK(embq_side_array_create(&array, &tally, 0, 3, target));
  OK(embq_side_array_store(array, 1, 2, (float[]){1, 2, 3, 4, 5, 6}));
  embq_observer *observer = new_observer(0, 3, (float[]){0, 3, 10, 13, 20, 23}, NULL);
  OK(embq_model_set_side_array(model, "tied", &tally, array));
  OK(embq_model_set_observer(model, "w", observer));
  OK(embq_checkpoint_save("model", model, NULL));
  OK(embq_checkpoint_reshard("model", opened("model"),
                             SAVING(.sharding = FILES(EMBQ_SHARD_ROW, 2))));
  OK(embq_checkpoint_resize("model", opened("model"), "w", 4, NULL));
  MENTIONS(read_file("model/manifest.json", NULL), "tally.step", "observer.format");

  const embq_checkpoint *checkpoint = opened("model");
  embq_side_array *loaded;
  OK(embq_side_array_load(&loaded, array, checkpoint, checkpoint->manifest.tables,
                          REGION(1, 3, 0, 4)));
  embq_side_array_swap(array, loaded);
  embq_side_array_free(loaded);
  const float expected[] = {1, 2, 3, 4, 5, 6, 0, -1, 9};
  float values[9];
  OK(embq_side_array_fetch(array, 1, 3, values));
  SAME_BYTES(values, expected, sizeof expected);
  OK(embq_observer_load(observer, checkpoint, "w", NULL));
  EXPECT_RANGES(observer, 0, 3, 10, 13, 20, 23, UNOBSERVED);

  REFUSED(embq_checkpoint_save("other", model, NULL), "the tally has 3 rows from row 1");
  OK(embq_model_set_side_array(model, "w", &tally, NULL));
  OK(embq_checkpoint_save("other", model, NULL));
  checkpoint = opened("other");
  FAILS(embq_side_array_load(&loaded, array, checkpoint, checkpoint->manifest.tables,
                             REGION(0, 3, 0, 4)),
        EMBQ_ERROR_FILE, "lacks the row tensor 'tally.hits'");
  embq_side_array_free(loaded);
  embq_side_array_free(array);
  embq_observer_free(observer);
}

/* Running out of memory while reading and writing files. */
#include "host/source/source.h"
#include "tests/stress/starving.h"
#include "tests/support/files.h"
#include "tests/support/observers.h"
#include "tests/support/sources.h"

enum { ROWS = 9, DIM = 12 };

static test_table some_table(uint64_t seed) {
  return owned_rows(random_table(&(embq_random){seed}, EMBQ_FORMAT_INT4, ROWS, DIM));
}

/* A table with two names and an observer, and a meta table. */
static embq_model *model_around(embq_table *table) {
  embq_table *meta = owned(blank_table(EMBQ_FORMAT_INT8, 3, 4, embq_meta()));
  embq_model *model = model_of(TABLES({"w", table}, {"tied", table}, {"meta", meta}));
  embq_observer *observer = new_observer(0, ROWS, NULL, SETTINGS(.format = EMBQ_FORMAT_INT4));
  OK(embq_model_set_observer(model, "w", observer));
  embq_observer_free(observer);
  return model;
}

static void expect_and_free(embq_table *table, const test_table *expected) {
  expect_rows(table, expected);
  embq_table_free(table);
}

static void expect_stored(const test_table *expected) {
  embq_checkpoint *checkpoint;
  embq_table *table;
  OK(embq_checkpoint_open(&checkpoint, "c"));
  OK(embq_checkpoint_verify(checkpoint, NULL));
  OK(embq_table_load(&table, checkpoint, "tied", NULL));
  expect_and_free(table, expected);
  embq_checkpoint_free(checkpoint);
}

static embq_status save_in_background(const embq_model *model) {
  embq_background_save *save;
  const embq_status status = embq_background_save_start(&save, "c", model, NULL);
  return status == EMBQ_OK ? embq_background_save_finish(save) : status;
}

STRESS(saving) {
  enter_scratch_folder();
  const test_table old = some_table(1);
  const test_table new = some_table(2);
  const embq_model *old_model = model_around(old.handle);
  const embq_model *new_model = model_around(new.handle);
  const embq_save_options *in_two = SAVING(.sharding = FILES(EMBQ_SHARD_COLUMN, 2));
  OK(embq_checkpoint_save("c", old_model, NULL));
  STARVE(embq_checkpoint_save("c", new_model, in_two), expect_stored(&old), {
    expect_stored(&new);
    OK(embq_checkpoint_save("c", old_model, NULL));
  });
  if (target.kind == EMBQ_DEVICE_CPU)
    STARVE(save_in_background(old_model), expect_stored(&old), expect_stored(&old));
}

Test(cpu, rewriting) {
  enter_scratch_folder();
  const test_table table = some_table(1);
  const test_table fewer = region_of(&table, (embq_region){0, 4, 0, DIM});
  OK(embq_checkpoint_save("source", model_around(table.handle), NULL));
  const embq_checkpoint *source = opened("source");
  OK(embq_checkpoint_reshard("c", source, NULL));
  STARVE(embq_checkpoint_reshard("c", source, SAVING(.sharding = FILES(EMBQ_SHARD_ROW, 2))),
         expect_stored(&table), expect_stored(&table));
  STARVE(embq_checkpoint_resize("c", source, "w", 4, RESIZING(.truncate = true)),
         expect_stored(&table), {
           expect_stored(&fewer);
           OK(embq_checkpoint_reshard("c", source, NULL));
         });
}

STRESS(loading) {
  enter_scratch_folder();
  const test_table old = some_table(1);
  const test_table stored = some_table(2);
  OK(embq_checkpoint_save("c", model_around(stored.handle),
                          SAVING(.sharding = FILES(EMBQ_SHARD_COLUMN, 2))));
  embq_checkpoint *checkpoint;
  STARVE_MAKING(checkpoint, embq_checkpoint_open(&checkpoint, "c"), {
    OK(embq_checkpoint_verify(checkpoint, NULL));
    embq_checkpoint_free(checkpoint);
  });
  checkpoint = opened("c");
  STARVE(embq_checkpoint_verify(checkpoint, NULL), {}, {});

  const embq_sharding *spread = SHARDS(EMBQ_SHARD_ROW, target, embq_cpu());
  embq_table *table;
  embq_model *model;
  STARVE_MAKING(table, embq_table_load(&table, checkpoint, "w", LOADING(.device = target)),
                expect_and_free(table, &stored));
  STARVE_MAKING(table,
                embq_table_load(&table, checkpoint, "w",
                                LOADING(target, EMBQ_LOAD_GROW, EMBQ_FILL_MEAN,
                                        .region = REGION(0, ROWS + 2, 0, DIM))),
                embq_table_free(table));
  STARVE_MAKING(model, embq_model_load(&model, checkpoint, LOADING(.sharding = spread)), {
    expect_rows(embq_model_table(model, "tied"), &stored);
    embq_model_free(model);
  });

  table = sharded(old.handle, spread);
  model = model_around(table);
  STARVE(embq_model_load_into(model, checkpoint, NULL), expect_rows(table, &old), {
    expect_rows(table, &stored);
    OK(embq_table_copy_from(table, old.handle));
  });
  STARVE(embq_table_load_into(table, checkpoint, "w", LOADING(.flags = EMBQ_LOAD_IN_PLACE)),
         if (info_of(table).has_values) expect_rows(table, &old), {
           expect_rows(table, &stored);
           OK(embq_table_copy_from(table, old.handle));
         });

  embq_observer *observer =
      new_observer(0, 1, (float[]){1, 2}, SETTINGS(.format = EMBQ_FORMAT_INT4));
  STARVE(embq_observer_load(observer, checkpoint, "w", NULL), {},
         cr_assert(observer_info(observer).ranges.rows == ROWS));
  embq_observer_free(observer);
}

Test(cpu, mapping) {
  enter_scratch_folder();
  const test_table stored = some_table(1);
  OK(save_tables("c", TABLES({"w", stored.handle}), NULL));
  const embq_checkpoint *checkpoint = opened("c");
  embq_table *table;
  STARVE_MAKING(table, embq_table_load(&table, checkpoint, "w", LOADING(.flags = EMBQ_LOAD_MAP)),
                expect_and_free(table, &stored));
}

static bool count_report(void *context, const embq_table_report *report) {
  *(int64_t *)context = report->rows;
  return true;
}

STRESS(converting) {
  enter_scratch_folder();
  embq_source *source;
  STARVE_MAKING(source, create_sample_source(&source), embq_source_free(source));
  OK(create_sample_source(&source));
  const embq_table_rule rule = {"*", NULL};
  OK(embq_convert("made", source, CONVERTING(.device = target)));
  STARVE(embq_convert("made", source,
                      CONVERTING(.tables = &rule, 1, .budget_bytes = 30, .device = target)),
         OK(embq_verify("made", NULL)), OK(embq_verify("made", NULL)));
  int64_t rows = 0;
  STARVE(embq_evaluate(source, count_report, &rows, NULL), {}, cr_assert(rows == 3));
  STARVE(embq_verify("made", NULL), {}, {});
  embq_source_free(source);
}

static void starve_source(const char *path, int64_t tensors) {
  embq_source *source;
  STARVE(embq_source_open(&source, path), {}, {
    cr_assert(embq_source_count(source) == tensors);
    embq_source_free(source);
  });
  const char *kind;
  STARVE(embq_source_open_or_identify(&source, path, &kind), {}, embq_source_free(source));
  OK(embq_source_open(&source, path));
  embq_source_entry entry = {.struct_size = sizeof entry};
  STARVE(embq_source_get_entry(source, 0, &entry), {}, {});
  STARVE(embq_source_expect_shape(source, entry.name, entry.rows, entry.columns), {}, {});
  const embq_view values = embq_matrix(temporary(4 * entry.rows * entry.columns), EMBQ_DTYPE_F32,
                                       entry.rows, entry.columns, embq_cpu());
  STARVE(embq_source_read(source, 0, 0, &values), {}, {});
  embq_source_free(source);
}

Test(cpu, sources) {
  static const char npy[] = "\x93NUMPY\1\0\x3a\0"
                            "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 1)}\n"
                            "\0\0\0";
  enter_scratch_folder();
  write_file("n.npy", npy, sizeof npy);
  starve_source("n.npy", 1);
  WRITE_TENSORS("a.safetensors", TENSOR("a", "F32", "3,4", SAMPLE),
                TENSOR("b", "F32", "4,3", SAMPLE));
  WRITE_TENSORS("b.safetensors", TENSOR("c", "F32", "3,4", SAMPLE));
  starve_source("a.safetensors", 2);
  starve_source(".", 3);
  const char *index = double_quoted("{'weight_map': {'a': 'a.safetensors', 'b': 'a.safetensors'}}");
  write_file("model.safetensors.index.json", index, (int64_t)strlen(index));
  starve_source(".", 2);
}

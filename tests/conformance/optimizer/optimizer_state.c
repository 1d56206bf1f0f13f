/* An optimizer's state in checkpoints and in a caller's hands, and tables that start at random. */
#include "tests/support/files.h"
#include "tests/support/training.h"

#include <math.h>

enum { ROWS = 11, DIM = 10, SAMPLES = 12, COUNT = 3 };
static const embq_format FORMATS[COUNT] = {EMBQ_FORMAT_INT4, EMBQ_FORMAT_INT8, EMBQ_FORMAT_BF16};
static const int64_t REMAINDER_ROWS[COUNT] = {EMBQ_ALL_ROWS, 5, 0};
static const char *const NAMES[COUNT] = {"a", "b", "c"};

/* The oracle goes on from one job to the next. */
typedef struct job {
  const char *kinds[COUNT];
  oracle_trained tables[COUNT];
  int64_t steps;
} job;

static const embq_plan *plan_for(const job *all, int32_t ranks) {
  const char *tables = "";
  for (int index = 0; index < COUNT; index++)
    tables = text_of("%s%s{'name': '%s', 'rows': %d, 'dim': %d, 'format': '%s', 'kind': '%s', "
                     "'ids_per_bag': 3}",
                     tables, index ? ", " : "", NAMES[index], ROWS, DIM,
                     embq_format_name(FORMATS[index]), all->kinds[index]);
  return plan_of(text_of("{'batch': %d, 'training': true, 'tables': [%s]}", SAMPLES, tables),
                 PLANNING(.ranks = ranks));
}

static embq_model *start_at_random(const embq_plan *plan, int32_t rank, test_table *tables) {
  embq_named_table named[COUNT];
  for (int index = 0; index < COUNT; index++)
    named[index] = (embq_named_table){NAMES[index],
                                      owned(blank_table(FORMATS[index], ROWS, DIM, embq_meta()))};
  embq_model *model = model_of((table_list){named, COUNT});
  OK(embq_model_place(model, plan, rank, target));
  for (int index = 0; index < COUNT; index++) {
    const embq_random_options *drawing = DRAWING((uint64_t)index, -1, 2);
    OK(embq_table_fill_random(embq_model_table(model, NAMES[index]), drawing));
    tables[index].packed =
        oracle_quantize(FORMATS[index], oracle_random_values(drawing, ROWS, DIM), ROWS, DIM);
  }
  return model;
}

static void train_and_save(test_rank *self) {
  job *all = (job *)self->argument;
  const embq_plan *plan = plan_for(all, self->ranks);
  test_table tables[COUNT];
  test_feature features[COUNT];
  embq_model *model = all->steps
                          ? loaded_model("run", LOADING(target, .plan = plan, .rank = self->rank))
                          : start_at_random(plan, self->rank, tables);
  cr_assert(embq_model_count(model) == COUNT);
  for (int index = 0; index < COUNT; index++) {
    tables[index] = (test_table){FORMATS[index], ROWS, DIM,
                                 all->steps ? all->tables[index].packed : tables[index].packed,
                                 embq_model_table(model, NAMES[index])};
    features[index] = (test_feature){.table = &tables[index]};
  }
  const scenario batch = {features, COUNT, .communicator = self->communicator, .plan = plan};
  training run = begin_training(&batch, OPTIMIZING(ADAGRAD, 0.1F, all->steps ? 0 : 0.01F,
                                                   .seed = all->steps ? 0 : UINT64_MAX - 1,
                                                   .remainder_rows = REMAINDER_ROWS));
  run.options.eps = 0.01F;
  if (all->steps) {
    OK(embq_optimizer_load(run.optimizer, opened("run"), NULL, NULL));
    for (int index = 0; index < COUNT; index++) {
      const oracle_trained *saved = &all->tables[index];
      memcpy(run.tables[index]->sums, saved->sums, sizeof(float) * ROWS);
      memcpy(run.tables[index]->remainder, saved->remainder, (size_t)ROWS * DIM);
      run.tables[index]->seed = saved->seed;
    }
    run.steps = all->steps;
  }
  expect_trained(&run);
  embq_random random = {(uint64_t)all->steps};
  trained_batch batches[4];
  for (int32_t rank = 0; rank < self->ranks; rank++)
    batches[rank] = draw_batch(&batch, &random, SAMPLES / self->ranks, 3);
  take_step(&run, batches);
  OK(embq_checkpoint_save("run", model,
                          SAVING(.communicator = self->communicator, .optimizers = &run.optimizer,
                                 .optimizer_count = 1)));
  end_training(&run);
  for (int index = 0; self->rank == 0 && index < COUNT; index++)
    all->tables[index] = *run.tables[index];
}

CONFORMANCE(a_run_resumes_on_other_ranks_and_plans_with_the_same_bytes) {
  enter_scratch_folder();
  static const struct {
    int32_t ranks;
    const char *kinds[COUNT];
  } jobs[] = {{2, {"column", "row", "replicate"}},
              {1, {"table", "table", "table"}},
              {3, {"row", "column", "column"}},
              {2, {"replicate", "row", "row"}}};
  job all = {0};
  for (int index = 0; index < EMBQ_COUNT_OF(jobs); index++, all.steps++) {
    memcpy((void *)all.kinds, (const void *)jobs[index].kinds, sizeof all.kinds);
    run_on_ranks(jobs[index].ranks, train_and_save, &all);
    OK(embq_checkpoint_verify(opened("run"), NULL));
    if (index == 1)
      OK(embq_checkpoint_reshard("run", opened("run"),
                                 SAVING(.sharding = FILES(EMBQ_SHARD_COLUMN, 3))));
    if (index == 2)
      OK(embq_checkpoint_reshard("run", opened("run"), SAVING(.plan = plan_for(&all, 4))));
  }
  MENTIONS(read_file("run/manifest.json", NULL), "\"version\": 1");
}

typedef struct lone_run {
  test_table table;
  test_feature feature;
  scenario model;
  training run;
  embq_model *named;
} lone_run;

static lone_run *begin_alone(embq_format format, int64_t rows,
                             const embq_optimizer_options *options) {
  lone_run *made = temporary(sizeof *made);
  made->table = bell_table(&(embq_random){1}, format, rows, DIM);
  made->feature.table = &made->table;
  made->model = (scenario){&made->feature, .feature_count = 1};
  made->run = begin_training(&made->model, options);
  made->named = model_of(TABLES({"w", made->table.handle}));
  return made;
}

static void step_alone(lone_run *alone, uint64_t seed) {
  const trained_batch batch = draw_batch(&alone->model, &(embq_random){seed}, 20, 4);
  take_step(&alone->run, &batch);
}

#define WITH_STATE(alone) .optimizers = &(alone)->run.optimizer, .optimizer_count = 1

static lone_run *saved_run(const embq_optimizer_options *options) {
  enter_scratch_folder();
  lone_run *saved = begin_alone(EMBQ_FORMAT_INT8, ROWS, options);
  step_alone(saved, 1);
  OK(embq_checkpoint_save("run", saved->named, SAVING(WITH_STATE(saved))));
  return saved;
}

/* It gives the other run's oracle the rows and state of `saved`, as far as both have rows. */
static void expect_resumed(lone_run *other, const lone_run *saved) {
  oracle_trained *to = other->run.tables[0];
  const oracle_trained *from = saved->run.tables[0];
  const size_t rows = (size_t)embq_min(to->rows, from->rows);
  to->packed = exported_rows(other->table.handle);
  SAME_BYTES(to->packed, from->packed, (int64_t)rows * oracle_row_bytes(to->format, DIM));
  memcpy(to->sums, from->sums, rows * sizeof(float));
  memcpy(to->remainder, from->remainder, rows * DIM);
  to->seed = from->seed;
  other->run.steps = saved->run.steps;
  step_alone(other, 2);
  end_training(&other->run);
}

CONFORMANCE(the_state_is_resized_with_its_table) {
  lone_run *saved = saved_run(OPTIMIZING(ADAGRAD, 0.1F, .seed = 9));
  for (int64_t rows = 4; rows < 20; rows += 12) {
    OK(embq_checkpoint_resize("resized", opened("run"), "w", rows,
                              RESIZING(.fill = EMBQ_FILL_MEAN, .truncate = true)));
    embq_checkpoint_entry entry = {.struct_size = sizeof entry};
    OK(embq_checkpoint_get_entry(opened("resized"), 0, &entry));
    cr_assert(entry.has_optimizer && entry.remainder_rows == rows &&
              embq_checkpoint_count(opened("resized")) == 1);
    lone_run *other = begin_alone(EMBQ_FORMAT_INT8, rows, OPTIMIZING(ADAGRAD, 0.1F));
    OK(embq_model_load_into(other->named, opened("resized"), LOADING(WITH_STATE(other))));
    expect_resumed(other, saved);

    other = begin_alone(EMBQ_FORMAT_INT8, rows, OPTIMIZING(ADAGRAD, 0.1F));
    step_alone(other, 3);
    REFUSED(embq_optimizer_load(other->run.optimizer, opened("run"), other->named, NULL),
            "the checkpoint has 11 rows", rows > ROWS ? "EMBQ_LOAD_GROW" : "EMBQ_LOAD_TRUNCATE");
    OK(embq_model_load_into(
        other->named, opened("run"),
        LOADING(.flags = EMBQ_LOAD_GROW | EMBQ_LOAD_TRUNCATE, WITH_STATE(other))));
    *other->run.tables[0] = oracle_begin_training(&other->table, EMBQ_ALL_ROWS, 0);
    expect_resumed(other, saved);
  }
  REFUSED(embq_checkpoint_resize("resized", opened("run"), "w.remainder", 20, NULL),
          "is resized with its table");
  end_training(&saved->run);
}

CONFORMANCE(a_remainder_is_an_int8h_table_that_servers_leave_out) {
  lone_run *saved =
      saved_run(OPTIMIZING(.learning_rate = 0.1F, .remainder_rows = (const int64_t[]){4}));
  cr_assert(embq_model_count(loaded_model("run", NULL)) == 1);
  const float *parts =
      oracle_decode(EMBQ_FORMAT_INT8H, exported_rows(loaded("run", "w.remainder", NULL)), 4, DIM);
  for (int at = 0; at < 4 * DIM; at++)
    cr_assert(parts[at] == (float)(saved->run.tables[0]->remainder[at] - 128));
  REFUSED(embq_checkpoint_save("run", saved->named, NULL), "holds attributes of table 'w'");
  REFUSED(embq_checkpoint_save("other", model_of(TABLES({"x", sample_table().handle})),
                               SAVING(WITH_STATE(saved))),
          "not among the tables to save");
  REFUSED(embq_checkpoint_save(
              "other",
              model_of(TABLES({"w", saved->table.handle}, {"w.remainder", sample_table().handle})),
              SAVING(WITH_STATE(saved))),
          "w.remainder");
  embq_background_save *background;
  REFUSED(embq_background_save_start(&background, "other", saved->named, SAVING(WITH_STATE(saved))),
          "takes no optimizers");
  step_alone(saved, 5);
  OK(embq_checkpoint_save("run", saved->named,
                          SAVING(.flags = EMBQ_SAVE_DELTA, WITH_STATE(saved))));
  OK(embq_checkpoint_save("run", saved->named,
                          SAVING(.flags = EMBQ_SAVE_DELTA, WITH_STATE(saved))));
  cr_assert(checkpoint_info("run").version == 1);
  end_training(&saved->run);
}

CONFORMANCE(a_state_that_does_not_fit_is_refused_and_changes_nothing) {
  lone_run *saved = saved_run(OPTIMIZING(ADAGRAD, 0.1F));
  OK(embq_checkpoint_save("bare", saved->named, NULL));
  const struct {
    embq_format format;
    embq_optimizer_options options;
    const char *path;
    const char *message;
  } misfits[] = {{EMBQ_FORMAT_INT8, *OPTIMIZING(.kind = ADAGRAD), "bare",
                  "table 'w': it was saved without an optimizer"},
                 {EMBQ_FORMAT_INT8, *OPTIMIZING(.kind = EMBQ_OPTIMIZER_SGD), "run",
                  "trained by rowwise_adagrad, but the optimizer is sgd"},
                 {EMBQ_FORMAT_INT4, *OPTIMIZING(.kind = ADAGRAD), "run",
                  "has int8 [11, 10], but the table is int4"},
                 {EMBQ_FORMAT_INT8, *OPTIMIZING(ADAGRAD, .remainder_rows = (const int64_t[]){2}),
                  "run", "11 remainder_rows, but the optimizer 2"}};
  for (int index = 0; index < EMBQ_COUNT_OF(misfits); index++) {
    lone_run *other = begin_alone(misfits[index].format, ROWS, &misfits[index].options);
    REFUSED(
        embq_model_load_into(other->named, opened(misfits[index].path), LOADING(WITH_STATE(other))),
        misfits[index].message);
    expect_trained(&other->run);
    end_training(&other->run);
  }
  step_alone(saved, 7);
  REFUSED(embq_optimizer_load(saved->run.optimizer, opened("run"), NULL, NULL),
          "has no table 'users'");
  REFUSED(embq_optimizer_load(saved->run.optimizer, opened("run"),
                              model_of(TABLES({"x", saved->table.handle})), NULL),
          "no name", "feature 0");
  flip_bit(data_file_of("run"), -1);
  FAILS(embq_model_load_into(saved->named, opened("run"), LOADING(WITH_STATE(saved))),
        EMBQ_ERROR_FILE, "the optimizer's state");
  flip_bit(data_file_of("run"), -1);
  drop_manifest_checksum("run");
  edit_file("run/manifest.json", "\"remainder.format\": \"int8\"",
            "\"remainder.format\": \"int4\"");
  REFUSED(embq_optimizer_load(saved->run.optimizer, opened("run"), saved->named, NULL),
          "its remainder is that of int4 rows, but the table is int8");
  edit_file("run/manifest.json", "\"optimizer.step\": 1", "\"optimizer.step\": -1");
  FAILS(embq_optimizer_load(saved->run.optimizer, opened("run"), saved->named, NULL),
        EMBQ_ERROR_FILE, "settings are damaged");
  step_alone(saved, 8);
  end_training(&saved->run);
}

CONFORMANCE(floats_that_are_written_keep_what_quantizing_loses) {
  lone_run *alone = begin_alone(EMBQ_FORMAT_INT4, ROWS, OPTIMIZING(ADAGRAD, 0.1F));
  embq_optimizer *optimizer = alone->run.optimizer;
  float *values = oracle_random_values(DRAWING(1, -1, 1), 3, DIM);
  float sums[3] = {1, 2, 3};
  embq_trained_rows rows = {sizeof rows, 2, 0,
                            embq_matrix(values, EMBQ_DTYPE_F32, 3, DIM, embq_cpu()),
                            .sums = embq_vector(sums, EMBQ_DTYPE_F32, 3, embq_cpu())};
  sums[2] = -1;
  FAILS(embq_optimizer_write(optimizer, alone->table.handle, &rows), EMBQ_ERROR_VALUE,
        "sum of squares of row 4 is -1");
  sums[2] = 3;
  rows.first_row = ROWS - 2;
  REFUSED(embq_optimizer_write(optimizer, alone->table.handle, &rows), "values");
  REFUSED(embq_optimizer_write(optimizer, sample_table().handle, &rows),
          "not a table of the optimizer's lookup");
  expect_trained(&alone->run);

  rows.first_row = 2;
  OK(embq_optimizer_write(optimizer, alone->table.handle, &rows));
  OK(embq_optimizer_set_steps(optimizer, alone->run.steps = 70));
  oracle_trained *expected = alone->run.tables[0];
  OK(embq_optimizer_set_seed(optimizer, alone->table.handle, expected->seed = 12));
  const int64_t bytes = oracle_row_bytes(EMBQ_FORMAT_INT4, DIM);
  memcpy(expected->packed + 2 * bytes, oracle_quantize(EMBQ_FORMAT_INT4, values, 3, DIM),
         3 * (size_t)bytes);
  memcpy(expected->sums + 2, sums, sizeof sums);
  float read[3 * DIM];
  rows.values.data = read;
  rows.remainder =
      embq_matrix(expected->remainder + (int64_t)2 * DIM, EMBQ_DTYPE_U8, 3, DIM, embq_cpu());
  OK(embq_optimizer_read(optimizer, alone->table.handle, &rows));
  for (int at = 0; at < 3 * DIM; at++)
    cr_assert(fabsf(read[at] - values[at]) < 2.0F / 15 / 254 * 0.51F &&
              read[at] == oracle_trained_values(expected, 2 + at / DIM)[at % DIM]);
  expected->remainder[(int64_t)3 * DIM] = 1;
  OK(embq_optimizer_write(optimizer, alone->table.handle,
                          &(embq_trained_rows){sizeof rows, 2, .remainder = rows.remainder}));
  step_alone(alone, 1);
  end_training(&alone->run);
}

CONFORMANCE(a_random_fill_has_the_same_bytes_in_any_shards) {
  const embq_random_options *drawing = DRAWING(77, -0.25F, 0.5F);
  EACH_FORMAT(format) {
    test_table expected = {format, 9, 37, NULL, NULL};
    expected.packed = oracle_quantize(format, oracle_random_values(drawing, 9, 37), 9, 37);
    embq_table *table = owned(blank_table(format, 9, 37, target));
    OK(embq_table_fill_random(table, drawing));
    expect_rows(table, &expected);
    for (embq_shard_kind kind = EMBQ_SHARD_ROW; kind <= EMBQ_SHARD_COLUMN; kind++) {
      embq_table *cut = sharded(table, SHARDS(kind_for(format, kind), target, embq_cpu(), target));
      OK(embq_table_fill_random(cut, DRAWING(78, -0.25F, 0.5F)));
      cr_assert(memcmp(exported_rows(cut), expected.packed, (size_t)oracle_row_bytes(format, 37)) !=
                0);
      OK(embq_table_fill_random(cut, drawing));
      expect_rows(cut, &expected);
    }
  }
  const test_table table = owned_rows(table_of_values(EMBQ_FORMAT_FP16, SAMPLE, 3, 4));
  FAILS(embq_table_fill_random(table.handle, DRAWING(0, 0, 1e6F)), EMBQ_ERROR_VALUE,
        "fp16 cannot hold values from 0 to 1e+06");
  REFUSED(embq_table_fill_random(table.handle, DRAWING(0, 1, 0)), "cannot be drawn from 1 to 0");
  REFUSED(embq_table_fill_random(view_of(table.handle, REGION(0, 1, 0, 4)), drawing), "a view");
  expect_rows(table.handle, &table);
}

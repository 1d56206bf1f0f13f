/* Running out of memory while making an optimizer, and while moving its state. */
#include "tests/stress/starving.h"
#include "tests/support/files.h"
#include "tests/support/training.h"

enum { ROWS = 5, DIM = 6 };

static embq_status create_and_reserve(const staged_lookup *staged) {
  embq_optimizer *optimizer;
  embq_status status =
      embq_optimizer_create(&optimizer, staged->lookup, OPTIMIZING(.kind = ADAGRAD));
  if (status == EMBQ_OK)
    status = embq_optimizer_reserve(optimizer, &staged->batch, &staged->batch.output, NULL);
  embq_optimizer_free(optimizer);
  return status;
}

STRESS(steps_and_settings) {
  embq_random random = {1};
  const test_table table = bell_table(&random, EMBQ_FORMAT_INT8, ROWS, DIM);
  const scenario model = {&(test_feature){.table = &table}, .feature_count = 1};
  const trained_batch batch = draw_batch(&model, &random, 4, 3);
  training run = begin_training(&model, OPTIMIZING(ADAGRAD, 0.1F));
  take_step(&run, &batch);
  staged_lookup staged = stage(&batch.batch);
  guarded gradient = stage_gradient(&batch, &staged);
  embq_optimizer_info info = {.struct_size = sizeof info};
  embq_trained_info trained = {.struct_size = sizeof trained};
  STARVE(embq_optimizer_get_info(run.optimizer, &info), {}, cr_assert(info.steps == 1));
  TAKES_NOTHING(embq_optimizer_get_table(run.optimizer, table.handle, &trained));
  STARVE(embq_optimizer_set_seed(run.optimizer, table.handle, trained.seed), {}, {});
  STARVE(embq_optimizer_set_steps(run.optimizer, 1), {}, {});
  TAKES_NOTHING(embq_optimizer_set_learning_rate(run.optimizer, 0.1F, NULL));
  TAKES_NOTHING(embq_optimizer_step(run.optimizer, &staged.batch, &gradient.view, NULL));
  TAKES_NOTHING(embq_optimizer_check(run.optimizer, NULL, NULL));
  predict_step(&run, &batch);
  expect_trained(&run);
  guard_release(&gradient);
  unstage(&staged);
  end_training(&run);
}

STRESS(optimizers) {
  enter_scratch_folder();
  embq_random random = {1};
  const test_table table = bell_table(&random, EMBQ_FORMAT_INT8, ROWS, DIM);
  const scenario model = {&(test_feature){.table = &table}, .feature_count = 1};
  const trained_batch batch = draw_batch(&model, &random, 4, 3);
  staged_lookup staged = stage(&batch.batch);
  OK(create_and_reserve(&staged));
  STARVE(create_and_reserve(&staged), {}, {});
  unstage(&staged);

  training run = begin_training(&model, OPTIMIZING(ADAGRAD, 0.1F));
  take_step(&run, &batch);
  const embq_model *named = model_of(TABLES({"w", table.handle}));
  const embq_save_options *saving = SAVING(.optimizers = &run.optimizer, .optimizer_count = 1);
  OK(embq_checkpoint_save("c", named, saving));
  STARVE(embq_checkpoint_save("c", named, saving), {}, {});
  const embq_checkpoint *checkpoint = opened("c");
  STARVE(embq_optimizer_load(run.optimizer, checkpoint, named, NULL), {}, expect_trained(&run));
  take_step(&run, &batch);

  float values[ROWS * DIM];
  const embq_trained_rows rows = {
      sizeof rows, .values = embq_matrix(values, EMBQ_DTYPE_F32, ROWS, DIM, embq_cpu())};
  STARVE(embq_optimizer_read(run.optimizer, table.handle, &rows), {}, {});
  OK(embq_optimizer_write(run.optimizer, table.handle, &rows));
  STARVE(embq_optimizer_write(run.optimizer, table.handle, &rows), {}, {});
  STARVE(embq_table_fill_random(table.handle, DRAWING(1, -1, 1)), {}, {});
  end_training(&run);
}

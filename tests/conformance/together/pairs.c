/* Every two features, each time among others that a seed draws. A job loads a checkpoint, looks up,
 * follows a delta, trains and saves. It gives the oracle's bits, or its set-up names a conflict. */
#include "tests/conformance/together/trial.h"
#include "tests/support/files.h"

#include <stdlib.h>

/* What one rank has of a trial. */
typedef struct job_part {
  const trial *job;
  const test_rank *self;
  const char *path;
  embq_random random; /* the same on all ranks */
  embq_plan *plan;
  embq_model *model;
  embq_follower *follower;
  embq_table *view;
  embq_region viewed;
  test_table tables[TRIAL_TABLES];
  test_feature features[TRIAL_TABLES];
} job_part;

static bool has(const job_part *part, trait wanted) {
  return part->job->traits & wanted;
}

static void wait_for_ranks(const job_part *part) {
  if (part->self->communicator)
    meet();
}

static embq_status on_all(const job_part *part, embq_status status) {
  return part->self->communicator ? embq_communicator_agree(part->self->communicator, status)
                                  : status;
}

/* The checkpoint also has a table that was saved as meta, unless a plan would have to list it. */
static void publish(job_part *part, int save) {
  const saved_table *saved = part->job->saves[save];
  const embq_shard_kind kind = has(part, WITH_MAPPED)
                                   ? EMBQ_SHARD_ROW
                                   : (embq_shard_kind)embq_random_below(&part->random, 3);
  wait_for_ranks(part);
  if (part->self->rank == 0) {
    table_list tables =
        TABLES({saved[0].name, saved[0].rows.handle}, {saved[1].name, saved[1].rows.handle},
               {"planned", owned(blank_table(EMBQ_FORMAT_INT8, 3, 4, embq_meta()))});
    tables.count -= part->plan || !has(part, WITH_META);
    const bool by_plan = part->plan && has(part, WITH_MAPPED);
    OK(save_tables(part->path, tables,
                   SAVING(save ? EMBQ_SAVE_DELTA : 0,
                          by_plan ? NULL : FILES(kind_for(saved->rows.format, kind), 2),
                          .plan = by_plan ? part->plan : NULL)));
    cr_assert(checkpoint_info(part->path).delta_count == save, "[%s]", what_is_tried());
  }
  wait_for_ranks(part);
}

static int64_t hot_bytes_for(const job_part *part, const test_table *table) {
  return has(part, WITH_HOT_ROWS) && !part->plan ? bytes_of_sets(table->format, table->dim, 6) : 0;
}

static embq_status outline_on_meta(job_part *part) {
  embq_named_table named[TRIAL_TABLES];
  for (int index = 0; index < TRIAL_TABLES; index++) {
    const saved_table *saved = &part->job->saves[0][index];
    named[index].name = saved->name;
    const embq_status status =
        embq_table_create(&named[index].table, saved->rows.rows, saved->rows.dim,
                          PLACING(saved->rows.format, .device = embq_meta(), .name = saved->name,
                                  .home = target, .hot_bytes = hot_bytes_for(part, &saved->rows)),
                          NULL);
    if (status != EMBQ_OK)
      return status;
    owned(named[index].table);
  }
  part->model = model_of((table_list){named, TRIAL_TABLES});
  return part->plan ? embq_model_place(part->model, part->plan, part->self->rank, target) : EMBQ_OK;
}

static embq_status load(job_part *part) {
  embq_load_options options = {sizeof options, .device = target};
  if (has(part, WITH_MAPPED))
    options.flags = EMBQ_LOAD_MAP | (has(part, WITH_DELTAS) ? EMBQ_LOAD_COPY_ON_WRITE : 0);
  if (has(part, WITH_META)) {
    const embq_status status = on_all(part, outline_on_meta(part));
    if (status != EMBQ_OK)
      return status;
    options.flags |= EMBQ_LOAD_MATERIALIZE;
    options.device = embq_meta(); /* for other ranks' shards, which have no home */
  } else {
    options.plan = part->plan;
    options.rank = part->self->rank;
    options.hot_bytes = hot_bytes_for(part, &part->job->saves[0]->rows);
  }
  if (has(part, WITH_DELTAS)) {
    const embq_status status = embq_follower_create(
        &part->follower, part->path,
        FOLLOWING(&options, part->model, .communicator = part->self->communicator));
    part->model = (embq_model *)embq_follower_model(part->follower);
    return status;
  }
  embq_checkpoint *checkpoint;
  OK(embq_checkpoint_open(&checkpoint, part->path));
  const embq_status status = part->model ? embq_model_load_into(part->model, checkpoint, &options)
                                         : embq_model_load(&part->model, checkpoint, &options);
  if (!has(part, WITH_META))
    owned_model(part->model);
  const embq_status agreed = on_all(part, status);
  embq_checkpoint_free(checkpoint);
  return agreed;
}

static void expect_save(job_part *part, int save) {
  for (int index = 0; index < TRIAL_TABLES; index++) {
    const saved_table *saved = &part->job->saves[save][index];
    part->tables[index] = saved->rows;
    part->tables[index].handle = embq_model_table(part->model, saved->name);
    part->features[index].mapping = saved->mapping;
  }
}

static void list_features(job_part *part) {
  expect_save(part, 0);
  for (int index = 0; index < TRIAL_TABLES; index++) {
    test_feature *feature = &part->features[index];
    feature->table = &part->tables[index];
    feature->pooling = (embq_pooling)embq_random_below(&part->random, 2);
    if (!part->plan)
      continue;
    embq_plan_table *planned = temporary(sizeof *planned);
    planned->struct_size = sizeof *planned;
    OK(embq_plan_get_table(part->plan, index, planned));
    feature->planned = planned;
  }
}

static scenario scenario_of(const job_part *part) {
  return (scenario){part->features, TRIAL_TABLES, .wide_ids = true,
                    .communicator = part->self->communicator, .plan = part->plan};
}

/* It leaves out the first row of this rank's first shard that has several, and a column if it can.
 */
static void take_view(job_part *part) {
  embq_table *table = part->tables->handle;
  const int64_t count = info_of(table).shard_count;
  for (int64_t number = 0; number < embq_max(count, 1) && !part->view; number++) {
    embq_shard shard = {.table = table};
    if (count > 0)
      OK(embq_table_get_shard(table, number, &shard));
    const embq_table_info info = info_of(shard.table);
    if (info.device.kind == EMBQ_DEVICE_META || info.rows < 2)
      continue;
    part->viewed =
        region_for(part->tables, (embq_region){shard.first_row + 1, info.rows - 1,
                                               shard.first_column, embq_max(info.dim - 1, 1)});
    part->view = view_of(table, &part->viewed);
  }
}

static embq_status try_an_optimizer(const job_part *part) {
  const scenario model = scenario_of(part);
  embq_lookup *lookup = lookup_of(&model);
  embq_optimizer *optimizer;
  const embq_status status = embq_optimizer_create(&optimizer, lookup, OPTIMIZING(ADAGRAD, 0.1F));
  embq_optimizer_free(optimizer);
  embq_lookup_free(lookup);
  return status;
}

static embq_status set_up(job_part *part) {
  const trial *job = part->job;
  embq_status status =
      has(part, ON_RANKS) ? embq_plan_create(&part->plan, job->placed, TRIAL_TABLES, &job->planning)
                          : EMBQ_OK;
  if (status != EMBQ_OK)
    return status;
  publish(part, 0);
  if ((status = load(part)) != EMBQ_OK)
    return status;
  list_features(part);
  if (has(part, WITH_VIEW))
    take_view(part);
  return has(part, WITH_OPTIMIZER) ? try_an_optimizer(part) : EMBQ_OK;
}

static void draw_batches(job_part *part, trained_batch *batches) {
  embq_random *random = &part->random;
  for (int32_t rank = 0; rank < part->job->ranks; rank++) {
    scenario batch = scenario_of(part);
    int64_t *sizes = temporary(TRIAL_TABLES * INT64_C(8));
    for (int index = 0; index < TRIAL_TABLES; index++)
      sizes[index] = random_between(random, 1, TRIAL_SAMPLES);
    if (has(part, WITH_UNEVEN))
      batch.batch_sizes = (numbers){sizes, TRIAL_TABLES};
    batch = draw_batch(&batch, random, TRIAL_SAMPLES, TRIAL_BAG).batch;
    if (has(part, WITH_UNEVEN) && embq_random_below(random, 2))
      draw_inverse(&batch, random, TRIAL_SAMPLES);
    if (embq_random_below(random, 2))
      batch.weights = random_weights(random, batch.ids.count);
    batches[rank] = with_gradient(&batch, random);
  }
}

static void look_up(job_part *part) {
  trained_batch batches[TRIAL_RANKS];
  draw_batches(part, batches);
  run_scenario(&batches[part->self->rank].batch);
  wait_for_ranks(part);
  if (part->view) {
    const test_table expected = region_of(part->tables, part->viewed);
    expect_rows(part->view, &expected);
  }
}

/* They are among the rows that the delta changes. */
static void warm_up(job_part *part) {
  embq_table *table = part->tables->handle;
  int64_t *rows = temporary(ROWS_FOR_HOT / 5 * INT64_C(8));
  for (int64_t index = 0; index < ROWS_FOR_HOT / 5; index++)
    rows[index] = 5 * index;
  OK(set_hot(table, (numbers){rows, ROWS_FOR_HOT / 5}));
  cr_assert(part->plan || hot_info_of(table).hot_rows > 0, "[%s]", what_is_tried());
  look_up(part);
  OK(embq_table_refresh(table));
}

static void save_and_compare(job_part *part, const char *path, const embq_save_options *options) {
  OK(embq_checkpoint_save(path, part->model, options));
  for (int index = 0; index < TRIAL_TABLES && part->self->rank == 0; index++) {
    const embq_table *stored = loaded(path, part->job->saves[0][index].name, NULL);
    expect_rows(stored, &part->tables[index]);
    if (part->features[index].mapping)
      expect_mapping(stored, part->features[index].mapping);
  }
  wait_for_ranks(part);
}

static void train(job_part *part, const char *path) {
  const scenario model = scenario_of(part);
  training run = begin_training(&model, OPTIMIZING(ADAGRAD, 0.1F, .seed = part->job->seed));
  trained_batch batches[TRIAL_RANKS];
  draw_batches(part, batches);
  take_step(&run, batches);
  for (int index = 0; index < TRIAL_TABLES; index++)
    part->tables[index].packed = run.tables[index]->packed;
  look_up(part);
  save_and_compare(part, path,
                   SAVING(.communicator = model.communicator, .optimizers = &run.optimizer, 1));
  end_training(&run);
}

static void run_job(job_part *part) {
  const embq_save_options *as_delta = SAVING(has(part, WITH_DELTAS) ? EMBQ_SAVE_DELTA : 0,
                                             .communicator = part->self->communicator);
  const char *copy = text_of("%s-copy", part->path);
  if (has(part, WITH_HOT_ROWS))
    warm_up(part);
  look_up(part);
  if (has(part, WITH_DELTAS)) {
    save_and_compare(part, copy, as_delta);
    publish(part, 1);
    cr_assert(advanced(part->follower), "[%s]", what_is_tried());
    expect_save(part, 1);
    look_up(part);
  }
  if (has(part, WITH_OPTIMIZER))
    train(part, text_of("%s-trained", part->path));
  save_and_compare(part, copy, as_delta);
}

static void try_on_rank(test_rank *self) {
  const trial *job = self->argument;
  trying("traits %#x, seed %lu, rank %d", job->traits, job->seed, self->rank);
  job_part part = {job, self, text_of("%lu", job->seed), .random = {job->seed}};
  const embq_status status = set_up(&part);
  if (has_conflict(job)) {
    cr_assert(status == EMBQ_ERROR_ARGUMENT && explains_conflict(job, embq_last_error()),
              "[%s]: status %d: %s", what_is_tried(), status, embq_last_error());
  } else {
    OK(status);
    run_job(&part);
  }
  wait_for_ranks(&part);
  embq_follower_free(part.follower);
  embq_plan_free(part.plan);
}

/* Those whose later trait is among `later`. EMBQ_TEST_SEED draws other jobs. */
static void try_pairs(unsigned later) {
  enter_scratch_folder();
  const char *chosen = getenv("EMBQ_TEST_SEED");
  const uint64_t seed = chosen ? strtoull(chosen, NULL, 10) : 0;
  for (unsigned second = 1; second < ON_CPU; second *= 2) {
    for (unsigned first = 1; first < second && second & later; first *= 2) {
      const trial job = draw_trial(first | second, seed * ON_CPU + first + second);
      if (job.ranks > 1)
        run_on_ranks(job.ranks, try_on_rank, &job);
      else
        try_on_rank(&(test_rank){.ranks = 1, .argument = &job});
    }
  }
}

CONFORMANCE(features_work_in_pairs_on_one_device) {
  try_pairs(WITH_SHARDS - 1);
}

CONFORMANCE(features_work_with_shards) {
  try_pairs(WITH_SHARDS | WITH_COLUMNS);
}

CONFORMANCE(features_work_with_groups) {
  try_pairs(WITH_GROUPS);
}

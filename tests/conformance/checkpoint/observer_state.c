/* Observers in checkpoints. */
#include "tests/support/files.h"
#include "tests/support/observers.h"
#include "tests/support/ranks.h"

#define RANGES 0, 3, UNOBSERVED, 19, 24
#define TRAINING SETTINGS(EMBQ_FORMAT_INT4, EMBQ_SCHEME_MOVING_AVERAGE, 0.3F, .is_frozen = true)

static embq_table *floats(void) {
  return owned_rows(table_of_values(EMBQ_FORMAT_FP32, SAMPLE, 3, 4)).handle;
}

static embq_status save_with(embq_table *table, embq_observer *observer,
                             const embq_save_options *options) {
  embq_model *model = model_of(TABLES({"w", table}, {"tied", table}));
  OK(embq_model_set_observer(model, "tied", observer));
  embq_observer_free(observer);
  return embq_checkpoint_save("model", model, options);
}

static void save_training(void) {
  enter_scratch_folder();
  OK(save_with(floats(), new_observer(0, 3, (float[]){RANGES}, TRAINING), NULL));
}

static embq_observer *loaded_observer(const embq_load_options *options) {
  embq_observer *fresh = new_observer(0, 0, NULL, SETTINGS(.format = EMBQ_FORMAT_INT4));
  OK(embq_observer_load(fresh, opened("model"), "w", options));
  return fresh;
}

static void expect_training(void) {
  embq_observer *fresh = loaded_observer(NULL);
  EXPECT_RANGES(fresh, RANGES);
  cr_assert(strcmp(embq_device_to_name(observer_info(fresh).ranges.device).text, target_name()) ==
            0);
  embq_observer_settings settings = {.struct_size = sizeof settings};
  OK(embq_observer_get_settings(fresh, &settings));
  cr_assert(settings.scheme == EMBQ_SCHEME_MOVING_AVERAGE && settings.averaging == 0.3F &&
            settings.is_frozen && !settings.is_off);
  embq_observer_free(fresh);
}

CONFORMANCE(an_observers_state_loads_into_a_fresh_one_on_its_own_device) {
  const embq_device own = target;
  target = embq_cpu();
  save_training();
  target = own;
  expect_training();
  embq_checkpoint_entry entry = {.struct_size = sizeof entry};
  OK(embq_checkpoint_get_entry(opened("model"), 0, &entry));
  cr_assert(entry.has_observer && entry.observer_format == EMBQ_FORMAT_INT4);

  embq_observer *wider = new_observer(0, 1, (float[]){1, 2}, NULL);
  REFUSED(embq_observer_load(wider, opened("model"), "w", NULL), "for int4", "for int8");
  EXPECT_RANGES(wider, 1, 2);
  embq_observer_free(wider);

  embq_observer *on_meta;
  OK(embq_observer_create(&on_meta, 0, 0, embq_meta(), SETTINGS(.format = EMBQ_FORMAT_INT4)));
  const embq_checkpoint *checkpoint = opened("model");
  (void)counted();
  OK(embq_observer_load(on_meta, checkpoint, "tied", NULL));
  expect_only_skipped(24);
  cr_assert(observer_info(on_meta).ranges.rows == 3);
  REFUSED(save_with(floats(), on_meta, NULL), "only one of it and its observer is on meta");
}

CONFORMANCE(an_observers_state_reshards_and_resizes_with_its_table) {
  save_training();
  for (embq_shard_kind kind = EMBQ_SHARD_ROW; kind <= EMBQ_SHARD_TABLE; kind++) {
    OK(embq_checkpoint_reshard("model", opened("model"), SAVING(.sharding = FILES(kind, 4))));
    expect_training();
    OK(save_with(sharded(floats(), SHARDS(kind, target, embq_cpu())),
                 new_observer(0, 3, (float[]){RANGES}, TRAINING), NULL));
    expect_training();
  }
  embq_observer *part =
      loaded_observer(LOADING(.flags = EMBQ_LOAD_GROW, .region = REGION(2, 2, 0, 4)));
  EXPECT_RANGES(part, 19, 24, UNOBSERVED);
  REFUSED(save_with(floats(), part, NULL), "2 rows from row 2, and lacks some");
  REFUSED(save_with(floats(), NULL, NULL), "holds row tensors");

  OK(embq_checkpoint_resize("model", opened("model"), "w", 4, NULL));
  embq_observer *grown = loaded_observer(NULL);
  EXPECT_RANGES(grown, RANGES, UNOBSERVED);
  OK(save_with(floats(), NULL, SAVING(.flags = EMBQ_SAVE_DISCARD_STORED_ROWS)));
  REFUSED(embq_observer_load(grown, opened("model"), "w", NULL), "saved without an observer");
  embq_observer_free(grown);
}

static void save_own_rows(test_rank *self) {
  const embq_plan *plan = plan_of("{'ranks': 3, 'tables': [{'name': 'w', 'rows': 3, 'dim': 4, "
                                  "'format': 'fp32', 'kind': 'row', 'ranks': [2, 0]}]}",
                                  NULL);
  embq_table *table = placed_feature(self, plan, 0, sample_table()).table->handle;
  const int64_t first = self->rank == 0 ? 2 : 0;
  const int64_t rows = (const int64_t[]){1, 0, 2}[self->rank];
  const float *ranges = (const float[]){RANGES} + 2 * first;
  const embq_save_options *together = SAVING(.communicator = self->communicator);
  OK(save_with(table, new_observer(first, rows, ranges, TRAINING), together));
  REFUSED(
      save_with(table, new_observer(first, rows, ranges, self->rank ? TRAINING : NULL), together),
      "or observers");
  REFUSED(save_with(table, new_observer(first, rows / 2 * 2, ranges, TRAINING), together),
          "no rank's observer has row");
}

CONFORMANCE(sharded_ranks_save_their_own_rows_of_an_observer) {
  enter_scratch_folder();
  run_on_ranks(3, save_own_rows, NULL);
  expect_training();
}

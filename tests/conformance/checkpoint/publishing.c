/* Ranks that quantize their own shards, and save them in the background. */
#include "tests/support/files.h"
#include "tests/support/observers.h"
#include "tests/support/ranks.h"

#include <sched.h>

enum { RANKS = 4 };

typedef struct job {
  embq_format format;
  int64_t rows;
  int64_t dim;
  const float *values;
  const float *ranges;        /* or NULL */
  const embq_region *regions; /* `each` for every rank */
  int each;                   /* 1 by default */
} job;

static guarded guard_region(const job *whole, const embq_region *own) {
  float *part = temporary(4 * own->rows * own->columns);
  for (int64_t row = 0; row < own->rows; row++)
    memcpy(part + row * own->columns,
           whole->values + (own->first_row + row) * whole->dim + own->first_column,
           4 * (size_t)own->columns);
  return guard_input(part, EMBQ_DTYPE_F32, own->rows, own->columns, (placement){0});
}

static embq_status quantize_own(const test_rank *self, const job *whole, embq_table **table) {
  const int64_t count = embq_max(whole->each, 1);
  const embq_region *own = &whole->regions[self->rank * count];
  guarded *values = temporary(count * (int64_t)sizeof *values);
  embq_float_shard *shards = temporary(count * (int64_t)sizeof *shards);
  for (int64_t index = 0; index < count; index++) {
    values[index] = guard_region(whole, &own[index]);
    shards[index] = (embq_float_shard){
        sizeof *shards,          whole->rows,       whole->dim, own[index].first_row,
        own[index].first_column, values[index].view};
  }
  const embq_region seen = count > 1 ? (embq_region){.rows = whole->rows} : *own;
  embq_observer *observer =
      whole->ranges ? new_observer(seen.first_row, seen.rows, whole->ranges + 2 * seen.first_row,
                                   SETTINGS(.format = whole->format))
                    : NULL;
  const embq_table_options *options = PLACING(whole->format, .name = "w", .observer = observer);
  const embq_status status =
      count > 1 ? embq_table_quantize_shards_together(table, shards, count, self->communicator,
                                                      options, NULL)
                : embq_table_quantize_together(table, shards, self->communicator, options, NULL);
  embq_observer_free(observer);
  for (int64_t index = 0; index < count; index++)
    guard_release(&values[index]);
  return status;
}

static void publish(test_rank *self) {
  embq_table *table;
  OK(quantize_own(self, self->argument, &table));
  embq_model *model;
  OK(embq_model_create(&model, &(embq_named_table){"w", table}, 1));
  embq_background_save *save;
  OK(embq_background_save_start(&save, "model", model, SAVING(.communicator = self->communicator)));
  embq_model_free(model);
  embq_table_free(table);
  OK(embq_background_save_finish(save));
}

static void expect_the_unsharded_bytes(const job *whole) {
  run_on_ranks(RANKS, publish, whole);
  const uint8_t *packed = oracle_quantize_within(whole->format, whole->values, whole->ranges,
                                                 whole->rows, whole->dim, NULL);
  expect_rows(loaded("model", "w", NULL),
              &(test_table){whole->format, whole->rows, whole->dim, packed, NULL});
}

CONFORMANCE(sharded_publishing_gives_the_bytes_of_the_whole_table) {
  static const embq_region layouts[][RANKS] = {
      {{5, 4, 0, 7}, {0, 0, 0, 0}, {0, 3, 0, 7}, {3, 2, 0, 7}},
      {{0, 9, 0, 1}, {0, 9, 1, 3}, {0, 9, 4, 2}, {0, 9, 6, 1}},
      {{0, 9, 0, 3}, {0, 9, 3, 4}, {0, 9, 0, 3}, {0, 9, 3, 4}},
      {{0, 5, 0, 3}, {0, 5, 3, 4}, {5, 4, 0, 7}, {0, 0, 0, 0}}};
  enter_scratch_folder();
  embq_random random = {3};
  for (int layout = 0; layout < EMBQ_COUNT_OF(layouts); layout++) {
    for (embq_format format = EMBQ_FORMAT_INT8; format <= EMBQ_FORMAT_FP16; format++) {
      trying("layout %d, format %d", layout, format);
      const float *values = random_values(&random, 9, 7);
      const float *ranges =
          (layout + (int)format) % 2 ? random_ranges(&random, values, 9, 7) : NULL;
      expect_the_unsharded_bytes(&(job){format, 9, 7, values, ranges, .regions = layouts[layout]});
    }
    EACH_TRELLIS_FORMAT(format) {
      trying("layout %d, format %d", layout, format);
      const float *values = random_values_for(&random, format, 9, 7);
      expect_the_unsharded_bytes(&(job){format, 9, 7, values, .regions = layouts[layout]});
    }
  }
}

enum { EACH = 3 };

/* Cuts one of the rectangles in two, again and again, and deals them to the ranks. */
static const embq_region *random_tiling(embq_random *random, int64_t rows, int64_t dim) {
  embq_region *tiles = temporary(sizeof *tiles * RANKS * EACH);
  tiles[embq_random_below(random, (int64_t)RANKS * EACH)] = (embq_region){0, rows, 0, dim};
  for (int attempt = 0; attempt < 40; attempt++) {
    embq_region *old = &tiles[embq_random_below(random, (int64_t)RANKS * EACH)];
    embq_region *new = &tiles[embq_random_below(random, (int64_t)RANKS * EACH)];
    const bool by_row = embq_random_below(random, 2);
    int64_t *extent = by_row ? &old->rows : &old->columns;
    if (*extent < 2 || new->rows > 0)
      continue;
    const int64_t kept = random_between(random, 1, *extent - 1);
    *new = by_row ? (embq_region){old->first_row + kept, old->rows - kept, old->first_column,
                                  old->columns}
                  : (embq_region){old->first_row, old->rows, old->first_column + kept,
                                  old->columns - kept};
    *extent = kept;
  }
  return tiles;
}

CONFORMANCE(sharded_publishing_takes_any_rectangles_and_several_on_a_rank) {
  static const embq_region pinwheel[RANKS * EACH] = {
      {0, 3, 0, 5}, {3, 3, 2, 3}, [EACH] = {0, 6, 5, 2}, {6, 3, 2, 5}, {3, 3, 2, 3}, {3, 6, 0, 2}};
  enter_scratch_folder();
  embq_random random = {5};
  for (int seed = 0; seed < 14; seed++) {
    trying("seed %d", seed);
    const float *values = random_values(&random, 9, 7);
    const float *ranges = seed % 3 ? NULL : random_ranges(&random, values, 9, 7);
    expect_the_unsharded_bytes(&(job){(embq_format)(seed % (EMBQ_FORMAT_FP16 + 1)), 9, 7, values,
                                      ranges, seed < 2 ? pinwheel : random_tiling(&random, 9, 7),
                                      EACH});
  }
}

CONFORMANCE(sharded_publishing_gathers_trellis_rows_from_any_rectangles) {
  enter_scratch_folder();
  embq_random random = {6};
  for (int seed = 0; seed < 14; seed++) {
    trying("seed %d", seed);
    const embq_format format = seed % 2 ? EMBQ_FORMAT_TQ2 : EMBQ_FORMAT_TQ4;
    const int64_t rows = 1 + seed * seed / 8;
    expect_the_unsharded_bytes(&(job){format, rows, 37,
                                      random_values_for(&random, format, rows, 37), NULL,
                                      random_tiling(&random, rows, 37), EACH});
  }
}

static void keep_a_run_of_rows(test_rank *self) {
  embq_table *table;
  OK(quantize_own(self, self->argument, &table));
  cr_assert(info_of(owned(table)).shard_count == 3);
  for (int index = 0; index < 3; index++) {
    embq_shard shard;
    OK(embq_table_get_shard(table, index, &shard));
    const embq_table_info info = info_of(shard.table);
    cr_assert(shard.first_row == INT64_C(2) * index && info.rows == (index < 2 ? 2 : 1) &&
              info.dim == 4);
    cr_assert((info.device.kind != EMBQ_DEVICE_META) == (index == self->rank));
  }
}

CONFORMANCE(sharded_publishing_makes_equal_row_shards_of_a_trellis_tables_columns) {
  static const embq_region columns[RANKS] = {
      {0, 5, 0, 1}, {0, 5, 1, 1}, {0, 5, 2, 1}, {0, 5, 3, 1}};
  run_on_ranks(RANKS, keep_a_run_of_rows,
               &(job){EMBQ_FORMAT_TQ4, 5, 4, temporary(80), .regions = columns});
}

CPU_CASES(sharded_publishing_merges_ranges_in_pieces) {
  enum { ROWS = 300000, CUT = 1000 };
  static const embq_region regions[RANKS] = {
      {0, CUT, 0, 1}, {0, CUT, 1, 1}, {CUT, ROWS - CUT, 0, 1}, {CUT, ROWS - CUT, 1, 1}};
  enter_scratch_folder();
  const float *values = random_values(&(embq_random){4}, ROWS, 2);
  expect_the_unsharded_bytes(&(job){EMBQ_FORMAT_INT4, ROWS, 2, values, NULL, .regions = regions});
}

static void fail_to_publish(test_rank *self) {
  static const embq_region columns[] = {{0, 3, 0, 2}, {0, 3, 2, 2}};
  float values[12] = {[11] = NAN};
  job whole = {EMBQ_FORMAT_INT4, 3, 4, values, NULL, .regions = columns};
  embq_table *table;
  FAILS(quantize_own(self, &whole, &table), EMBQ_ERROR_VALUE, "'w'", "row 2 has a NaN");
  values[11] = 1e9F;
  FAILS(quantize_own(self, &whole, &table), EMBQ_ERROR_VALUE, "row 2 runs from 0 to 1e+09");
  whole.format = EMBQ_FORMAT_TQ4;
  FAILS(quantize_own(self, &whole, &table), EMBQ_ERROR_VALUE, "row 2 runs from 0 to 1e+09", "tq4");
  whole = (job){(embq_format)self->rank, 3, 4, SAMPLE, NULL, .regions = columns};
  REFUSED(quantize_own(self, &whole, &table), "different names, shapes, formats or methods");
  whole = (job){EMBQ_FORMAT_INT4, 3,    4,
                SAMPLE,           NULL, .regions = (embq_region[]){{0, 1, 0, 4}, {2, 1, 0, 4}}};
  REFUSED(quantize_own(self, &whole, &table), "no shard holds rows 1 to 1");
  whole.regions = (embq_region[]){{0, 3, 0, 3}, {0, 3, 2, 2}};
  REFUSED(quantize_own(self, &whole, &table), "overlap at row 0, column 2");
  whole.regions = (embq_region[]){{0, 0, 0, 0}, {0, 0, 0, 0}};
  OK(quantize_own(self, &whole, &table));
  expect_devices(owned(table), "meta");

  embq_background_save *save;
  const embq_status status =
      embq_background_save_start(&save, self->rank ? NULL : "model", model_of(TABLES({"w", table})),
                                 SAVING(.communicator = self->communicator));
  REFUSED(self->rank ? status : embq_background_save_finish(save), "path is NULL");
}

CONFORMANCE(sharded_publishing_that_fails_on_one_rank_fails_on_all) {
  enter_scratch_folder();
  run_on_ranks(2, fail_to_publish, NULL);
  cr_assert(!exists("model"));
}

/* Rank 0's save cannot end before rank 1 has begun its own. */
static void go_on_meanwhile(test_rank *self) {
  embq_background_save *save = NULL;
  const embq_model *model = model_of(TABLES({"w", sample_table().handle}));
  for (int32_t turn = 0; turn < 2; turn++) {
    if (self->rank == turn)
      OK(embq_background_save_start(&save, "model", model,
                                    SAVING(.communicator = self->communicator)));
    if (self->rank == 0 && turn == 0)
      cr_assert(!embq_background_save_is_done(save) && !exists("model"));
    meet();
  }
  while (!embq_background_save_is_done(save))
    sched_yield();
  cr_assert(exists("model/manifest.json"));
  OK(embq_background_save_finish(save));
}

CPU_CASES(sharded_background_save_returns_before_it_is_done) {
  enter_scratch_folder();
  run_on_ranks(2, go_on_meanwhile, NULL);
}

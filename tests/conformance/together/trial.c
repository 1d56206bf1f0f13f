#include "tests/conformance/together/trial.h"

/* test_manual.py holds the table in docs/combining.md to this list. */
static const struct {
  unsigned traits;
  const char *reason;
} CONFLICTS[] = {
    {WITH_HOT_ROWS | ON_CPU, "hot rows are for a GPU"},
    {WITH_HOT_ROWS | WITH_OPTIMIZER, "a table with hot rows cannot be trained"},
    {WITH_MAPPED | ON_GPU, "only a table on cpu can be mapped"},
    {WITH_MAPPED | WITH_OPTIMIZER, "mapped from a file cannot be trained"},
    {WITH_MAPPED | WITH_META, "is only for new tables"},
    {WITH_TRELLIS | WITH_COLUMNS, "column"},
    {WITH_TRELLIS | WITH_OPTIMIZER, "cannot be trained"},
    {WITH_GROUPS | WITH_OPTIMIZER, "whose copies would drift apart"},
};

static int count_conflicts(unsigned traits, const char *message) {
  int count = 0;
  for (int index = 0; index < EMBQ_COUNT_OF(CONFLICTS); index++)
    count += (traits & CONFLICTS[index].traits) == CONFLICTS[index].traits &&
             (!message || strstr(message, CONFLICTS[index].reason));
  return count;
}

bool has_conflict(const trial *job) {
  return count_conflicts(job->traits, NULL) > 0;
}

bool explains_conflict(const trial *job, const char *message) {
  return count_conflicts(job->traits, message) > 0;
}

static embq_format draw_format(embq_random *random, bool is_trellis, bool is_trained) {
  for (;;) {
    const embq_format format = (embq_format)embq_random_below(random, format_count());
    if (oracle_is_trellis(format) == is_trellis &&
        (is_trellis || !is_trained || oracle_bits(format) >= 4))
      return format;
  }
}

static uint8_t *draw_rows(embq_random *random, const test_table *like) {
  const test_table drawn =
      oracle_is_trellis(like->format)
          ? owned_rows(random_table(random, like->format, like->rows, like->dim))
          : bell_table(random, like->format, like->rows, like->dim);
  return (uint8_t *)drawn.packed;
}

static void make_handle(saved_table *table) {
  const test_table *rows = &table->rows;
  table->rows = owned_rows(table_of_rows(rows->format, rows->packed, rows->rows, rows->dim));
  if (table->mapping)
    mapped(table->rows.handle, table->mapping);
}

/* A fifth of the rows change, and a fifth of the keys give way to new ones. */
static saved_table next_save(saved_table table, embq_random *random) {
  const int64_t row_bytes = oracle_row_bytes(table.rows.format, table.rows.dim);
  uint8_t *packed = draw_rows(random, &table.rows);
  for (int64_t row = 0; row < table.rows.rows; row++)
    if (row % 5)
      memcpy(packed + row * row_bytes, table.rows.packed + row * row_bytes, (size_t)row_bytes);
  table.rows.packed = packed;
  if (table.mapping && table.mapping->kind == EMBQ_MAPPING_KEYS) {
    test_mapping *mapping = memcpy(temporary(sizeof *mapping), table.mapping, sizeof *mapping);
    int64_t *keys = temporary(mapping->keys.count * 8);
    for (int64_t index = 0; index < mapping->keys.count; index++)
      keys[index] = index % 5 ? mapping->keys.at[index] : key_of(index);
    mapping->keys.at = keys;
    table.mapping = mapping;
  }
  make_handle(&table);
  return table;
}

static void draw_tables(trial *job, embq_random *random) {
  for (int index = 0; index < TRIAL_TABLES; index++) {
    const unsigned traits = index == 0 ? job->traits : job->traits & WITH_OPTIMIZER;
    saved_table *table = &job->saves[0][index];
    table->name = index == 0 ? "users" : "items";
    table->rows = (test_table){draw_format(random, traits & WITH_TRELLIS, traits & WITH_OPTIMIZER),
                               index == 0 ? ROWS_FOR_HOT : 3,
                               .dim = index == 0 ? random_between(random, 8, 40) : 4};
    table->rows.packed = draw_rows(random, &table->rows);
    table->mapping = traits & WITH_KEYS ? random_mapping(random, table->rows.rows, false) : NULL;
    make_handle(table);
    job->saves[1][index] = job->traits & WITH_DELTAS ? next_save(*table, random) : *table;
  }
}

static void draw_placements(trial *job, embq_random *random) {
  const int32_t group_ranks = job->traits & ON_RANKS ? 2 : 1;
  job->ranks = job->traits & WITH_GROUPS ? TRIAL_RANKS : group_ranks;
  job->planning = *PLANNING(job->ranks, .batch = TRIAL_SAMPLES, .flags = EMBQ_PLAN_WEIGHTED,
                            .host_memory_bytes = job->traits & WITH_HOT_ROWS ? EMBQ_MIB : 0,
                            .group_ranks = group_ranks);
  for (int index = 0; index < TRIAL_TABLES; index++) {
    const saved_table *table = &job->saves[0][index];
    const bool has_traits = index == 0;
    job->placed[index] = (embq_plan_table){
        sizeof(embq_plan_table),
        table->name,
        table->rows.rows,
        table->rows.dim,
        table->rows.format,
        has_traits && job->traits & WITH_COLUMNS
            ? EMBQ_PLACE_COLUMN
            : (embq_placement)random_between(random, EMBQ_PLACE_REPLICATE, EMBQ_PLACE_ROW),
        .ids_per_bag = TRIAL_BAG,
        .hot_share = has_traits && job->traits & WITH_HOT_ROWS ? 0.25 : 1};
    cut_at_random(&job->placed[index], random, group_ranks);
  }
}

trial draw_trial(unsigned traits, uint64_t seed) {
  embq_random random = {seed};
  const unsigned optional = traits & ON_RANKS ? ON_CPU - 1 : WITH_SHARDS - 1;
  traits |= target.kind == EMBQ_DEVICE_CPU ? ON_CPU : ON_GPU;
  for (int draws = 0; draws < 8; draws++) {
    const unsigned more = traits | (1U << embq_random_below(&random, 12) & optional);
    traits = count_conflicts(more, NULL) == count_conflicts(traits, NULL) ? more : traits;
  }
  trial job = {traits, .seed = embq_random_bits(&random)};
  const embq_device own = target;
  target = embq_cpu();
  draw_tables(&job, &random);
  target = own;
  draw_placements(&job, &random);
  return job;
}

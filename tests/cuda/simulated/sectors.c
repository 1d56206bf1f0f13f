/* The 32-byte sectors that kernels touch, against those that the layout needs. The needs are worked
 * out here from the description of the layout, with none of the library's code. */
#include "tests/cudasim/cudasim.h"
#include "tests/support/scenario.h"

#include <stdlib.h>

enum {
  SECTOR = 32,
  WARP = 32,
  LANE_COLUMNS = 16,
  RUN_COLUMNS = 4,
  PIECE = 16,
  BLOCK_COLUMNS = 512
};

/* The last three have a partial run, or lanes that do not divide a warp. */
static const int64_t DIMS[] = {16, 32, 64, 128, 256, 512, 61, 101, 384};

/* Of the scale and bias together. */
static int64_t param_bytes(embq_format format) {
  return oracle_row_bytes(format, 1) - oracle_code_bytes(format, 1);
}

typedef struct sectors {
  int64_t touched;
  int64_t requested;
  int64_t leeway; /* how many more may be requested */
} sectors;

static int64_t spanned(int64_t start, int64_t bytes) {
  return bytes > 0 ? (start + bytes - 1) / SECTOR - start / SECTOR + 1 : 0;
}

static int64_t lanes_of(int64_t dim) {
  return embq_ceil_div(dim, LANE_COLUMNS);
}

static void expect_sectors(sectors needed, const char *what) {
  const cudasim_counts counts = cudasim_get_counts();
  cudasim_count_sectors(NULL, 0);
  cr_assert(counts.sectors_touched == needed.touched &&
                counts.sectors_requested >= needed.requested &&
                counts.sectors_requested <= needed.requested + needed.leeway,
            "%s, %s: %ld sectors touched and %ld requested, not %ld and %ld", what_is_tried(), what,
            counts.sectors_touched, counts.sectors_requested, needed.touched, needed.requested);
}

static void count_within(const guarded *matrix) {
  cudasim_count_sectors(matrix->memory, matrix->bytes);
}

static int64_t offset_of(const guarded *matrix, int64_t row) {
  return (uint8_t *)matrix->view.data - matrix->memory + row * matrix->view.row_stride_bytes;
}

/* Seven ids are a step of the main loop and the longest tail. 600 go to a whole block. */
enum { BAGS = 40, BAG_IDS = 7, LONG_BAG_IDS = 600 };
static const int64_t SPACING = 5;

/* The general kernel gives each lane of a trellis row adjacent columns. The others deal runs. */
static bool lanes_have_adjacent_columns;

/* A trellis row is as it was given. Every block reads its last word again, for the scale. Runs take
 * four loads, which may meet within a sector. */
static void add_trellis_row(sectors *needed, int64_t row_bytes, int64_t blocks, int64_t row) {
  const int64_t own = spanned((2 + row) * row_bytes, row_bytes);
  needed->touched += own + blocks - 1;
  needed->requested += own + blocks;
  needed->leeway += lanes_have_adjacent_columns ? 0 : LANE_COLUMNS / RUN_COLUMNS;
}

/* A private row holds 16 elements for each lane, and then the scale and bias. The lanes load it
 * together in pieces of at most 16 bytes each, and the scale and bias by themselves. Each block
 * that shares a row, with an equal part of its lanes, has its own needs. */
static void add_table_row(sectors *needed, embq_format format, int64_t dim, int64_t row) {
  if (oracle_is_trellis(format)) {
    add_trellis_row(needed, oracle_row_bytes(format, dim), embq_ceil_div(dim, BLOCK_COLUMNS), row);
    return;
  }
  const int64_t lanes = lanes_of(dim);
  const int64_t code_bytes = lanes * LANE_COLUMNS * oracle_bits(format) / 8;
  const int64_t padded = embq_ceil_div(code_bytes + param_bytes(format), PIECE) * PIECE;
  const int64_t start = (2 + row) * (padded == 48 ? 64 : padded); /* two rows precede row 0 */
  const int64_t load_bytes = embq_min(code_bytes, lanes * PIECE);
  const int64_t blocks = embq_ceil_div(dim, BLOCK_COLUMNS);
  for (int64_t byte = 0; byte < code_bytes; byte += load_bytes / blocks)
    needed->requested += spanned(start + byte, load_bytes / blocks);
  needed->requested += blocks * spanned(start + code_bytes, param_bytes(format));
  needed->touched += spanned(start, code_bytes + param_bytes(format));
  /* Only rows with parameters can start within a sector, and those take one load. */
  if (param_bytes(format) > 0)
    needed->touched += (blocks - 1) * (start % SECTOR ? 2 : 1);
}

/* The lanes store a run of four columns each, four times over. Those of a partial run go singly. */
static void add_output_row(sectors *needed, int64_t start, int64_t dim, int64_t element_bytes) {
  const int64_t whole = dim - dim % RUN_COLUMNS;
  const int64_t store_columns = lanes_of(dim) * RUN_COLUMNS;
  needed->touched += spanned(start, dim * element_bytes);
  for (int64_t column = 0; column < whole; column += store_columns)
    needed->requested += spanned(start + column * element_bytes,
                                 embq_min(store_columns, whole - column) * element_bytes);
  needed->requested += dim - whole;
}

typedef struct placed_table {
  test_table table;
  embq_table_options options;
} placed_table;

static placed_table place_table(embq_format format, int64_t rows, int64_t dim) {
  placed_table placed = {random_table(&(embq_random){format}, format, rows, dim),
                         options_for(format)};
  OK(embq_table_memory_size(rows, dim, &placed.options, &placed.options.memory_bytes, NULL));
  OK(embq_memory_alloc(&placed.options.memory, target, placed.options.memory_bytes));
  embq_table *source = placed.table.handle;
  OK(embq_table_to(&placed.table.handle, source, &placed.options, NULL));
  embq_table_free(source);
  return placed;
}

static void free_table(const placed_table *placed) {
  embq_table_free(placed->table.handle);
  embq_memory_free(placed->options.memory, target);
  forget_temporaries();
}

/* Rows so far apart that no two share a sector, and they start at every alignment. */
static scenario spaced_bags(const test_feature *feature, int64_t bags, int64_t bag_ids) {
  int64_t *ids = temporary(bags * bag_ids * (int64_t)sizeof *ids);
  int64_t *offsets = temporary((bags + 1) * (int64_t)sizeof *offsets);
  for (int64_t position = 0; position < bags * bag_ids; position++)
    ids[position] = SPACING * position;
  for (int64_t bag = 0; bag <= bags; bag++)
    offsets[bag] = bag * bag_ids;
  return (scenario){feature, 1, {ids, bags * bag_ids}, .offsets = {offsets, bags + 1}};
}

static void run(const staged_lookup *staged) {
  OK(embq_lookup_run(staged->lookup, &staged->batch, NULL));
  OK(embq_lookup_check(staged->lookup, NULL, NULL));
}

static void expect_table_sectors(const placed_table *placed, const scenario *plan) {
  const char *kernel = getenv("EMBQ_POOL_KERNEL");
  lanes_have_adjacent_columns = oracle_is_trellis(placed->table.format) && kernel &&
                                strcmp(kernel, "general") == 0 &&
                                plan->features->pooling != EMBQ_POOLING_NONE;
  sectors needed = {0};
  for (int64_t position = 0; position < plan->ids.count; position++)
    add_table_row(&needed, placed->table.format, placed->table.dim, plan->ids.at[position]);
  /* One row in each warp's worth may be split, which repeats a sector of each of its loads. */
  const int64_t lanes = lanes_of(placed->table.dim);
  const int64_t loads = embq_ceil_div(oracle_bits(placed->table.format), 8) + 1;
  needed.leeway += WARP % lanes ? plan->ids.count * lanes / WARP * loads : 0;
  staged_lookup staged = stage(plan);
  cudasim_count_sectors(placed->options.memory, (int64_t)placed->options.memory_bytes);
  run(&staged);
  expect_sectors(needed, "the table");
  expect_values(plan, unstage(&staged));
}

static void expect_output_sectors(scenario plan, embq_dtype dtype) {
  const int64_t dim = plan.features->table->dim;
  plan.output_dtype = dtype;
  plan.place.gap = -dim & (SECTOR - 1); /* so that no two rows share a sector */
  staged_lookup staged = stage(&plan);
  sectors needed = {0};
  for (int64_t row = 0; row < staged.output.view.rows; row++)
    add_output_row(&needed, offset_of(&staged.output, row), dim, embq_dtype_bytes(dtype));
  const int64_t lanes = lanes_of(dim);
  const int64_t stores = LANE_COLUMNS / RUN_COLUMNS;
  needed.leeway = WARP % lanes ? staged.output.view.rows * lanes / WARP * stores : 0;
  /* A lane's adjacent runs lie in the same sectors, which each of its stores requests again. */
  if (lanes_have_adjacent_columns)
    needed.leeway += needed.touched * (SECTOR / RUN_COLUMNS / embq_dtype_bytes(dtype) - 1);
  count_within(&staged.output);
  run(&staged);
  expect_sectors(needed, dtype == EMBQ_DTYPE_F32 ? "an f32 output" : "an f16 output");
  expect_values(&plan, unstage(&staged));
}

static void use_kernel(const char *name) {
  use_gpu();
  setenv("EMBQ_POOL_KERNEL", name, 1);
}

static void expect_lookup_sectors(const char *kernel, embq_pooling pooling, bool weighted) {
  use_kernel(kernel);
  EACH_FORMAT(format) for (int index = 0; index < EMBQ_COUNT_OF(DIMS); index++) {
    trying("%s at dim %ld", embq_format_name(format), DIMS[index]);
    const placed_table placed = place_table(format, SPACING * BAGS * BAG_IDS, DIMS[index]);
    const test_feature feature = {&placed.table, .pooling = pooling};
    /* The simulator cannot line up the stores of a thread that has several partial rows. */
    const bool one_row_each = pooling == EMBQ_POOLING_NONE && DIMS[index] % RUN_COLUMNS;
    scenario plan = spaced_bags(&feature, one_row_each ? 2 : BAGS, BAG_IDS);
    plan.wide_ids = weighted;
    plan.weights = weighted ? random_weights(&(embq_random){1}, plan.ids.count) : NULL;
    expect_table_sectors(&placed, &plan);
    expect_output_sectors(plan, EMBQ_DTYPE_F32);
    expect_output_sectors(plan, EMBQ_DTYPE_F16);
    free_table(&placed);
  }
}

Test(sectors, a_sum_touches_what_the_layout_needs) {
  expect_lookup_sectors("general", EMBQ_POOLING_SUM, false);
}

Test(sectors, a_weighted_sum_of_int64_ids_touches_what_the_layout_needs) {
  expect_lookup_sectors("general", EMBQ_POOLING_SUM, true);
}

Test(sectors, a_maximum_touches_what_the_layout_needs) {
  expect_lookup_sectors("general", EMBQ_POOLING_MAX, false);
}

Test(sectors, a_lookup_with_no_pooling_touches_what_the_layout_needs) {
  expect_lookup_sectors("general", EMBQ_POOLING_NONE, false);
}

Test(sectors, the_short_kernel_touches_what_the_layout_needs) {
  expect_lookup_sectors("short", EMBQ_POOLING_SUM, false);
}

/* Its warps have a quarter of the others' lanes, so they share rows and repeat their parameters. */
Test(sectors, the_narrow_kernel_touches_only_what_the_layout_needs) {
  use_kernel("narrow");
  EACH_FORMAT(format) for (int64_t dim = 16; dim <= BLOCK_COLUMNS; dim *= 2) {
    trying("%s at dim %ld", embq_format_name(format), dim);
    const placed_table placed = place_table(format, SPACING * BAGS * BAG_IDS, dim);
    const test_feature feature = {.table = &placed.table};
    const scenario plan = spaced_bags(&feature, BAGS, BAG_IDS);
    sectors needed = {0};
    for (int64_t position = 0; position < plan.ids.count; position++)
      add_table_row(&needed, format, dim, plan.ids.at[position]);
    staged_lookup staged = stage(&plan);
    cudasim_count_sectors(placed.options.memory, (int64_t)placed.options.memory_bytes);
    run(&staged);
    cr_assert(cudasim_get_counts().sectors_touched == needed.touched, "%s", what_is_tried());
    cudasim_count_sectors(NULL, 0);
    expect_values(&plan, unstage(&staged));
    free_table(&placed);
  }
}

Test(sectors, a_long_bag_reads_what_the_layout_needs) {
  use_kernel("general");
  EACH_FORMAT(format) for (int index = 0; index < EMBQ_COUNT_OF(DIMS); index++) {
    trying("%s at dim %ld", embq_format_name(format), DIMS[index]);
    const placed_table placed = place_table(format, SPACING * LONG_BAG_IDS, DIMS[index]);
    const test_feature feature = {.table = &placed.table};
    const scenario plan = spaced_bags(&feature, 1, LONG_BAG_IDS);
    expect_table_sectors(&placed, &plan);
    free_table(&placed);
  }
}

/* Two blocks share a row of 1,024 columns. Both need the scale and bias, and any sector that is cut
 * between their codes. */
Test(sectors, a_wide_row_repeats_only_the_sectors_that_its_blocks_share) {
  use_kernel("general");
  EACH_FORMAT(format) {
    trying("%s", embq_format_name(format));
    const placed_table placed = place_table(format, SPACING * 4 * BAG_IDS, 2L * BLOCK_COLUMNS);
    const test_feature feature = {.table = &placed.table};
    const scenario plan = spaced_bags(&feature, 4, BAG_IDS);
    expect_table_sectors(&placed, &plan);
    expect_output_sectors(plan, EMBQ_DTYPE_F16);
    free_table(&placed);
  }
}

enum { QUANTIZED_ROWS = 150 }; /* several blocks, the last of them partial */

/* Rows that follow each other are one span of memory. Each sector should be requested once. */
static sectors sectors_of_matrix(const guarded *matrix) {
  const embq_view view = matrix->view;
  const int64_t row_bytes = view.columns * embq_dtype_bytes(view.dtype);
  int64_t count = 0;
  if (view.row_stride_bytes == row_bytes)
    count = spanned(offset_of(matrix, 0), view.rows * row_bytes);
  else
    for (int64_t row = 0; row < view.rows; row++)
      count += spanned(offset_of(matrix, row), row_bytes);
  return (sectors){.touched = count, .requested = count};
}

static void expect_quantize_sectors(embq_format format, int64_t dim, embq_dtype dtype, bool apart) {
  trying("%s at dim %ld from %ld-byte values%s", embq_format_name(format), dim,
         embq_dtype_bytes(dtype), apart ? ", into rows that lie apart" : "");
  const int64_t row_bytes = oracle_row_bytes(format, dim);
  const placement misaligned = {.shift = 5, .gap = SECTOR + (-row_bytes & (SECTOR - 1))};
  const float *floats = random_values(&(embq_random){format}, QUANTIZED_ROWS, dim);
  guarded values = guard_input(oracle_narrow(floats, QUANTIZED_ROWS * dim, dtype), dtype,
                               QUANTIZED_ROWS, dim, (placement){.gap = -dim & (SECTOR - 1)});
  guarded rows =
      guard_output(EMBQ_DTYPE_U8, QUANTIZED_ROWS, row_bytes, apart ? misaligned : (placement){0});
  const embq_quantize_options options = {sizeof options, .format = format};

  /* A row with a partial run is loaded by elements, with a request for each in 16 bytes. */
  sectors loaded = sectors_of_matrix(&values);
  loaded.leeway = dim % RUN_COLUMNS ? loaded.touched * (PIECE / embq_dtype_bytes(dtype) - 1) : 0;
  count_within(&values);
  OK(embq_quantize(&values.view, &rows.view, &options, NULL));
  expect_sectors(loaded, "the values");
  count_within(&rows);
  OK(embq_quantize(&values.view, &rows.view, &options, NULL));
  expect_sectors(sectors_of_matrix(&rows), "the rows");
  guard_release(&values);
  guard_release(&rows);
  forget_temporaries();
}

Test(sectors, quantize_touches_what_the_layout_needs) {
  use_gpu();
  EACH_FORMAT(format) for (int index = 0; index < EMBQ_COUNT_OF(DIMS); index++) {
    if (oracle_is_trellis(format)) /* whose time is all in the search */
      continue;
    expect_quantize_sectors(format, DIMS[index], EMBQ_DTYPE_F32, false);
    expect_quantize_sectors(format, DIMS[index], EMBQ_DTYPE_F16, false);
    expect_quantize_sectors(format, DIMS[index], EMBQ_DTYPE_BF16, true);
  }
}

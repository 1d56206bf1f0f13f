#include "tests/support/tables.h"

#include "tests/support/oracle_trellis.h"

#include <math.h>

const float SAMPLE[12] = {0, 1, 2, 3, 10, 11, 12, 13, 20, 21, 22, 23};

embq_table_options options_for(embq_format format) {
  return (embq_table_options){.struct_size = sizeof(embq_table_options),
                              .format = format,
                              .device = target,
                              .name = "users"};
}

test_table table_of_rows(embq_format format, const uint8_t *packed, int64_t rows, int64_t dim) {
  test_table table = {format, rows, dim, packed, NULL};
  const embq_prepack_source source = {
      .struct_size = sizeof source,
      .dim = dim,
      .data = embq_matrix(packed, EMBQ_DTYPE_U8, rows, oracle_row_bytes(format, dim), embq_cpu())};
  const embq_table_options options = options_for(format);
  OK(embq_table_prepack(&table.handle, &source, &options, NULL));
  return table;
}

test_table table_of_values(embq_format format, const float *values, int64_t rows, int64_t dim) {
  return table_of_rows(format, oracle_quantize(format, values, rows, dim), rows, dim);
}

/* Any bytes are trellis rows, and are far quicker to draw than to encode. Most get scales within
 * two octaves, so that every row of a bag shows in its sum. */
static uint8_t *random_trellis_rows(embq_random *random, int64_t rows, int64_t row_bytes) {
  uint8_t *packed = temporary(rows * row_bytes);
  for (int64_t byte = 0; byte < rows * row_bytes; byte++)
    packed[byte] = (uint8_t)embq_random_below(random, 256);
  for (uint8_t *end = packed + row_bytes; end <= packed + rows * row_bytes; end += row_bytes)
    for (int back = embq_random_below(random, 8) ? 4 : 0; back > 0; back--)
      end[-back] = (uint8_t)((end[-back] & ~1) | back % 2);
  return packed;
}

test_table random_table(embq_random *random, embq_format format, int64_t rows, int64_t dim) {
  if (oracle_is_trellis(format))
    return table_of_rows(format, random_trellis_rows(random, rows, oracle_row_bytes(format, dim)),
                         rows, dim);
  return table_of_values(format, random_values(random, rows, dim), rows, dim);
}

test_table table_with_first_column(embq_format format, const float *values, int64_t rows,
                                   int64_t dim) {
  if (!oracle_is_trellis(format))
    return table_of_values(format, values, rows, dim);
  const int bits = oracle_bits(format);
  const int64_t row_bytes = oracle_row_bytes(format, dim);
  uint8_t *packed = temporary(rows * row_bytes);
  embq_random random = {0};
  for (uint8_t *row = packed; row < packed + rows * row_bytes; row += row_bytes, values += dim)
    for (int tries = 0;
         oracle_trellis_scale(bits, row, dim) * oracle_trellis_level(bits, row, 0) != *values;
         tries++) {
      if (tries == 1000000)
        cr_assert(false, "no %s row starts with %g", embq_format_name(format), *values);
      for (int64_t byte = 0; byte < row_bytes; byte++)
        row[byte] = (uint8_t)embq_random_bits(&random);
    }
  return table_of_rows(format, packed, rows, dim);
}

embq_shard_kind kind_for(embq_format format, embq_shard_kind kind) {
  return kind == EMBQ_SHARD_COLUMN && oracle_is_trellis(format) ? EMBQ_SHARD_ROW : kind;
}

embq_region region_for(const test_table *table, embq_region region) {
  return oracle_is_trellis(table->format)
             ? (embq_region){region.first_row, region.rows, 0, table->dim}
             : region;
}

int64_t random_between(embq_random *random, int64_t least, int64_t most) {
  return least + embq_random_below(random, most - least + 1);
}

static float random_value(embq_random *random, int64_t kind, float centre) {
  const float bell = embq_random_bell(random);
  switch (kind) {
  case 0:
    return centre;
  case 1:
    return bell * 1e-7F;
  case 2:
    return bell * 1e-39F;
  case 3:
    return 1000 * centre + bell;
  case 4:
    return bell < 0 ? -0.0F : 0.0F;
  case 5:
    return (float)random_between(random, 0, 30) / 2;
  case 6:
    return -fabsf(bell) * 5000;
  default:
    return bell * centre;
  }
}

float *random_values(embq_random *random, int64_t rows, int64_t dim) {
  float *values = temporary(rows * dim * (int64_t)sizeof *values);
  for (int64_t row = 0; row < rows; row++) {
    const int64_t kind = embq_random_below(random, 20);
    const float centre = embq_random_bell(random);
    for (int64_t column = 0; column < dim; column++)
      values[row * dim + column] = random_value(random, kind, centre);
  }
  return values;
}

float *random_values_for(embq_random *random, embq_format format, int64_t rows, int64_t dim) {
  float *values = random_values(random, rows, dim);
  for (int64_t index = 0; oracle_is_trellis(format) && index < rows * dim; index++)
    values[index] /= 16;
  return values;
}

int64_t random_dim(embq_random *random) {
  switch (embq_random_below(random, 8)) {
  case 0:
    return random_between(random, 1, 1300);
  case 1:
  case 2:
    return 16 * random_between(random, 1, 17);
  case 3:
  case 4:
    return 8 * random_between(random, 1, 33) + random_between(random, -1, 1);
  default:
    return random_between(random, 1, 70);
  }
}

placement random_placement(embq_random *random) {
  placement place = {0};
  place.shift = embq_random_below(random, 2) ? 0 : random_between(random, 1, 5);
  place.gap = embq_random_below(random, 2) ? 0 : random_between(random, 1, 9);
  place.tight = embq_random_below(random, 2);
  return place;
}

uint8_t *exported_rows(const embq_table *table) {
  const embq_table_info info = info_of(table);
  const embq_view rows = embq_matrix(temporary(info.rows * info.row_bytes), EMBQ_DTYPE_U8,
                                     info.rows, info.row_bytes, embq_cpu());
  OK(embq_table_export(table, 0, EMBQ_LAYOUT_PACKED, &rows, NULL));
  return rows.data;
}

embq_table_info info_of(const embq_table *table) {
  embq_table_info info = {.struct_size = sizeof info};
  OK(embq_table_get_info(table, &info));
  return info;
}

void expect_rows(const embq_table *table, const test_table *expected) {
  const embq_table_info info = info_of(table);
  cr_assert(info.format == expected->format && info.rows == expected->rows &&
                info.dim == expected->dim,
            "wrong shape: %s", what_is_tried());
  SAME_BYTES(exported_rows(table), expected->packed, info.bytes);
}

static const char *place_of(const embq_table *dense) {
  const embq_table_info info = info_of(dense);
  const char *device = text_of("%s", embq_device_to_name(info.device).text);
  return info.home.kind ? text_of("%s>%s", device, embq_device_to_name(info.home).text) : device;
}

void expect_devices(const embq_table *table, const char *expected) {
  const char *actual = place_of(table);
  for (int64_t index = 0; index < info_of(table).shard_count; index++) {
    embq_shard shard;
    OK(embq_table_get_shard(table, index, &shard));
    actual = index ? text_of("%s %s", actual, place_of(shard.table)) : place_of(shard.table);
  }
  cr_assert(strcmp(actual, expected) == 0, "it is on %s, not %s", actual, expected);
}

test_table region_of(const test_table *table, embq_region region) {
  const embq_format format = table->format;
  const int64_t bits = oracle_bits(format);
  const int64_t row_bytes = oracle_row_bytes(format, region.columns);
  const int64_t code_bytes = oracle_code_bytes(format, region.columns);
  const int64_t copied_bits = region.columns == table->dim ? 8 * code_bytes : region.columns * bits;
  uint8_t *packed = temporary(region.rows * row_bytes);
  for (int64_t row = 0; row < region.rows; row++) {
    const uint8_t *from =
        table->packed + (region.first_row + row) * oracle_row_bytes(format, table->dim);
    uint8_t *to = packed + row * row_bytes;
    for (int64_t bit = 0, at = region.first_column * bits; bit < copied_bits; bit++, at++)
      to[bit / 8] |= (uint8_t)((from[at / 8] >> at % 8 & 1) << bit % 8);
    memcpy(to + code_bytes, from + oracle_code_bytes(format, table->dim),
           (size_t)(row_bytes - code_bytes));
  }
  return (test_table){format, region.rows, region.columns, packed, NULL};
}

embq_table *blank_table(embq_format format, int64_t rows, int64_t dim, embq_device device) {
  embq_table_options options = options_for(format);
  options.device = device;
  embq_table *table;
  OK(embq_table_create(&table, rows, dim, &options, NULL));
  return table;
}

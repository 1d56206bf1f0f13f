/* The passes over a loaded block, which each set of CPU kernels has its own copy of. */
#include "host/checkpoint/manifest/blocks.h"

#include "host/checkpoint/manifest/checksums.h"
#include "host/format/portable.h"
#include "tests/support/tables.h"

/* The answer is from Python's xxhash.xxh3_64_hexdigest. */
CPU_CASES(a_long_block_has_xxh3s_hash) {
  enum { BYTES = 100003 };
  uint8_t *data = (uint8_t *)temporary(BYTES + 1) + 1;
  for (int64_t index = 0; index < BYTES; index++)
    data[index] = (uint8_t)(index * index / 7 % 251);
  cr_assert(embq_hash_block(data, BYTES) == UINT64_C(0x55f4287ce14d4178));
}

static void expect_found(const uint8_t *data, const embq_row_shape *shape, int64_t rows,
                         int64_t *invalid) {
  const int64_t first = embq_find_invalid_row(data, shape, rows);
  cr_assert(embq_screen_block(data, shape, rows) == first, "%s", what_is_tried());
  *invalid += first >= 0;
}

CPU_CASES(the_screen_passes_no_invalid_row) {
  embq_random random = {1};
  EACH_FORMAT(format) {
    int64_t invalid = 0;
    for (int turn = 0; turn < 60; turn++) {
      const int64_t dim = 1 + turn * turn / 12;
      const int64_t rows = random_between(&random, 1, 150);
      embq_row_shape shape;
      OK(embq_make_row_shape(format, dim, &shape));
      uint8_t *data = oracle_is_trellis(format)
                          ? temporary(rows * shape.row_bytes)
                          : oracle_quantize(format, random_values(&random, rows, dim), rows, dim);
      for (int poke = 0; poke < 100; poke++) {
        trying("%s, turn %d, poke %d", embq_format_name(format), turn, poke);
        /* Two bytes near a row's end, where its last codes and its parameters lie. */
        uint8_t *at = data + random_between(&random, 1, rows) * shape.row_bytes -
                      random_between(&random, 2, embq_min(shape.row_bytes, 10));
        const uint8_t kept[2] = {at[0], at[1]};
        at[0] = (uint8_t)(poke % 2 ? 0x80 : embq_random_bits(&random));
        at[1] = (uint8_t)(embq_random_bits(&random) | 0x7c);
        expect_found(data, &shape, rows, &invalid);
        memcpy(at, kept, sizeof kept);
      }
      forget_temporaries();
    }
    cr_assert(oracle_is_trellis(format) ? invalid == 0 : invalid > 50, "%s had %lld",
              embq_format_name(format), (long long)invalid);
  }
}

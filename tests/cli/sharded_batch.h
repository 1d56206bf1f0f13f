/* A checkpoint and a batch for sharded runs of `embq lookup`. */
#ifndef EMBQ_TESTS_SHARDED_BATCH_H
#define EMBQ_TESTS_SHARDED_BATCH_H

#include "tests/cli/program.h"

/* Its sums are exact in any order, so row shards too give the bits of an unsharded table. The
 * tables have different numbers of bags, and `users` has an id that is in none. */
static inline void write_model_and_batch(void) {
  enter_scratch_folder();
  write_model("source");
  embq(0, "quantize source -o model --format fp16 --device cpu");
  WRITE_TENSORS("batch",
                TENSOR("users.indices", "I64", "9", (int64_t[]){1, 2, 0, 1, 1, 2, 0, 2, 1}),
                TENSOR("users.offsets", "I32", "6", (int32_t[]){1, 3, 3, 6, 7, 9}),
                TENSOR("items.indices", "I32", "3", (int32_t[]){2, 0, 1}),
                TENSOR("items.offsets", "I64", "3", (int64_t[]){0, 1, 3}));
}

/* Asserts that `sharded` holds what one rank gives with these options. */
static inline void expect_unsharded_output(const char *options) {
  embq(0, text_of("lookup model --batch batch -o whole --device cpu %s", options));
  int64_t bytes;
  int64_t whole_bytes;
  const char *output = read_file("sharded", &bytes);
  const char *whole = read_file("whole", &whole_bytes);
  cr_assert(bytes == whole_bytes);
  SAME_BYTES(output, whole, bytes);
}

#endif

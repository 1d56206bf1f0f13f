#include "tests/support/tables.h"

#include <math.h>

typedef struct interaction_case {
  int64_t samples;
  int64_t features;
  int64_t dim;
  embq_dtype dtype;
  bool adjacent;
} interaction_case;

static embq_view columns_of(embq_view view, int64_t first, int64_t count) {
  view.data = (char *)view.data + first * embq_dtype_bytes(view.dtype);
  view.columns = count;
  return view;
}

/* `vectors` has each sample's dense vector and then its pooled ones. */
static float *interact(interaction_case shape, const float *vectors) {
  const int64_t width = (shape.features + 1) * shape.dim;
  const int64_t columns = shape.dim + shape.features * (shape.features + 1) / 2;
  const void *narrowed = oracle_narrow(vectors, shape.samples * width, shape.dtype);
  guarded first =
      guard_input(narrowed, shape.dtype, shape.samples, width, (placement){1, 3, false});
  guarded second = guard_input(narrowed, shape.dtype, shape.samples, width, (placement){0});
  guarded output = guard_output(shape.dtype, shape.samples, columns, (placement){1, 1, false});
  embq_interaction *interaction;
  OK(embq_interaction_create(
      &interaction, shape.features, shape.dim,
      &(embq_interaction_options){sizeof(embq_interaction_options), target, shape.dtype}));
  embq_interaction_batch batch = {
      sizeof batch, columns_of(first.view, 0, shape.dim),
      columns_of(shape.adjacent ? first.view : second.view, shape.dim, width - shape.dim),
      .output = output.view};
  OK(embq_interaction_workspace_size(interaction, shape.samples, &batch.workspace_bytes));
  OK(embq_memory_alloc(&batch.workspace, target, batch.workspace_bytes));
  OK(embq_interaction_run(interaction, &batch, NULL));
  const float *result = oracle_widen(guard_release(&output), shape.samples * columns, shape.dtype);
  guard_release(&first);
  guard_release(&second);
  embq_memory_free(batch.workspace, target);
  embq_interaction_free(interaction);
  return (float *)result;
}

CONFORMANCE(interaction_gives_the_dense_vector_and_then_the_pairs_row_by_row) {
  const float vectors[] = {1, 2, 3, 4, 5, 6, 7, 8};
  const float expected[] = {1, 2, 11, 17, 39, 23, 53, 83};
  SAME_BYTES(interact((interaction_case){1, 3, 2, EMBQ_DTYPE_F32, false}, vectors), expected,
             sizeof expected);
}

/* In fp16 or bf16, adding 1 to 2,048 would change nothing. */
CONFORMANCE(interaction_sums_in_fp32) {
  enum { DIM = 4096 };
  float *ones = temporary(sizeof(float) * 2 * DIM);
  for (int at = 0; at < 2 * DIM; at++)
    ones[at] = 1;
  EACH_FLOAT_DTYPE(dtype) {
    cr_assert(interact((interaction_case){1, 1, DIM, dtype, true}, ones)[DIM] == DIM);
  }
}

/* The tolerance that docs/sharding.md states. */
static void expect_products(interaction_case shape, const float *vectors, const float *result) {
  const double rounding = shape.dtype == EMBQ_DTYPE_F32   ? 0x1p-24
                          : shape.dtype == EMBQ_DTYPE_F16 ? 0x1p-11
                                                          : 0x1p-8;
  for (int64_t sample = 0; sample < shape.samples; sample++) {
    SAME_BYTES(result, vectors, shape.dim * 4);
    result += shape.dim;
    for (int64_t row = 1; row <= shape.features; row++) {
      for (int64_t other = 0; other < row; other++, result++) {
        double exact = 0;
        double magnitude = 0;
        for (int64_t at = 0; at < shape.dim; at++) {
          exact += (double)vectors[row * shape.dim + at] * vectors[other * shape.dim + at];
          magnitude +=
              fabs((double)vectors[row * shape.dim + at] * vectors[other * shape.dim + at]);
        }
        cr_assert(fabs(*result - exact) <=
                      (double)shape.dim * 0x1p-23 * magnitude + rounding * fabs(exact) + 0x1p-25,
                  "%s: %g, not %g", what_is_tried(), *result, exact);
      }
    }
    vectors += (shape.features + 1) * shape.dim;
  }
}

CONFORMANCE(interaction_is_within_its_tolerance) {
  const int64_t shapes[][3] = {{2, 26, 128}, {5, 1, 1}, {3, 6, 37}, {0, 2, 3}};
  embq_random random = {1};
  for (int index = 0; index < EMBQ_COUNT_OF(shapes); index++) {
    EACH_FLOAT_DTYPE(dtype) {
      const interaction_case shape = {shapes[index][0], shapes[index][1], shapes[index][2], dtype,
                                      (index + dtype) % 2};
      trying("shape %d, dtype %d", index, dtype);
      const int64_t count = shape.samples * (shape.features + 1) * shape.dim;
      float *vectors = temporary(count * 4);
      for (int64_t at = 0; at < count; at++)
        vectors[at] = oracle_round(embq_random_bell(&random), dtype);
      expect_products(shape, vectors, interact(shape, vectors));
    }
  }
}

CONFORMANCE(interaction_names_what_is_wrong_with_a_batch) {
  embq_interaction *interaction;
  const embq_interaction_options options = {sizeof options, .device = target};
  REFUSED(embq_interaction_create(&interaction, 0, 4, &options), "not 0 of dim 4");
  OK(embq_interaction_create(&interaction, 2, 4, &options));
  guarded memory = guard_output(EMBQ_DTYPE_F32, 3, 19, (placement){0});
  const embq_interaction_batch good = {sizeof good, columns_of(memory.view, 0, 4),
                                       columns_of(memory.view, 4, 8),
                                       .output = columns_of(memory.view, 12, 7)};
  embq_interaction_batch batch = good;
  batch.output.columns = 6;
  REFUSED(embq_interaction_run(interaction, &batch, NULL),
          "output has shape [3, 6], and must be [3, 7]");
  batch = good;
  batch.pooled.dtype = EMBQ_DTYPE_F16;
  REFUSED(embq_interaction_run(interaction, &batch, NULL),
          "pooled is F16, but the interaction is F32");
  if (target.kind == EMBQ_DEVICE_CUDA)
    REFUSED(embq_interaction_run(interaction, &good, NULL), "the workspace has 0 bytes");
  guard_release(&memory);
  embq_interaction_free(interaction);
}

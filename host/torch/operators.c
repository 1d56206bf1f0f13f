/* The operators, which embq/torch/_ops/in_python.py mirrors. Exported programs store calls to
 * them, so a schema only gains arguments, at its end and with defaults. */
#include "embq/torch.h"
#include "host/torch/batch.h"
#include "host/torch/failure.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* After a feature's own integers, the operators of one table have these. */
enum { DTYPE_AT = TORCH_FEATURE_NUMBERS, TOLERANCE_AT, SINGLE_NUMBERS };

/* A dtype comes as an embq_dtype. A ScalarType would add a microsecond to a call, and torch 2.10's
 * AOTInductor hands over the wrong one. */
static embq_status read_dtype(int64_t number, int32_t *dtype) {
  const int32_t dtypes[] = {torch.dtype_float32, torch.dtype_float16, torch.dtype_bfloat16};
  if (number < EMBQ_DTYPE_F32 || number > EMBQ_DTYPE_BF16)
    return FAIL_ARGUMENT("the dtype is %" PRId64 ", and must be 1, 2 or 3", number);
  *dtype = dtypes[number - EMBQ_DTYPE_F32];
  return EMBQ_OK;
}

static embq_status read_feature(torch_tensor *table, const argument *numbers, int64_t first,
                                bool tolerates_bad_ids, feature_key *key) {
  tensor_info memory;
  TRY(torch_describe(table, "a table", &memory));
  if (memory.view.dtype != EMBQ_DTYPE_U8 || !memory.is_contiguous)
    return FAIL_ARGUMENT("a table's memory must be contiguous uint8");
  int64_t read[TORCH_FEATURE_NUMBERS];
  for (int index = 0; index < TORCH_FEATURE_NUMBERS; index++)
    read[index] = (int64_t)torch_item(numbers, first + index);
  *key = (feature_key){memory.view.data,  memory.view.rows, memory.view.device,
                       tolerates_bad_ids, read[0],          read[1],
                       read[2],           read[3],          read[4],
                       read[5],           read[6]};
  return EMBQ_OK;
}

/* `given` begins with indices, offsets and weights. */
static embq_status run_keyed(operator_call *call, torch_batch *batch, const argument *given,
                             const argument *keys) {
  TRY(torch_read_bags(call, batch, given[0].tensor, given[1].tensor, given[2].tensor));
  TRY(torch_require_axes(&batch->indices, "indices", 1));
  TRY(torch_read_keys(call, batch, keys));
  TRY(torch_make_buffers(call, batch, batch->is_pooled ? &batch->samples : batch->indices.sizes,
                         1));
  return torch_run_batch(call, batch);
}

static embq_status look_up(operator_call *call, int32_t dtype) {
  const argument *given = call->arguments;
  /* PyTorch moves the tensors out of a list that it hands over, which would empty a constant of
   * TorchScript's. So a traced program adds one of its inputs to the tables. */
  const int64_t count = given[1].number / TORCH_FEATURE_NUMBERS;
  if (count < 1 || given[1].number % TORCH_FEATURE_NUMBERS ||
      (count != given[0].number && count != given[0].number - 1))
    return FAIL_ARGUMENT("there are %" PRId64 " integers for %" PRId64 " tables", given[1].number,
                         given[0].number);
  feature_key *keys = call->scratch[0] = malloc((size_t)count * sizeof *keys);
  if (!keys)
    return FAIL_MEMORY();
  for (int64_t index = 0; index < count; index++)
    TRY(read_feature(torch_handle_of(torch_item(&given[0], index)), &given[1],
                     index * TORCH_FEATURE_NUMBERS, (uint8_t)given[6].number, &keys[index]));
  TRY(torch_find_or_prepare(keys, count, &call->prepared));
  torch_batch batch = {count, .is_pooled = keys->pooling != EMBQ_POOLING_NONE, .dtype = dtype};
  for (int64_t index = 0; index < (batch.is_pooled ? count : 1); index++)
    batch.columns += keys[index].dim;
  return run_keyed(call, &batch, given + 2, given + 7);
}

static embq_status run_first_lookup(operator_call *call) {
  return look_up(call, (int32_t)call->arguments[5].number);
}

static embq_status run_lookup(operator_call *call) {
  int32_t dtype;
  TRY(read_dtype(call->arguments[5].number, &dtype));
  return look_up(call, dtype);
}

static embq_status run_sharded_lookup(operator_call *call) {
  const argument *given = call->arguments;
  tensor_info token;
  TRY(torch_describe(given[0].tensor, "the token", &token));
  TRY(torch_find_sharded(token.view.data, &call->prepared));
  torch_batch batch = {given[1].number, given[2].number, .is_pooled = (uint8_t)given[7].number};
  embq_status status = read_dtype(given[6].number, &batch.dtype);
  if (status == EMBQ_OK)
    status = run_keyed(call, &batch, given + 3, given + 8);
  if (call->has_run)
    return status;
  void *stream; /* a refused batch still serves the other ranks */
  TRY(torch_current_stream(call->prepared->keys->device, &stream));
  const embq_status served = embq_lookup_run(call->prepared->lookup, NULL, stream);
  return served == EMBQ_ERROR_PEER ? plugin_adopt_error(served) : status;
}

static embq_status prepare_single(operator_call *call, bool is_pooled, torch_batch *batch) {
  const argument *numbers = &call->arguments[1];
  if (numbers->number != SINGLE_NUMBERS)
    return FAIL_ARGUMENT("there are %" PRId64 " integers, not %d", numbers->number, SINGLE_NUMBERS);
  feature_key key;
  TRY(read_feature(call->arguments[0].tensor, numbers, 0, torch_item(numbers, TOLERANCE_AT), &key));
  if (is_pooled != (key.pooling != EMBQ_POOLING_NONE))
    return FAIL_ARGUMENT("this operator does not take the pooling %" PRId64, key.pooling);
  *batch = (torch_batch){1, key.dim, .is_pooled = is_pooled};
  TRY(read_dtype((int64_t)torch_item(numbers, DTYPE_AT), &batch->dtype));
  return torch_find_or_prepare(&key, 1, &call->prepared);
}

static embq_status run_embedding(operator_call *call) {
  torch_batch batch;
  TRY(prepare_single(call, false, &batch));
  TRY(torch_read_bags(call, &batch, call->arguments[2].tensor, NULL, NULL));
  TRY(torch_make_buffers(call, &batch, batch.indices.sizes, batch.indices.axes));
  return torch_run_batch(call, &batch);
}

/* As in PyTorch, only where it costs no wait. */
static embq_status check_first_offset(const embq_view *offsets) {
  if (offsets->device.kind != EMBQ_DEVICE_CPU || offsets->rows == 0 ||
      torch_index_at(offsets, 0) == 0)
    return EMBQ_OK;
  return FAIL_ARGUMENT("offsets[0] is %" PRId64 ", and must be 0", torch_index_at(offsets, 0));
}

static embq_status run_bag(operator_call *call) {
  const argument *given = call->arguments;
  const bool has_offsets = given[3].tensor;
  const bool has_last_offset = (uint8_t)given[5].number;
  torch_batch batch;
  TRY(prepare_single(call, true, &batch));
  TRY(torch_read_bags(call, &batch, given[2].tensor, given[3].tensor, given[4].tensor));
  TRY(torch_require_axes(&batch.indices, "indices", has_offsets ? 1 : 2));
  const embq_view *offsets = &batch.batch.offsets;
  TRY(check_first_offset(offsets));
  batch.batch.bag_form = !has_offsets      ? EMBQ_BAGS_EQUAL
                         : has_last_offset ? EMBQ_BAGS_BOUNDED
                                           : EMBQ_BAGS_STARTED;
  batch.samples =
      has_offsets ? offsets->rows - (has_last_offset && offsets->rows > 0) : batch.indices.sizes[0];
  TRY(torch_make_buffers(call, &batch, &batch.samples, 1));
  return torch_run_batch(call, &batch);
}

static embq_status run_copy(operator_call *call) {
  tensor_info output;
  TRY(torch_describe(call->arguments[0].tensor, "output", &output));
  output.is_contiguous = false;
  TRY(torch_convert(&call->made, output.dtype, &output));
  call->result = output.handle;
  return EMBQ_OK;
}

#define KERNEL(name, kinds)                                                                        \
  static void name(torch_value *stack, uint64_t arguments, uint64_t results) {                     \
    (void)arguments, (void)results;                                                                \
    torch_invoke(stack, kinds, run_##name);                                                        \
  }

KERNEL(first_lookup, "LITOON")
KERNEL(lookup, "LITOONNJNOO")
KERNEL(sharded_lookup, "TNNTOONNJNOO")
KERNEL(embedding, "TIT")
KERNEL(bag, "TITOON")
KERNEL(copy, "TT")

#define BATCH "Tensor indices, Tensor? offsets, Tensor? weights"
/* AOTInductor turns an empty list into None. */
#define KEYS                                                                                       \
  "int[]? keys=None, int key_count=0, Tensor? batch_sizes=None, Tensor? inverse_indices=None"
#define LOOKUP                                                                                     \
  "(Tensor[] tables, int[] features, " BATCH ", int dtype, bool tolerate_bad_ids=False, " KEYS ")"

static const struct {
  const char *name;
  const char *arguments;
  torch_kernel *kernel;
} OPERATORS[] = {
    {"lookup", "(Tensor[] tables, int[] features, " BATCH ", ScalarType dtype)",
     first_lookup}, /* release 0.1's */
    {"lookup.many", LOOKUP, lookup},
    {"lookup.embedding", "(Tensor table, int[] feature, Tensor indices)", embedding},
    {"lookup.bag",
     "(Tensor table, int[] feature, Tensor indices, Tensor? offsets, Tensor? weights, bool "
     "include_last_offset)",
     bag},
    /* Python gives this twin a backward pass, which would slow every call of the first. */
    {"differentiable_lookup", LOOKUP, lookup},
    {"sharded_lookup",
     "(Tensor token, int features, int columns, " BATCH ", int dtype, bool is_pooled=True, " KEYS
     ")",
     sharded_lookup},
    {"no_gradient_for_per_sample_weights", "(Tensor output, Tensor weights)", copy}};

static embq_status register_operators(void) {
  TRY(torch_load_shim());
  /* They live as long as the process. */
  static torch_library *definitions;
  static torch_library *kernels;
  TRY(torch_status(
      torch.aoti_torch_library_init_fragment("embq", "libembq_torch", 0, &definitions) ||
          torch.aoti_torch_library_init_impl("embq", "CompositeExplicitAutograd", "libembq_torch",
                                             0, &kernels),
      "make a library of operators"));
  for (size_t index = 0; index < sizeof OPERATORS / sizeof *OPERATORS; index++) {
    char schema[512];
    (void)snprintf(schema, sizeof schema, "%s%s -> Tensor", OPERATORS[index].name,
                   OPERATORS[index].arguments);
    TRY(torch_status(torch.aoti_torch_library_def(definitions, schema) ||
                         torch.torch_library_impl(kernels, OPERATORS[index].name,
                                                  OPERATORS[index].kernel, TORCH_ABI_2_10),
                     "register embq's operators"));
  }
  return EMBQ_OK;
}

static char refusal[512] = "the library's constructor has not run";

/* Loading cannot fail, and PyTorch would later say only that there is no such operator. */
__attribute__((constructor)) static void register_on_loading(void) {
  const bool has_failed = register_operators() != EMBQ_OK;
  (void)snprintf(refusal, sizeof refusal, "%s", has_failed ? embq_torch_last_error() : "");
  if (has_failed)
    (void)fprintf(stderr, "libembq_torch: %s\n", refusal);
}

embq_status embq_torch_is_registered(void) {
  return *refusal ? FAIL(EMBQ_ERROR_DEVICE, "%s", refusal) : EMBQ_OK;
}

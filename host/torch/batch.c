#include "host/torch/batch.h"

#include "host/torch/failure.h"
#include "host/torch/for_python.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

static _Atomic(const char *(*)(void)) before_gpu_lookups;

void embq_torch_before_gpu_lookups(const char *(*hook)(void)) {
  before_gpu_lookups = hook;
}

embq_status torch_read_bags(operator_call *call, torch_batch *batch, torch_tensor *indices,
                            torch_tensor *offsets, torch_tensor *weights) {
  TRY((call->prepared->has_mapping ? torch_read_bits : torch_read_indexes)(
      &call->made, indices, "indices", &batch->indices));
  batch->batch = (embq_batch){sizeof batch->batch, .indices = batch->indices.view};
  tensor_info read;
  if (offsets) {
    TRY(torch_read_indexes(&call->made, offsets, "offsets", &read));
    TRY(torch_require_axes(&read, "offsets", 1));
    batch->batch.offsets = read.view;
  }
  if (weights) {
    TRY(torch_describe(weights, "weights", &read));
    TRY(torch_convert(&call->made, torch.dtype_float32, &read));
    batch->batch.weights = read.view;
  }
  return EMBQ_OK;
}

/* Fills `starts` with each key's first bag, and then the number of bags. */
static embq_status read_sizes(operator_call *call, torch_batch *batch, const argument *given,
                              int64_t key_count, int64_t *starts) {
  tensor_info sizes;
  tensor_info inverse;
  if (!given[0].tensor || batch->is_pooled != (given[1].tensor != NULL))
    return FAIL_ARGUMENT("inverse_indices go with batch_sizes, and only with pooling");
  TRY(torch_read_indexes(&call->made, given[0].tensor, "batch_sizes", &sizes));
  if (sizes.view.device.kind != EMBQ_DEVICE_CPU || sizes.view.rows != key_count)
    return FAIL_ARGUMENT("batch_sizes must be on cpu, and have a size for each of %" PRId64 " keys",
                         key_count);
  for (int64_t key = 0; key < key_count; key++) {
    const int64_t size = torch_index_at(&sizes.view, key);
    if (size < 0 || size > EMBQ_MAX_BATCH_LENGTH)
      return FAIL_ARGUMENT("batch_sizes[%" PRId64 "] is %" PRId64, key, size);
    starts[key + 1] = starts[key] + size;
  }
  if (starts[key_count] != batch->batch.offsets.rows - 1)
    return FAIL_ARGUMENT("the keys' batch sizes add up to %" PRId64 " bags, but there are %" PRId64,
                         starts[key_count], batch->batch.offsets.rows - 1);
  if (!batch->is_pooled)
    return EMBQ_OK;
  TRY(torch_read_indexes(&call->made, given[1].tensor, "inverse_indices", &inverse));
  TRY(torch_require_axes(&inverse, "inverse_indices", 2));
  batch->samples = inverse.sizes[1];
  batch->batch.inverse_indices =
      embq_matrix(inverse.view.data, inverse.view.dtype, inverse.sizes[0], inverse.sizes[1],
                  inverse.view.device);
  return EMBQ_OK;
}

embq_status torch_read_keys(operator_call *call, torch_batch *batch, const argument *keys) {
  enum { MOST_KEYS = 1 << 20 };
  const int64_t features = batch->features;
  const int64_t key_count = keys->number > 0 ? keys[1].number : features;
  const int64_t bags = batch->batch.offsets.rows - 1;
  const bool is_uneven = keys[2].tensor || keys[3].tensor;
  if (features < 1 || key_count < 1 || key_count > MOST_KEYS ||
      (keys->number > 0 && keys->number != features))
    return FAIL_ARGUMENT("%" PRId64 " features cannot have %" PRId64 " of %" PRId64 " keys",
                         features, keys->number, key_count);
  batch->samples = bags > 0 ? bags / key_count : 0;
  if (keys->number == 0 && !is_uneven)
    return EMBQ_OK;
  if (!is_uneven && bags != batch->samples * key_count)
    return FAIL_ARGUMENT("%" PRId64 " bags cannot be dealt to %" PRId64 " keys", bags, key_count);
  int64_t *first_bags = call->scratch[1] =
      calloc((size_t)(2 * features + key_count + 1), sizeof *first_bags);
  if (!first_bags)
    return FAIL_MEMORY();
  int64_t *sizes = first_bags + features;
  int64_t *starts = sizes + features;
  if (is_uneven)
    TRY(read_sizes(call, batch, keys + 2, key_count, starts));
  for (int64_t index = 0; index < features; index++) {
    const int64_t key = keys->number > 0 ? (int64_t)torch_item(keys, index) : index;
    if (key < 0 || key >= key_count)
      return FAIL_ARGUMENT("keys[%" PRId64 "] is %" PRId64 ", but there are %" PRId64, index, key,
                           key_count);
    first_bags[index] = is_uneven ? starts[key] : key * batch->samples;
    sizes[index] = starts[key + 1] - starts[key];
  }
  if (keys->number > 0)
    batch->batch.first_bags = embq_vector(first_bags, EMBQ_DTYPE_I64, features, embq_cpu());
  if (is_uneven)
    batch->batch.batch_sizes = embq_vector(sizes, EMBQ_DTYPE_I64, features, embq_cpu());
  return EMBQ_OK;
}

embq_status torch_make_buffers(operator_call *call, torch_batch *batch, const int64_t *sizes,
                               int64_t axes) {
  const embq_device device = call->prepared->keys->device;
  const embq_device given = batch->indices.view.device;
  if (given.kind != device.kind || given.index != device.index)
    return FAIL_ARGUMENT("indices is on %s, but the lookup is on %s",
                         embq_device_to_name(given).text, embq_device_to_name(device).text);
  int64_t shape[TORCH_MOST_AXES];
  for (int64_t axis = 0; axis < axes; axis++)
    shape[axis] = sizes[axis];
  shape[axes] = batch->columns;
  const bool is_narrow =
      batch->dtype == torch.dtype_float16 || batch->dtype == torch.dtype_bfloat16;
  TRY(torch_make(&call->made, shape, axes + 1, is_narrow ? batch->dtype : torch.dtype_float32,
                 device, &batch->output));
  embq_batch *filled = &batch->batch;
  filled->output = batch->output.view;
  filled->output.rows = batch->is_pooled ? batch->samples : filled->indices.rows;
  filled->output.columns = batch->columns;
  if (!filled->offsets.dtype && !call->prepared->has_mapping && !call->prepared->has_hot_rows)
    return EMBQ_OK;
  TRY_EMBQ(
      embq_lookup_batch_workspace_size(call->prepared->lookup, filled, &filled->workspace_bytes));
  const int64_t bytes = (int64_t)filled->workspace_bytes;
  tensor_info workspace = {0};
  /* PyTorch's allocator hands it out again only to later work in the same stream. */
  if (bytes > 0)
    TRY(torch_make(&call->made, &bytes, 1, torch.dtype_uint8, device, &workspace));
  filled->workspace = workspace.view.data;
  return EMBQ_OK;
}

embq_status torch_run_batch(operator_call *call, torch_batch *batch) {
  const embq_device device = call->prepared->keys->device;
  const char *(*hook)(void) = before_gpu_lookups;
  const char *failure =
      hook && (device.kind == EMBQ_DEVICE_CUDA || call->prepared->has_mapping) ? hook() : NULL;
  if (failure)
    return FAIL(EMBQ_ERROR_VALUE, "%s", failure);
  void *stream;
  TRY(torch_current_stream(device, &stream));
  call->has_run = true;
  TRY_EMBQ(embq_lookup_run(call->prepared->lookup, &batch->batch, stream));
  TRY(torch_convert(&call->made, batch->dtype, &batch->output));
  call->result = batch->output.handle;
  return EMBQ_OK;
}

/* A CUDA GPU as a device. Its tables have the layout of kernels/layout.h. */
#include "cuda/kernels/launchers.h"
#include "cuda/operations.h"

static int64_t workspace_size(const embq_lookup_plan *plan) {
  return plan->pooled ? 0 : EMBQ_MAX_CHECK_BLOCKS * (int64_t)sizeof(uint32_t);
}

const embq_backend embq_cuda_backend = {
    .defers_faults = true,
    .count_devices = embq_cuda_count_devices,
    .check_device = embq_cuda_check_device,
    .describe_device = embq_cuda_describe_device,
    .table_layout = embq_cuda_table_layout,
    .workspace_size = workspace_size,
    .can_access_peer = embq_cuda_can_access_peer,
    .locate = embq_cuda_locate,
    .enter = embq_cuda_enter,
    .leave = embq_cuda_leave,
    .alloc = embq_cuda_alloc,
    .free = embq_cuda_free,
    .stream_create = embq_cuda_stream_create,
    .stream_free = embq_cuda_stream_free,
    .stream_wait = embq_cuda_stream_wait,
    .device_wait = embq_cuda_device_wait,
    .alloc_pinned = embq_cuda_alloc_pinned,
    .free_pinned = embq_cuda_free_pinned,
    .prepack_checked = embq_cuda_prepack_checked,
    .copy = embq_cuda_copy,
    .table_init = embq_cuda_table_init,
    .unpack = embq_cuda_unpack,
    .dequantize = embq_cuda_dequantize,
    .quantize = embq_cuda_quantize,
    .prepack = embq_cuda_prepack,
    .lookup_create = embq_cuda_lookup_create,
    .lookup_free = embq_cuda_lookup_free,
    .lookup_run = embq_cuda_lookup_run,
    .lookup_collect = embq_cuda_lookup_collect,
};

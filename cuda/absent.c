/* The CUDA backend of a build without CUDA: no device can be entered, so it needs no operations. */
#include "cuda/kernels/device_layout.h"
#include "host/backend/backend.h"
#include "host/base/error.h"

static embq_status count_devices(int32_t *count) {
  *count = 0;
  return EMBQ_OK;
}

static embq_status refuse(int32_t index) {
  return EMBQ_FAIL(EMBQ_ERROR_DEVICE, "there is no cuda:%d: this embq was built without CUDA",
                   index);
}

static embq_status describe_device(int32_t index, embq_device_info *info) {
  (void)info;
  return refuse(index);
}

static embq_device locate(const void *address, embq_device stated) {
  (void)address;
  return stated;
}

static const embq_device_ops device_ops = {
    .count = count_devices,
    .check = refuse,
    .describe = describe_device,
    .layout = embq_cuda_device_layout,
    .locate = locate,
    .enter = refuse,
};

const embq_backend embq_cuda_backend = {
    .keeps_hot_rows = true, /* so that their memory can be worked out */
    .least_alignment = EMBQ_PIECE_BYTES,
    .layout_id = EMBQ_CUDA_LAYOUT_ID,
    .device = &device_ops,
};

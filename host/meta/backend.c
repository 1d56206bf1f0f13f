/* Meta as a device: it is always there, and everything on it takes no memory. */
#include "host/backend/backend.h"

#include <stdio.h>

static embq_status accept_device(int32_t index) {
  (void)index;
  return EMBQ_OK;
}

static embq_status describe_device(int32_t index, embq_device_info *info) {
  (void)index;
  (void)snprintf(info->model, sizeof info->model, "shapes with no storage");
  return EMBQ_OK;
}

static embq_device_layout device_layout(embq_row_shape shape) {
  (void)shape;
  return (embq_device_layout){0};
}

static void leave(void) {}

static embq_status give_null(void **handle) {
  *handle = NULL;
  return EMBQ_OK;
}

static embq_status alloc(int64_t bytes, void **memory) {
  (void)bytes;
  return give_null(memory);
}

static void release(void *handle) {
  (void)handle;
}

static embq_status stream_wait(void *stream) {
  (void)stream;
  return EMBQ_OK;
}

static const embq_device_ops device_ops = {
    .check = accept_device,
    .describe = describe_device,
    .layout = device_layout,
    .enter = accept_device,
    .leave = leave,
    .alloc = alloc,
    .free = release,
    .stream_create = give_null,
    .stream_free = release,
    .stream_wait = stream_wait,
};

const embq_backend embq_meta_backend = {
    .device = &device_ops,
};

/* The public functions on devices, their memory and their streams. */
#include "host/base/error.h"
#include "host/base/numa.h"
#include "host/base/sized_struct.h"
#include "host/device/scope.h"
#include "host/device/views.h"

embq_status embq_cuda_device_count(int32_t *count) {
  EMBQ_REQUIRE(count);
  return embq_cuda_backend.device->count(count);
}

embq_status embq_device_check(embq_device device) {
  const embq_backend *backend;
  EMBQ_TRY(embq_find_backend(device, &backend));
  return backend->device->check(device.index);
}

embq_status embq_device_get_info(embq_device device, embq_device_info *info) {
  const embq_backend *backend;
  EMBQ_TRY(embq_find_backend(device, &backend));
  embq_device_info ours = {0};
  EMBQ_TRY(backend->device->describe(device.index, &ours));
  embq_numa_describe(&ours);
  return embq_struct_write(info, &ours, sizeof ours, "info");
}

embq_status embq_device_can_access_peer(embq_device device, embq_device peer, bool *can) {
  EMBQ_REQUIRE(can);
  *can = false;
  EMBQ_TRY(embq_device_check(device));
  EMBQ_TRY(embq_device_check(peer));
  if (device.kind != EMBQ_DEVICE_CUDA || peer.kind != EMBQ_DEVICE_CUDA ||
      device.index == peer.index)
    return EMBQ_OK;
  return embq_cuda_backend.device->can_access_peer(device.index, peer.index, can);
}

embq_status embq_bind_thread(embq_device device) {
  embq_device_info info = {.struct_size = sizeof info};
  EMBQ_TRY(embq_device_get_info(device, &info));
  if (device.kind == EMBQ_DEVICE_CUDA)
    EMBQ_TRY_AS(embq_numa_bind(&info), "bind to %s", embq_device_to_name(device).text);
  return EMBQ_OK;
}

embq_status embq_memory_alloc(void **memory, embq_device device, size_t bytes) {
  EMBQ_REQUIRE(memory);
  *memory = NULL;
  if (bytes > INT64_MAX)
    return EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on %s: %zu bytes needed",
                     embq_device_to_name(device).text, bytes);
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, device, EMBQ_OWN_STREAM));
  return embq_leave(&scope, bytes ? scope.backend->device->alloc((int64_t)bytes, memory) : EMBQ_OK);
}

void embq_memory_free(void *memory, embq_device device) {
  embq_scope scope;
  if (!memory || embq_enter(&scope, device, EMBQ_OWN_STREAM) != EMBQ_OK)
    return;
  scope.backend->device->free(memory);
  (void)embq_leave(&scope, EMBQ_OK);
}

embq_status embq_stream_create(void **stream, embq_device device) {
  EMBQ_REQUIRE(stream);
  *stream = NULL;
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, device, EMBQ_OWN_STREAM));
  return embq_leave(&scope, scope.backend->device->stream_create(stream));
}

void embq_stream_free(void *stream, embq_device device) {
  embq_scope scope;
  if (!stream || embq_enter(&scope, device, EMBQ_OWN_STREAM) != EMBQ_OK)
    return;
  scope.backend->device->stream_free(stream);
  (void)embq_leave(&scope, EMBQ_OK);
}

embq_status embq_stream_wait(void *stream, embq_device device) {
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, device, stream));
  return embq_leave(&scope, scope.backend->device->stream_wait(stream));
}

static embq_status copy(const embq_view *source, const embq_view *target, void *stream) {
  embq_view from;
  embq_view to;
  EMBQ_TRY(embq_check_view(source, "source", EMBQ_ANY_DTYPE, &from));
  EMBQ_TRY(embq_check_view(target, "target", EMBQ_ANY_DTYPE, &to));
  if (from.dtype != to.dtype)
    return EMBQ_FAIL_ARGUMENT("source is %s, but target is %s", embq_dtype_name(from.dtype),
                              embq_dtype_name(to.dtype));
  EMBQ_TRY(embq_check_shape(&to, "target", from.rows, from.columns));
  EMBQ_TRY(embq_check_apart(&to, "target", &from, "source"));
  if (embq_is_meta(to.device))
    return embq_skip_output(&to);
  if (embq_is_meta(from.device))
    return embq_refuse_meta_input("source", to.device);
  const embq_device device = to.device.kind == EMBQ_DEVICE_CPU ? from.device : to.device;
  if (from.device.kind == EMBQ_DEVICE_CUDA && !embq_same_device(from.device, device))
    EMBQ_TRY(embq_device_check(from.device));
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, device, stream));
  return embq_leave(&scope,
                    from.rows && from.columns ? embq_copy_now(&scope, &from, &to) : EMBQ_OK);
}

embq_status embq_copy(const embq_view *source, const embq_view *target, void *stream) {
  return embq_in_operation(copy(source, target, stream), "copy", NULL);
}

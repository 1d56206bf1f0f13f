#include "host/device/scope.h"

#include "host/base/error.h"
#include "host/device/pauses.h"

embq_status embq_find_backend(embq_device device, const embq_backend **backend) {
  if (device.kind == EMBQ_DEVICE_CPU && device.index == 0)
    *backend = &embq_cpu_backend;
  else if (device.kind == EMBQ_DEVICE_CUDA && device.index >= 0)
    *backend = &embq_cuda_backend;
  else if (device.kind == EMBQ_DEVICE_META && device.index == 0)
    *backend = &embq_meta_backend;
  else
    return EMBQ_FAIL_ARGUMENT(
        "kind %d and index %d are no device; use embq_cpu(), embq_cuda(N) or embq_meta()",
        (int)device.kind, device.index);
  return EMBQ_OK;
}

char embq_own_stream_token;

static embq_status enter(embq_scope *scope, embq_device device, void *stream) {
  *scope = (embq_scope){.device = device, .stream = stream};
  EMBQ_TRY(embq_find_backend(device, &scope->backend));
  if (scope->backend->is_asynchronous)
    embq_begin_gpu_use();
  const embq_status status = scope->backend->device->enter(device.index);
  if (status != EMBQ_OK && scope->backend->is_asynchronous)
    embq_end_gpu_use();
  EMBQ_TRY(status);
  if (stream == EMBQ_OWN_STREAM)
    scope->stream = scope->backend->is_asynchronous ? scope->backend->queue->own_stream() : NULL;
  return EMBQ_OK;
}

/* It also fails for a stream that another's capture makes unusable, before a use spoils that. */
static embq_status examine_stream(const embq_scope *scope, bool *capturing) {
  *capturing = false;
  return scope->backend->is_asynchronous
             ? scope->backend->queue->is_capturing(scope->stream, capturing)
             : EMBQ_OK;
}

embq_status embq_enter_to_queue(embq_scope *scope, embq_device device, void *stream) {
  EMBQ_TRY(enter(scope, device, stream));
  bool capturing;
  const embq_status status = examine_stream(scope, &capturing);
  if (status != EMBQ_OK)
    return embq_leave(scope, status);
  scope->leaves_work = scope->backend->is_asynchronous && !capturing;
  scope->is_capturing = capturing;
  return EMBQ_OK;
}

static embq_status check_can_wait(const embq_scope *scope) {
  bool capturing;
  EMBQ_TRY(examine_stream(scope, &capturing));
  if (capturing)
    return EMBQ_FAIL_ARGUMENT("the stream is capturing a CUDA graph, and this call waits for its "
                              "stream; make it before or after the capture");
  return EMBQ_OK;
}

embq_status embq_enter(embq_scope *scope, embq_device device, void *stream) {
  EMBQ_TRY(enter(scope, device, stream));
  const embq_status status = stream == EMBQ_OWN_STREAM ? EMBQ_OK : check_can_wait(scope);
  return status == EMBQ_OK ? status : embq_leave(scope, status);
}

/* A call that fails may have queued some of its work. */
embq_status embq_note_work(embq_scope *scope, embq_status status) {
  if (!scope->leaves_work)
    return status;
  scope->leaves_work = false;
  if (status == EMBQ_OK)
    return scope->backend->queue->note_queued(scope->stream);
  const embq_saved_error error = embq_save_error();
  (void)scope->backend->queue->note_queued(scope->stream);
  embq_restore_error(&error);
  return status;
}

embq_status embq_leave(embq_scope *scope, embq_status status) {
  status = embq_note_work(scope, status);
  if (status != EMBQ_OK && scope->scratch_count > 0) { /* a copy into it may still be queued */
    const embq_saved_error error = embq_save_error();
    (void)scope->backend->device->stream_wait(scope->stream);
    embq_restore_error(&error);
  }
  while (scope->scratch_count > 0)
    scope->backend->device->free(scope->scratch[--scope->scratch_count]);
  scope->backend->device->leave();
  if (scope->backend->is_asynchronous)
    embq_end_gpu_use();
  return status;
}

enum { KEPT_BLOCKS = 8 };

typedef struct kept_block {
  void *memory;
  int64_t bytes;
  embq_device device;
} kept_block;

static _Thread_local bool keeps_scratch;
static _Thread_local kept_block kept[KEPT_BLOCKS];

static void drop(kept_block *block) {
  embq_scope scope;
  if (block->memory && embq_enter(&scope, block->device, EMBQ_OWN_STREAM) == EMBQ_OK) {
    scope.backend->device->free(block->memory);
    (void)embq_leave(&scope, EMBQ_OK);
  }
  *block = (kept_block){0};
}

void embq_keep_scratch(void) {
  keeps_scratch = true;
}

void embq_drop_scratch(void) {
  keeps_scratch = false;
  for (int index = 0; index < KEPT_BLOCKS; index++)
    drop(&kept[index]);
}

embq_status embq_kept_scratch(embq_scope *scope, embq_dtype dtype, int64_t rows, int64_t columns,
                              embq_view *view) {
  if (!keeps_scratch)
    return embq_scratch(scope, dtype, rows, columns, view);
  const int64_t row_bytes = columns * embq_dtype_bytes(dtype);
  kept_block *block = &kept[scope->device.index % KEPT_BLOCKS];
  if (block->bytes < rows * row_bytes || !embq_same_device(block->device, scope->device)) {
    drop(block);
    EMBQ_TRY(scope->backend->device->alloc(rows * row_bytes, &block->memory));
    *block = (kept_block){block->memory, rows * row_bytes, scope->device};
  }
  *view = (embq_view){block->memory, rows, columns, row_bytes, dtype, scope->device};
  return EMBQ_OK;
}

embq_status embq_scratch(embq_scope *scope, embq_dtype dtype, int64_t rows, int64_t columns,
                         embq_view *view) {
  const int64_t row_bytes = columns * embq_dtype_bytes(dtype);
  *view = (embq_view){NULL, rows, columns, row_bytes, dtype, scope->device};
  EMBQ_TRY(scope->backend->device->alloc(rows * row_bytes, &view->data));
  scope->scratch[scope->scratch_count++] = view->data;
  return EMBQ_OK;
}

embq_status embq_copy_now(const embq_scope *scope, const embq_view *source,
                          const embq_view *target) {
  EMBQ_TRY(scope->backend->device->copy(source, target, scope->stream));
  return scope->backend->device->stream_wait(scope->stream);
}

static embq_status copy_bytes(const embq_scope *scope, const void *source, embq_device from,
                              void *target, embq_device to, int64_t bytes) {
  const embq_view here = {(void *)source, 1, bytes, bytes, EMBQ_DTYPE_U8, from};
  const embq_view there = {target, 1, bytes, bytes, EMBQ_DTYPE_U8, to};
  return bytes > 0 ? embq_copy_now(scope, &here, &there) : EMBQ_OK;
}

embq_status embq_upload(const embq_scope *scope, const void *data, int64_t bytes, void *target) {
  return copy_bytes(scope, data, embq_cpu(), target, scope->device, bytes);
}

embq_status embq_download(const embq_scope *scope, const void *source, int64_t bytes, void *data) {
  return copy_bytes(scope, source, scope->device, data, embq_cpu(), bytes);
}

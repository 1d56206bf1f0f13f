/* Events, by which a caller learns that buffers it lent are free again. */
#include "host/base/error.h"
#include "host/device/scope.h"

static embq_status record(const embq_backend *backend, void *stream, void **event) {
  bool capturing = false;
  if (backend->is_asynchronous)
    EMBQ_TRY(backend->queue->is_capturing(stream, &capturing));
  if (!backend->is_asynchronous || capturing)
    return EMBQ_OK;
  void *made;
  EMBQ_TRY(backend->queue->event_create(&made));
  const embq_status status = backend->queue->event_record(made, stream);
  if (status == EMBQ_OK)
    *event = made;
  else
    backend->queue->event_free(made);
  return status;
}

embq_status embq_event_record(void **event, embq_device device, void *stream) {
  EMBQ_REQUIRE(event);
  *event = NULL;
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, device, EMBQ_OWN_STREAM));
  return embq_leave(&scope, record(scope.backend, stream, event));
}

static embq_status require_gpu(embq_device device) {
  if (device.kind != EMBQ_DEVICE_CUDA)
    return EMBQ_FAIL_ARGUMENT("only a GPU has events, not %s", embq_device_to_name(device).text);
  return EMBQ_OK;
}

static embq_status enter_gpu(embq_scope *scope, embq_device device) {
  EMBQ_TRY(require_gpu(device));
  return embq_enter(scope, device, EMBQ_OWN_STREAM);
}

embq_status embq_event_query(void *event, embq_device device, bool *is_done) {
  EMBQ_REQUIRE(is_done);
  *is_done = !event;
  if (!event)
    return EMBQ_OK;
  embq_scope scope;
  EMBQ_TRY(enter_gpu(&scope, device));
  return embq_leave(&scope, scope.backend->queue->event_query(event, is_done));
}

embq_status embq_event_follow(void *event, embq_device device, void *stream) {
  if (!event)
    return EMBQ_OK;
  embq_scope scope;
  EMBQ_TRY(require_gpu(device));
  EMBQ_TRY(embq_enter_to_queue(&scope, device, stream));
  return embq_leave(&scope, scope.backend->queue->event_follow(event, stream));
}

void embq_event_free(void *event, embq_device device) {
  embq_scope scope;
  if (!event || enter_gpu(&scope, device) != EMBQ_OK)
    return;
  scope.backend->queue->event_free(event);
  (void)embq_leave(&scope, EMBQ_OK);
}

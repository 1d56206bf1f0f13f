// Events and graph capture. A graph replays its nodes in the order of their capture, in one stream.
#include "tests/cudasim/machine.h"
#include "tests/cudasim/queues.h"

#include <utility>

struct CUgraph_st {
  std::vector<cudasim::Task> nodes;
};

struct CUgraphExec_st {
  std::vector<cudasim::Task> nodes;
};

struct CUevent_st {
  int device = 0;
  cudasim::Clock clock;
  bool was_queried = false;
  std::weak_ptr<cudasim::Capture> capture;
  int64_t captured_stream = -1; // if it was last recorded in a capture
  bool was_recorded = false;
  bool is_timed = false;
};

using namespace cudasim;

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  const auto lock = lock_machine();
  if (const cudaError_t error = check_context())
    return error;
  *event = new CUevent_st;
  (*event)->device = use_current_device();
  (*event)->is_timed = !(flags & cudaEventDisableTiming);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const auto lock = lock_machine();
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = lock_machine();
  CUstream_st &source = resolve(stream);
  if (source.device != event->device)
    return remember(cudaErrorInvalidResourceHandle);
  if (const cudaError_t error = admit(source))
    return error;
  follow_implicitly(source);
  *event = {event->device, source.clock,   false, source.capture, source.capture ? source.id : -1,
            true,          event->is_timed};
  return check_context();
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  if (flags != cudaEventRecordExternal)
    return cudaEventRecord(event, stream);
  const auto lock = lock_machine();
  if (!is_capturing(stream))
    return remember(cudaErrorInvalidValue);
  add_task(resolve(stream), {[] {}, nullptr, event});
  return cudaSuccess;
}

// The first query of unfinished work says so, which makes the caller poll.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto lock = lock_machine();
  if (event->captured_stream >= 0)
    return remember(cudaErrorCapturedEvent);
  if (const cudaError_t error = refuse_during_capture())
    return error;
  counts.waits++;
  const bool may_run = std::exchange(event->was_queried, true) || has_been_reached(event->clock);
  return may_run && try_to_reach(event->clock) ? check_context() : remember(cudaErrorNotReady);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto lock = lock_machine();
  if (event->captured_stream >= 0)
    return remember(cudaErrorCapturedEvent);
  if (const cudaError_t error = refuse_during_capture())
    return error;
  counts.waits++;
  wait_for(event->clock);
  return check_context();
}

// It keeps the call's rules, but has no time to give.
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  const auto lock = lock_machine();
  for (cudaEvent_t event : {start, end})
    if (!event->was_recorded || !event->is_timed || event->device != start->device)
      return remember(cudaErrorInvalidResourceHandle);
  if (!has_been_reached(start->clock) || !has_been_reached(end->clock))
    return remember(cudaErrorNotReady);
  *ms = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto lock = lock_machine();
  CUstream_st &waiter = resolve(stream);
  if (const cudaError_t error = admit(waiter))
    return error;
  const std::shared_ptr<Capture> capture = event->capture.lock();
  if (!capture && (waiter.capture || event->captured_stream >= 0))
    return remember(cudaErrorStreamCaptureIsolation);
  if (!capture) {
    merge(waiter.clock, event->clock);
    return cudaSuccess;
  }
  waiter.capture = capture;
  if (waiter.id == capture->origin)
    capture->unjoined.erase(event->captured_stream);
  else
    capture->unjoined.insert(waiter.id);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const auto lock = lock_machine();
  if (!stream || stream == cudaStreamLegacy)
    return remember(cudaErrorStreamCaptureUnsupported);
  const auto capture = resolve(stream).capture = std::make_shared<Capture>();
  capture->mode = mode;
  capture->origin = resolve(stream).id;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *pCaptureStatus) {
  const auto lock = lock_machine();
  if (is_unusable(resolve(stream)))
    return remember(cudaErrorStreamCaptureImplicit);
  *pCaptureStatus =
      is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
  const auto lock = lock_machine();
  const std::shared_ptr<Capture> capture = resolve(stream).capture;
  for (CUstream_st &any : streams)
    if (any.capture == capture)
      any.capture = nullptr;
  *pGraph = nullptr;
  if (!capture || capture->spoiled)
    return remember(cudaErrorStreamCaptureInvalidated);
  if (!capture->unjoined.empty())
    return remember(cudaErrorStreamCaptureUnjoined);
  *pGraph = new CUgraph_st{std::move(capture->nodes)};
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *numNodes) {
  if (nodes)
    fatal("a graph's nodes can only be counted");
  *numNodes = graph->nodes.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long) {
  const auto lock = lock_machine();
  *pGraphExec = new CUgraphExec_st{graph->nodes};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  const auto lock = lock_machine();
  if (const cudaError_t error = admit(resolve(stream)))
    return error;
  for (const Task &node : graphExec->nodes) {
    add_task(resolve(stream), node);
    if (node.event)
      *node.event = {node.event->device, resolve(stream).clock, false, {}, -1};
  }
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  const auto lock = lock_machine();
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  const auto lock = lock_machine();
  delete graphExec;
  return cudaSuccess;
}

#include "tests/cudasim/streams.h"

#include "tests/cudasim/machine.h"
#include "tests/cudasim/ordering.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <vector>

struct CUgraph_st {
  std::vector<cudasim::Work> nodes;
  bool spoiled = false;
};

struct CUgraphExec_st {
  std::vector<cudasim::Work> nodes;
};

struct CUevent_st {
  cudasim::Clock clock;
};

struct CUstream_st {
  struct Operation {
    cudasim::Clock clock; // what must be over before it, and itself
    cudasim::Work work;
  };

  int64_t id = 0;
  int device = 0;
  bool destroyed = false;
  int64_t started = 0;
  cudasim::Clock clock;
  std::deque<Operation> queue;
  std::unique_ptr<CUgraph_st> capture;
};

namespace cudasim {
namespace {

// Indexed by id. The first ones are the devices' default streams.
std::deque<CUstream_st> streams;
Clock host_clock;

CUstream_st &add_stream(int device) {
  CUstream_st &stream = streams.emplace_back();
  stream.id = int64_t(streams.size()) - 1;
  stream.device = device;
  return stream;
}

CUstream_st &resolve(cudaStream_t handle) {
  while (streams.size() < MAX_DEVICES)
    add_stream(int(streams.size()));
  if (handle && handle->destroyed)
    fatal("a stream is used after cudaStreamDestroy");
  return handle ? *handle : streams.at(use_current_device());
}

// Runs what `clock` counts, and nothing else.
void run_up_to(const Clock &clock) { // NOLINT(misc-no-recursion): as deep as a chain of events
  for (const auto &[id, count] : clock) {
    CUstream_st &stream = streams.at(id);
    while (stream.started < count) {
      const CUstream_st::Operation operation = std::move(stream.queue.front());
      stream.queue.pop_front();
      stream.started++;
      run_up_to(operation.clock);
      begin_operation(id, operation.clock);
      operation.work();
    }
  }
}

void wait_for(const Clock &clock) {
  run_up_to(clock);
  merge(host_clock, clock);
}

} // namespace

cudaError_t enqueue(cudaStream_t handle, Work work) {
  CUstream_st &stream = resolve(handle);
  if (stream.device != use_current_device())
    return remember(cudaErrorInvalidResourceHandle);
  if (stream.capture) {
    stream.capture->nodes.push_back(std::move(work));
    return cudaSuccess;
  }
  merge(stream.clock, host_clock);
  stream.clock[stream.id]++;
  stream.queue.push_back({stream.clock, std::move(work)});
  const int64_t busy = std::count_if(streams.begin(), streams.end(),
                                     [](const CUstream_st &any) { return !any.queue.empty(); });
  counts.most_busy_streams = std::max(counts.most_busy_streams, busy);
  return cudaSuccess;
}

void wait_for_device(int device) {
  counts.waits++;
  for (const CUstream_st &stream : streams)
    if (stream.device == device)
      wait_for(stream.clock);
}

cudaError_t refuse_during_capture() {
  cudaError_t error = cudaSuccess;
  for (const CUstream_st &stream : streams) {
    if (stream.capture) {
      stream.capture->spoiled = true;
      error = cudaErrorStreamCaptureUnsupported;
    }
  }
  return remember(error);
}

} // namespace cudasim

using namespace cudasim;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
  const auto lock = lock_machine();
  if (flags != cudaStreamNonBlocking)
    fatal("streams that synchronise with the default one are not simulated");
  *pStream = &add_stream(resolve(nullptr).device);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = lock_machine();
  resolve(stream).destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto lock = lock_machine();
  if (resolve(stream).capture)
    return refuse_during_capture();
  counts.waits++;
  wait_for(resolve(stream).clock);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const auto lock = lock_machine();
  const cudaError_t error = refuse_during_capture();
  if (error == cudaSuccess)
    wait_for_device(use_current_device());
  return error;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = lock_machine();
  event->clock = resolve(stream).clock;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto lock = lock_machine();
  merge(resolve(stream).clock, event->clock);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  const auto lock = lock_machine();
  if (!stream)
    return remember(cudaErrorStreamCaptureUnsupported);
  resolve(stream).capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
  const auto lock = lock_machine();
  std::unique_ptr<CUgraph_st> graph = std::move(resolve(stream).capture);
  *pGraph = graph && !graph->spoiled ? graph.release() : nullptr;
  return remember(*pGraph ? cudaSuccess : cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *numNodes) {
  if (nodes)
    fatal("a graph's nodes can only be counted");
  *numNodes = graph->nodes.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long) {
  *pGraphExec = new CUgraphExec_st{graph->nodes};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  const auto lock = lock_machine();
  for (const Work &node : graphExec->nodes)
    if (const cudaError_t error = enqueue(stream, node))
      return error;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}

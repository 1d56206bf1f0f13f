#include "tests/cudasim/machine.h"
#include "tests/cudasim/queues.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace cudasim {

std::deque<CUstream_st> streams;

namespace {

Clock host_clock;
int64_t operations_run;
unsigned long long streams_made;
thread_local bool host_learns = true;
std::array<std::map<const void *, Clock>, MAX_DEVICES> last_exchanges; // by communicator
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

CUstream_st &add_stream(int device) {
  CUstream_st &stream = streams.emplace_back();
  stream.id = int64_t(streams.size()) - 1;
  stream.device = device;
  stream.serial = ++streams_made;
  return stream;
}

// Clocks have an entry for each stream, so a long run reuses those that the host has seen end.
// A short one does not, so that a use after cudaStreamDestroy shows.
CUstream_st &add_or_reuse_stream(int device) {
  constexpr size_t FRESH_STREAMS = 128;
  const auto over = std::find_if(streams.begin(), streams.end(), [](const CUstream_st &old) {
    return old.destroyed && !old.capture && old.queue.empty() && host_clock[old.id] >= old.started;
  });
  if (streams.size() < FRESH_STREAMS || over == streams.end())
    return add_stream(device);
  over->device = device;
  over->destroyed = false;
  over->serial = ++streams_made;
  over->clock = {{over->id, over->started}};
  return *over;
}

CUstream_st &resolve_on(int device, cudaStream_t handle) {
  while (streams.size() < MAX_DEVICES)
    add_stream(int(streams.size()));
  thread_local std::array<CUstream_st *, MAX_DEVICES> per_thread;
  if (handle == cudaStreamPerThread)
    return *(per_thread.at(device) =
                 per_thread.at(device) ? per_thread.at(device) : &add_stream(device));
  if (!handle || handle == cudaStreamLegacy)
    return streams.at(device);
  if (handle->destroyed)
    fatal("a stream is used after cudaStreamDestroy");
  return *handle;
}

// Runs that many of a stream's operations, what they wait for, and nothing else.
bool run_up_to(CUstream_st &stream, int64_t count) { // NOLINT(misc-no-recursion): a chain of events
  while (stream.started < count) {
    const CUstream_st::Operation &next = stream.queue.front();
    for (const auto &[id, needed] : next.clock)
      if (id != stream.id && !run_up_to(streams.at(id), needed))
        return false;
    if (next.task.can_start && !next.task.can_start())
      return false;
    begin_operation(stream.id, next.clock);
    next.task.work();
    stream.queue.pop_front();
    stream.started++;
    operations_run++;
  }
  return true;
}

cudaError_t spoil_captures(const std::function<bool(const CUstream_st &)> &conflicts,
                           cudaError_t refusal = cudaErrorStreamCaptureUnsupported) {
  cudaError_t error = cudaSuccess;
  for (const CUstream_st &stream : streams) {
    if (stream.capture && conflicts(stream)) {
      stream.capture->spoiled = true;
      error = refusal;
    }
  }
  return remember(error);
}

bool is_legacy(const CUstream_st &stream) {
  return stream.id < MAX_DEVICES;
}

bool holds_up(const CUstream_st &stream, const CUstream_st &legacy) {
  return is_legacy(legacy) && stream.blocking && stream.device == legacy.device;
}

bool covers(const Clock &clock, const Clock &earlier) {
  return std::all_of(earlier.begin(), earlier.end(), [&](const auto &entry) {
    const auto known = clock.find(entry.first);
    return entry.second == 0 || (known != clock.end() && known->second >= entry.second);
  });
}

void order_communicators(CUstream_st &stream, const void *communicator) {
  const char *implicit = getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  follow_implicitly(stream);
  merge(stream.clock, host_clock);
  for (const auto &[other, clock] : last_exchanges.at(stream.device)) {
    if (implicit && *implicit == '1')
      merge(stream.clock, clock);
    else if (other != communicator && !covers(stream.clock, clock))
      fatal("two NCCL communicators work on cuda:%d in no order, which can deadlock",
            stream.device);
  }
}

void run_exchanges() {
  for (CUstream_st &stream : streams) {
    const auto last = std::find_if(stream.queue.rbegin(), stream.queue.rend(),
                                   [](const auto &queued) { return bool(queued.task.can_start); });
    run_up_to(stream, stream.started + (stream.queue.rend() - last));
  }
}

} // namespace

void wait_for(
    const Clock clock) { // NOLINT(performance-unnecessary-value-param): others may add to it
  wait_until([&] { return try_to_reach(clock); },
             "a stream waits for an NCCL message that no peer sends or receives");
}

CUstream_st &resolve(cudaStream_t handle) {
  const bool is_default = !handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
  return resolve_on(is_default ? use_current_device() : 0, handle);
}

bool has_been_reached(const Clock &clock) {
  return std::all_of(clock.begin(), clock.end(), [](const auto &entry) {
    return streams.at(entry.first).started >= entry.second;
  });
}

bool try_to_reach(const Clock &clock) {
  for (int64_t before = -1; before != operations_run;) {
    before = operations_run;
    for (const auto &[id, count] : clock)
      run_up_to(streams.at(id), count);
    if (has_been_reached(clock)) {
      if (host_learns)
        merge(host_clock, clock);
      return true;
    }
    run_exchanges();
  }
  return false;
}

bool is_unusable(const CUstream_st &stream) {
  return std::any_of(streams.begin(), streams.end(), [&](const CUstream_st &other) {
    return other.capture && holds_up(other, stream);
  });
}

cudaError_t admit(const CUstream_st &stream) {
  return spoil_captures([&](const CUstream_st &other) { return holds_up(other, stream); },
                        cudaErrorStreamCaptureImplicit);
}

void follow_implicitly(CUstream_st &stream) {
  if (stream.capture || !stream.blocking)
    return;
  for (const CUstream_st &other : streams)
    if (&other != &stream && (holds_up(other, stream) || holds_up(stream, other)))
      merge(stream.clock, other.clock);
}

void add_task(CUstream_st &stream, Task task) {
  if (stream.capture) {
    stream.capture->nodes.push_back(std::move(task));
    if (stream.id != stream.capture->origin)
      stream.capture->unjoined.insert(stream.id);
    return;
  }
  follow_implicitly(stream);
  merge(stream.clock, host_clock);
  stream.clock[stream.id]++;
  stream.queue.push_back({stream.clock, std::move(task)});
  const int64_t busy = std::count_if(streams.begin(), streams.end(),
                                     [](const CUstream_st &any) { return !any.queue.empty(); });
  counts.most_busy_streams = std::max(counts.most_busy_streams, busy);
}

cudaError_t enqueue(cudaStream_t handle, Work work) {
  CUstream_st &stream = resolve(handle);
  if (stream.device != use_current_device())
    return remember(cudaErrorInvalidResourceHandle);
  if (const cudaError_t error = check_context())
    return error;
  if (const cudaError_t error = admit(stream))
    return error;
  add_task(stream, {std::move(work), nullptr});
  return cudaSuccess;
}

void enqueue_exchange(int device, const void *communicator, cudaStream_t handle, Work post,
                      std::function<bool()> can_finish, Work finish) {
  CUstream_st &stream = resolve_on(device, handle);
  if (!stream.capture)
    order_communicators(stream, communicator);
  add_task(stream, {std::move(post), nullptr});
  add_task(stream, {std::move(finish), std::move(can_finish)});
  if (!stream.capture)
    last_exchanges.at(device)[communicator] = stream.clock;
}

void forget_exchanges(int device, const void *communicator) {
  last_exchanges.at(device).erase(communicator);
}

int device_of_stream(int device_if_default, cudaStream_t handle) {
  return resolve_on(device_if_default, handle).device;
}

bool is_capturing(cudaStream_t handle) {
  return handle && resolve(handle).capture;
}

void wait_for_device(int device) {
  counts.waits++;
  for (size_t index = 0; index < streams.size();
       index++) // NOLINT(modernize-loop-convert): it may grow
    if (streams[index].device == device)
      wait_for(streams[index].clock);
}

void stall_for_device(int device) {
  host_learns = false;
  wait_for_device(device);
  host_learns = true;
}

cudaError_t refuse_during_capture() {
  if (thread_mode == cudaStreamCaptureModeRelaxed)
    return cudaSuccess;
  return spoil_captures([](const CUstream_st &stream) {
    const Capture &capture = *stream.capture;
    if (capture.thread == std::this_thread::get_id())
      return capture.mode != cudaStreamCaptureModeRelaxed;
    return capture.mode == cudaStreamCaptureModeGlobal && thread_mode == capture.mode;
  });
}

cudaError_t synchronize_device(int device) {
  const cudaError_t error =
      spoil_captures([=](const CUstream_st &stream) { return stream.device == device; });
  if (error == cudaSuccess)
    wait_for_device(device);
  return error;
}

} // namespace cudasim

using namespace cudasim;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
  const auto lock = lock_machine();
  if (const cudaError_t error = check_context())
    return error;
  *pStream = &add_or_reuse_stream(resolve(nullptr).device);
  (*pStream)->blocking = !(flags & cudaStreamNonBlocking);
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
  return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

cudaError_t cudaStreamGetId(cudaStream_t hStream, unsigned long long *streamId) {
  const auto lock = lock_machine();
  const CUstream_st &stream = resolve(hStream);
  *streamId = stream.serial;
  return spoil_captures([&](const CUstream_st &any) { return &any == &stream; });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = lock_machine();
  resolve(stream).destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
  const auto lock = lock_machine();
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto lock = lock_machine();
  const CUstream_st &awaited = resolve(stream);
  if (awaited.capture)
    return spoil_captures([&](const CUstream_st &any) { return &any == &awaited; });
  if (const cudaError_t error = admit(awaited))
    return error;
  if (const cudaError_t error = refuse_during_capture())
    return error;
  counts.waits++;
  wait_for(awaited.clock);
  return check_context();
}

cudaError_t cudaDeviceSynchronize() {
  const auto lock = lock_machine();
  const cudaError_t error = synchronize_device(use_current_device());
  return error == cudaSuccess ? check_context() : error;
}

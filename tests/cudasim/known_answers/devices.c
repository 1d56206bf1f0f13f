/* What embq takes for granted about addresses, peers and PCI names. */
#include "tests/support/guarded.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <regex.h>

#define CUDA(call) cr_assert((call) == cudaSuccess)

typedef struct whereabouts {
  unsigned type;
  int ordinal;
} whereabouts;

static whereabouts locate(const void *address) {
  void *found = NULL;
#if CUDART_VERSION >= 12050
  CUDA(cudaGetDriverEntryPointByVersion("cuPointerGetAttributes", &found, 12000, cudaEnableDefault,
                                        NULL));
#else
  CUDA(cudaGetDriverEntryPoint("cuPointerGetAttributes", &found, cudaEnableDefault, NULL));
#endif
  CUresult (*describe)(unsigned, CUpointer_attribute *, void **, CUdeviceptr);
  memcpy(&describe, &found, sizeof found);
  whereabouts answer = {0};
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  cr_assert(describe(2, asked, (void *[]){&answer.type, &answer.ordinal}, (uintptr_t)address) ==
            CUDA_SUCCESS);
  return answer;
}

GPU_CASE(an_address_is_located_with_no_current_context) {
  cr_assert(locate(temporary(8)).type == 0);
  guarded memory = guard_output(EMBQ_DTYPE_F32, 3, 4, (placement){.shift = 1});
  const whereabouts inside = locate(memory.view.data);
  cr_assert(inside.type == CU_MEMORYTYPE_DEVICE && inside.ordinal == target.index);
  guard_release(&memory);
  void *pinned;
  CUDA(cudaHostAlloc(&pinned, 8, cudaHostAllocMapped));
  cr_assert(locate(pinned).type == CU_MEMORYTYPE_HOST);
  CUDA(cudaFreeHost(pinned));
}

/* With one GPU, it is both ends. */
GPU_CASE(a_peer_copy_needs_no_peer_access_and_takes_its_width_in_bytes) {
  const embq_device last = target;
  guarded source = guard_input("abcdefgh", EMBQ_DTYPE_U8, 2, 4, (placement){.gap = 3});
  target = embq_cuda(0);
  guarded copy = guard_output(EMBQ_DTYPE_U8, 2, 4, (placement){.gap = 1});
  const struct cudaMemcpy3DPeerParms rows = {.srcPtr = {source.view.data, 7, 4, 2},
                                             .srcDevice = last.index,
                                             .dstPtr = {copy.view.data, 5, 4, 2},
                                             .extent = {4, 2, 1}};
  CUDA(cudaMemcpy3DPeerAsync(&rows, NULL));
  CUDA(cudaMemcpyPeerAsync(copy.view.data, 0, (char *)source.view.data + 7, last.index, 2, NULL));
  CUDA(cudaDeviceSynchronize());
  SAME_BYTES(guard_release(&copy), "efcdefgh", 8);
  target = last;
  guard_release(&source);
}

GPU_CASE(a_gpu_is_not_its_own_peer_and_has_a_pci_name_like_those_in_sys) {
  int can = 1;
  CUDA(cudaDeviceCanAccessPeer(&can, target.index, target.index));
  cr_assert(can == 0);
  char name[32];
  CUDA(cudaDeviceGetPCIBusId(name, sizeof name, target.index));
  regex_t pattern;
  cr_assert(regcomp(&pattern, "^[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}[.][0-7]$",
                    REG_EXTENDED | REG_ICASE | REG_NOSUB) == 0);
  cr_assert(regexec(&pattern, name, 0, NULL, 0) == 0, "it is %s", name);
  regfree(&pattern);
}

GPU_CASE(an_event_that_was_never_recorded_is_reached_and_a_capture_may_fork) {
  CUDA(cudaSetDevice(target.index));
  cudaEvent_t event;
  CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  CUDA(cudaEventQuery(event));
  cudaStream_t streams[2];
  for (int index = 0; index < 2; index++)
    CUDA(cudaStreamCreateWithFlags(&streams[index], cudaStreamNonBlocking));
  CUDA(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeThreadLocal));
  for (int from = 0; from < 2; from++) {
    CUDA(cudaEventRecord(event, streams[from]));
    CUDA(cudaStreamWaitEvent(streams[1 - from], event, 0));
  }
  enum cudaStreamCaptureStatus status;
  CUDA(cudaStreamIsCapturing(streams[1], &status));
  cr_assert(status == cudaStreamCaptureStatusActive);
  cudaGraph_t graph;
  CUDA(cudaStreamEndCapture(streams[0], &graph));
  CUDA(cudaGraphDestroy(graph));
  CUDA(cudaEventRecord(event, streams[1]));
  CUDA(cudaStreamSynchronize(streams[1]));
  CUDA(cudaEventQuery(event));
  CUDA(cudaEventDestroy(event));
  for (int index = 0; index < 2; index++)
    CUDA(cudaStreamDestroy(streams[index]));
}

/* It destroys the stream and any graph. */
static cudaError_t end_capture(cudaStream_t stream) {
  cudaGraph_t graph;
  const cudaError_t error = cudaStreamEndCapture(stream, &graph);
  if (error == cudaSuccess)
    CUDA(cudaGraphDestroy(graph));
  (void)cudaGetLastError();
  CUDA(cudaStreamDestroy(stream));
  return error;
}

static cudaError_t capture_around(enum cudaStreamCaptureMode thread_mode, bool waits_for_device) {
  cudaStream_t stream;
  CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CUDA(cudaThreadExchangeStreamCaptureMode(&thread_mode));
  void *memory;
  if (cudaMalloc(&memory, 8) == cudaSuccess)
    CUDA(cudaFree(memory));
  if (waits_for_device)
    cr_assert(cudaDeviceSynchronize() == cudaErrorStreamCaptureUnsupported);
  CUDA(cudaThreadExchangeStreamCaptureMode(&thread_mode));
  return end_capture(stream);
}

GPU_CASE(the_relaxed_mode_lets_a_thread_allocate_in_a_capture_but_not_wait_for_the_device) {
  CUDA(cudaSetDevice(target.index));
  CUDA(capture_around(cudaStreamCaptureModeRelaxed, false));
  cr_assert(capture_around(cudaStreamCaptureModeGlobal, false) ==
            cudaErrorStreamCaptureInvalidated);
  cr_assert(capture_around(cudaStreamCaptureModeRelaxed, true) ==
            cudaErrorStreamCaptureInvalidated);
}

/* Gives what the capture ends with, after memory was cleared in `other` meanwhile. */
static cudaError_t clear_during_blocking_capture(cudaStream_t other, cudaError_t expected) {
  void *memory;
  cudaStream_t stream;
  CUDA(cudaMalloc(&memory, 8));
  CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamDefault));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  enum cudaStreamCaptureStatus status;
  cr_assert(cudaStreamIsCapturing(other, &status) == expected);
  cr_assert(cudaMemsetAsync(memory, 0, 8, other) == expected);
  if (expected == cudaSuccess)
    CUDA(cudaStreamSynchronize(other));
  const cudaError_t error = end_capture(stream);
  CUDA(cudaFree(memory));
  return error;
}

GPU_CASE(a_blocking_streams_capture_bars_the_legacy_stream_and_no_other) {
  CUDA(cudaSetDevice(target.index));
  cr_assert(clear_during_blocking_capture(NULL, cudaErrorStreamCaptureImplicit) ==
            cudaErrorStreamCaptureInvalidated);
  cudaStream_t other;
  CUDA(cudaStreamCreateWithFlags(&other, cudaStreamDefault));
  CUDA(clear_during_blocking_capture(other, cudaSuccess));
  CUDA(cudaStreamDestroy(other));
}

GPU_CASE(managed_memory_is_open_to_the_host_and_the_gpu) {
  CUDA(cudaSetDevice(target.index));
  void *memory;
  CUDA(cudaMallocManaged(&memory, 8, cudaMemAttachGlobal));
  memcpy(memory, "managed", 8);
  guarded copy = guard_output(EMBQ_DTYPE_U8, 8, 1, (placement){0});
  const embq_view source = embq_vector(memory, EMBQ_DTYPE_U8, 8, target);
  OK(embq_copy(&source, &copy.view, NULL));
  SAME_BYTES(guard_release(&copy), "managed", 8);
  CUDA(cudaFree(memory));
}

// Devices, contexts and errors.
#include "tests/cudasim/machine.h"

#include "tests/cudasim/memory.h"

#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <thread>

struct CUctx_st {
  int device;
};

namespace cudasim {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
thread_local std::array<CUcontext, 16> context_stack;
thread_local size_t context_depth = 0;
std::array<CUctx_st, MAX_DEVICES> primary_contexts;
std::array<cudaError_t, MAX_DEVICES> sticky_errors;
std::mutex machine_mutex;

void check_process() {
  static std::atomic<pid_t> starter;
  pid_t known = 0;
  if (configuration().driver_version && !starter.compare_exchange_strong(known, getpid()) &&
      known != getpid())
    fatal("CUDA is called in a process that was forked after CUDA had started");
}

__attribute__((constructor)) void start_machine() {
  attach_stand_ins();
}

long long setting(const char *name, long long usual) {
  const char *text = getenv(name);
  return text ? strtoll(text, nullptr, 10) : usual;
}

CUcontext open_primary(int device) {
  counts.contexts |= 1U << device;
  primary_contexts.at(device).device = device;
  return &primary_contexts.at(device);
}

CUresult get_device(CUdevice *device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < configuration().devices ? CUDA_SUCCESS
                                                           : CUDA_ERROR_INVALID_DEVICE;
}

CUresult retain_primary(CUcontext *context, CUdevice device) {
  const auto lock = lock_machine();
  *context = open_primary(device);
  return CUDA_SUCCESS;
}

CUresult push_context(CUcontext context) {
  if (context_depth == context_stack.size())
    fatal("contexts are pushed and never popped");
  context_stack.at(context_depth++) = context;
  return CUDA_SUCCESS;
}

CUresult pop_context(CUcontext *context) {
  if (context_depth == 0)
    return CUDA_ERROR_INVALID_CONTEXT;
  *context = context_stack.at(--context_depth);
  return CUDA_SUCCESS;
}

// As in CUDA, an unknown address is no error, and needs no context.
CUresult describe_pointer(unsigned count, const CUpointer_attribute *attributes, void **values,
                          CUdeviceptr pointer) {
  const auto lock = lock_machine();
  const void *address = reinterpret_cast<void *>(pointer); // NOLINT(performance-no-int-to-ptr)
  const bool on_device = is_allocated(address);
  for (unsigned index = 0; index < count; index++) {
    int value = 0;
    if (attributes[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      value = on_device ? CU_MEMORYTYPE_DEVICE : is_pinned(address, 1) ? CU_MEMORYTYPE_HOST : 0;
    else if (attributes[index] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
      value = on_device ? device_of(address) : CU_DEVICE_INVALID;
    else if (attributes[index] == CU_POINTER_ATTRIBUTE_IS_MANAGED)
      value = is_managed(address);
    else
      fatal("pointer attribute %d is not simulated", int(attributes[index]));
    memcpy(values[index], &value, sizeof value);
  }
  return CUDA_SUCCESS;
}

cudaError_t find_driver_function(const char *name, void **function) {
  static const std::map<std::string, void *> functions = {
      {"cuDeviceGet", reinterpret_cast<void *>(get_device)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void *>(retain_primary)},
      {"cuCtxPushCurrent", reinterpret_cast<void *>(push_context)},
      {"cuCtxPopCurrent", reinterpret_cast<void *>(pop_context)},
      {"cuPointerGetAttributes", reinterpret_cast<void *>(describe_pointer)}};
  const auto found = functions.find(name);
  *function = found == functions.end() ? nullptr : found->second;
  return cudaSuccess;
}

} // namespace

cudasim_counts counts;

const Configuration &configuration() {
  static const Configuration read = {
      int(std::clamp<long long>(setting("CUDASIM_DEVICES", 8), 0, MAX_DEVICES)),
      int(setting("CUDASIM_DRIVER", CUDART_VERSION)),
      int(setting("CUDASIM_COMPUTE", 90)),
      size_t(setting("CUDASIM_MEMORY", 16LL << 30)),
      int(std::max(1LL, setting("CUDASIM_PEERS", 4))),
      int(setting("CUDASIM_PROCESSORS", 1)),
      size_t(setting("CUDASIM_PINNABLE", 16LL << 30))};
  return read;
}

std::unique_lock<std::mutex> lock_machine() {
  check_process();
  return std::unique_lock(machine_mutex);
}

void wait_until(const std::function<bool()> &is_over, const char *deadlock) {
  const auto start = std::chrono::steady_clock::now();
  while (!is_over()) {
    if (std::chrono::steady_clock::now() - start >
        std::chrono::seconds(setting("CUDASIM_PATIENCE", 60)))
      fatal("deadlock: %s", deadlock);
    machine_mutex.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    machine_mutex.lock();
  }
}

void fatal(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("cudasim: ", stderr);
  vfprintf(stderr, format, arguments);
  fputs("\n", stderr);
  va_end(arguments);
  abort();
}

cudaError_t remember(cudaError_t error) {
  if (error != cudaSuccess)
    last_error = error;
  return error;
}

cudaError_t check_context() {
  return remember(sticky_errors.at(use_current_device()));
}

cudaError_t check_device(int device) {
  check_process();
  if (configuration().driver_version < CUDART_VERSION / 1000 * 1000)
    return remember(cudaErrorInsufficientDriver);
  if (configuration().devices == 0)
    return remember(cudaErrorNoDevice);
  return remember(device >= 0 && device < configuration().devices ? cudaSuccess
                                                                  : cudaErrorInvalidDevice);
}

void use_device(int device) {
  open_primary(device);
}

int use_current_device() {
  if (context_depth == 0)
    push_context(open_primary(0));
  return context_stack.at(context_depth - 1)->device;
}

} // namespace cudasim

using namespace cudasim;

cudasim_counts cudasim_get_counts() {
  const auto lock = lock_machine();
  return counts;
}

void cudasim_break_context(int device) {
  const auto lock = lock_machine();
  sticky_errors.at(device) = cudaErrorIllegalAddress;
}

cudaError_t cudaGetDeviceCount(int *count) {
  const cudaError_t error = check_device(0);
  if (error == cudaSuccess) // CUDA leaves the count unwritten after a failure
    *count = configuration().devices;
  return error;
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
  *driverVersion = configuration().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
  *device = context_depth == 0 ? 0 : context_stack.at(context_depth - 1)->device;
  return check_device(0);
}

cudaError_t cudaSetDevice(int device) {
  const auto lock = lock_machine();
  const cudaError_t error = check_device(device);
  if (error == cudaSuccess) {
    context_depth = std::max<size_t>(context_depth, 1);
    context_stack.at(context_depth - 1) = open_primary(device);
  }
  return error;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device) {
  *prop = {};
  snprintf(prop->name, sizeof prop->name, "embq CUDA simulator");
  prop->major = configuration().compute_capability / 10;
  prop->minor = configuration().compute_capability % 10;
  prop->totalGlobalMem = configuration().memory_bytes;
  prop->multiProcessorCount = configuration().processors;
  return check_device(device);
}

// No real device has this domain, so the host's own /sys says nothing about it.
cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device) {
  snprintf(pciBusId, len, "C0DA:%02X:00.0", device);
  return check_device(device);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device) {
  if (attr == cudaDevAttrL2CacheSize || attr == cudaDevAttrMultiProcessorCount) {
    *value = attr == cudaDevAttrL2CacheSize ? 64 << 10 : configuration().processors;
    return check_device(device);
  }
  if (attr != cudaDevAttrComputeCapabilityMajor && attr != cudaDevAttrComputeCapabilityMinor)
    fatal("device attribute %d is not simulated", int(attr));
  const int capability = configuration().compute_capability;
  *value = attr == cudaDevAttrComputeCapabilityMajor ? capability / 10 : capability % 10;
  return check_device(device);
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *) {
  return find_driver_function(symbol, funcPtr);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long,
                                    cudaDriverEntryPointQueryResult *) {
  return find_driver_function(symbol, funcPtr);
}
#endif

cudaError_t cudaGetLastError() {
  const cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error || !context_depth ? error : sticky_errors.at(use_current_device());
}

const char *cudaGetErrorName(cudaError_t error) {
#define NAMED(name)                                                                                \
  { name, #name }
  static const std::map<cudaError_t, const char *> names = {
      NAMED(cudaSuccess),
      NAMED(cudaErrorInvalidValue),
      NAMED(cudaErrorMemoryAllocation),
      NAMED(cudaErrorInvalidConfiguration),
      NAMED(cudaErrorInvalidPitchValue),
      NAMED(cudaErrorInsufficientDriver),
      NAMED(cudaErrorNoDevice),
      NAMED(cudaErrorNotReady),
      NAMED(cudaErrorIllegalAddress),
      NAMED(cudaErrorNoKernelImageForDevice),
      NAMED(cudaErrorStreamCaptureImplicit),
      NAMED(cudaErrorCapturedEvent),
      NAMED(cudaErrorStreamCaptureIsolation),
      NAMED(cudaErrorStreamCaptureUnjoined),
      NAMED(cudaErrorInvalidDevice),
      NAMED(cudaErrorPeerAccessAlreadyEnabled),
      NAMED(cudaErrorPeerAccessUnsupported),
      NAMED(cudaErrorInvalidResourceHandle),
      NAMED(cudaErrorStreamCaptureUnsupported),
      NAMED(cudaErrorStreamCaptureInvalidated)};
  const auto found = names.find(error);
  return found == names.end() ? "unrecognized error code" : found->second;
}

const char *cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : cudaGetErrorName(error);
}

// Copies and fills. As in CUDA, a pageable source may be reused once the call returns. A pageable
// target is poisoned until the copy is waited for.
#include "tests/cudasim/machine.h"
#include "tests/cudasim/memory.h"
#include "tests/cudasim/streams.h"

#include <cstring>

namespace cudasim {
namespace {

constexpr int POISON = 0xfe;

struct Copy {
  char *target;
  size_t target_pitch;
  const char *source;
  size_t source_pitch;
  size_t width;
  size_t rows;
  std::shared_ptr<std::vector<char>> staged;

  void stage_source() {
    staged = std::make_shared<std::vector<char>>(width * rows);
    for (size_t row = 0; row < rows; row++)
      memcpy(staged->data() + row * width, source + row * source_pitch, width);
    source = staged->data();
    source_pitch = width;
  }

  void operator()() const {
    const OpenDevice open_source(device_of(source));
    const OpenDevice open_target(device_of(target));
    for (size_t row = 0; row < rows; row++) {
      if (device_of(source) != NO_DEVICE)
        check_device_access(Access::copy_out, source + row * source_pitch, width);
      if (device_of(target) != NO_DEVICE)
        check_device_access(Access::write, target + row * target_pitch, width);
      memcpy(target + row * target_pitch, source + row * source_pitch, width);
    }
  }
};

cudaError_t queue_copy(Copy copy, cudaMemcpyKind kind, cudaStream_t stream) {
  const auto lock = lock_machine();
  if (copy.width == 0 || copy.rows == 0)
    return cudaSuccess;
  const bool from_device = device_of(copy.source) != NO_DEVICE;
  const bool to_device = device_of(copy.target) != NO_DEVICE;
  const cudaMemcpyKind actual =
      from_device ? (to_device ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost)
                  : (to_device ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost);
  if (kind != cudaMemcpyDefault && kind != actual)
    fatal("a copy of kind %d has pointers of kind %d", int(kind), int(actual));
  if (!from_device && !is_pinned(copy.source, 1))
    copy.stage_source();
  if (const cudaError_t error = enqueue(stream, copy))
    return error;
  if (!to_device && !is_pinned(copy.target, 1))
    for (size_t row = 0; row < copy.rows; row++)
      memset(copy.target + row * copy.target_pitch, POISON, copy.width);
  return cudaSuccess;
}

} // namespace
} // namespace cudasim

using namespace cudasim;

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return queue_copy(
      {static_cast<char *>(dst), count, static_cast<const char *>(src), count, count, 1, {}}, kind,
      stream);
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  if (width > dpitch || width > spitch || dpitch > INT32_MAX || spitch > INT32_MAX)
    return remember(cudaErrorInvalidPitchValue);
  return queue_copy(
      {static_cast<char *>(dst), dpitch, static_cast<const char *>(src), spitch, width, height, {}},
      kind, stream);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  const auto lock = lock_machine();
  return enqueue(stream, [=] {
    const OpenDevice open(device_of(devPtr));
    check_device_access(Access::write, devPtr, count);
    memset(devPtr, value, count);
  });
}

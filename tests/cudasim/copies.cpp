// Copies, fills and peer access. As in CUDA, a pageable source may be reused once the call returns.
// A pageable target is poisoned until the copy is waited for.
#include "tests/cudasim/machine.h"
#include "tests/cudasim/memory.h"
#include "tests/cudasim/streams.h"

#include <cstring>
#include <set>

namespace cudasim {
namespace {

constexpr int POISON = 0xfe;

std::set<std::pair<int, int>> enabled_peers;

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

int64_t &counter_for(const Copy &copy) {
  static int64_t within_one_place;
  const int source = device_of(copy.source);
  const int target = device_of(copy.target);
  if (source == target)
    return within_one_place;
  if (source != NO_DEVICE && target != NO_DEVICE)
    return enabled_peers.count({source, target}) || enabled_peers.count({target, source})
               ? counts.peer_copy_bytes
               : counts.relayed_copy_bytes;
  return is_pinned(source == NO_DEVICE ? copy.source : copy.target, 1) ? counts.pinned_copy_bytes
                                                                       : counts.pageable_copy_bytes;
}

cudaError_t queue_copy(Copy copy, cudaMemcpyKind kind, cudaStream_t stream) {
  const auto lock = lock_machine();
  if (copy.width == 0 || copy.rows == 0)
    return cudaSuccess;
  const bool from_device = device_of(copy.source) != NO_DEVICE;
  const bool to_device = device_of(copy.target) != NO_DEVICE;
  const cudaMemcpyKind actual =
      from_device ? (to_device ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost)
                  : (to_device ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost);
  if (kind != cudaMemcpyDefault && kind != actual && !is_managed(copy.source) &&
      !is_managed(copy.target))
    fatal("a copy of kind %d has pointers of kind %d", int(kind), int(actual));
  counter_for(copy) += int64_t(copy.width * copy.rows);
  if (!from_device && !is_pinned(copy.source, 1))
    copy.stage_source();
  if (const cudaError_t error = enqueue(stream, copy))
    return error;
  if (!to_device && !is_pinned(copy.target, 1))
    for (size_t row = 0; row < copy.rows; row++)
      memset(copy.target + row * copy.target_pitch, POISON, copy.width);
  return cudaSuccess;
}

cudaError_t queue_peer_copy(const Copy &copy, int target, int source, cudaStream_t stream) {
  if (copy.width > copy.target_pitch || copy.width > copy.source_pitch)
    return remember(cudaErrorInvalidPitchValue);
  if (device_of(copy.target) != target || device_of(copy.source) != source)
    fatal("a peer copy from cuda:%d to cuda:%d has pointers of other devices", source, target);
  return queue_copy(copy, cudaMemcpyDeviceToDevice, stream);
}

bool can_be_peers(int device, int peer) {
  return device != peer && device / configuration().peer_group == peer / configuration().peer_group;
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

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice,
                                size_t count, cudaStream_t stream) {
  return queue_peer_copy(
      {static_cast<char *>(dst), count, static_cast<const char *>(src), count, count, 1, {}},
      dstDevice, srcDevice, stream);
}

cudaError_t cudaMemcpy3DPeerAsync(const cudaMemcpy3DPeerParms *p, cudaStream_t stream) {
  const cudaPos origin = {};
  if (p->srcArray || p->dstArray || p->extent.depth != 1 ||
      memcmp(&p->srcPos, &origin, sizeof origin) != 0 ||
      memcmp(&p->dstPos, &origin, sizeof origin) != 0)
    fatal("only flat peer copies from the origin are simulated");
  return queue_peer_copy({static_cast<char *>(p->dstPtr.ptr),
                          p->dstPtr.pitch,
                          static_cast<const char *>(p->srcPtr.ptr),
                          p->srcPtr.pitch,
                          p->extent.width,
                          p->extent.height,
                          {}},
                         p->dstDevice, p->srcDevice, stream);
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice) {
  *canAccessPeer = can_be_peers(device, peerDevice);
  const cudaError_t error = check_device(device);
  return error != cudaSuccess ? error : check_device(peerDevice);
}

// Kernels still may not touch a peer's memory, which embq's never do.
cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned) {
  const auto lock = lock_machine();
  const int device = use_current_device();
  if (const cudaError_t error = check_device(peerDevice))
    return error;
  if (!can_be_peers(device, peerDevice))
    return remember(cudaErrorPeerAccessUnsupported);
  use_device(peerDevice);
  return remember(enabled_peers.insert({device, peerDevice}).second
                      ? cudaSuccess
                      : cudaErrorPeerAccessAlreadyEnabled);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  const auto lock = lock_machine();
  return enqueue(stream, [=] {
    const OpenDevice open(device_of(devPtr));
    check_device_access(Access::write, devPtr, count);
    memset(devPtr, value, count);
  });
}

// Each device has a range of addresses, none of which is used twice, so a stale pointer stays bad.
#include "tests/cudasim/memory.h"

#include "tests/cudasim/machine.h"
#include "tests/cudasim/streams.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <set>
#include <string_view>

namespace cudasim {
namespace {

constexpr size_t ARENA_BYTES = size_t(1) << 37;
constexpr size_t GAP_BYTES = 1 << 16;
constexpr size_t ALIGNMENT = 256; // all that cudaMalloc promises
constexpr size_t MOST_POISONED_BYTES = 1 << 20;
constexpr int POISON = 0xff; // a NaN in every float type

struct Arena {
  size_t reserved = 0;
  size_t allocated = 0;
};

struct Allocation {
  size_t bytes;
  Shadow shadow;
};

using Allocations = std::map<const char *, Allocation>;

char *arenas_start;
std::array<Arena, MAX_DEVICES> arenas;
Allocations allocations;
std::array<Allocations::value_type *, 4> recently_used;
std::map<const char *, std::vector<char>> pinned;
std::set<const char *> managed; // those of `pinned` that stand for managed memory
int64_t successes_before_failure = -1;
struct sigaction earlier_fault_action;

void explain_fault(int number, siginfo_t *fault, void *) {
  constexpr std::string_view text = "cudasim: device memory was touched by the host, or by a "
                                    "kernel of another device\n";
  if (device_of(fault->si_addr) != NO_DEVICE && write(STDERR_FILENO, text.data(), text.size()) > 0)
    abort();
  sigaction(number, &earlier_fault_action, nullptr); // the access repeats, and faults for it
}

char *reserve_addresses(char *at, size_t bytes) {
  void *reserved = mmap(at, bytes, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
  if (reserved == MAP_FAILED)
    fatal("cannot reserve addresses for device memory");
  return static_cast<char *>(reserved);
}

char *arena_start(int device) {
  if (!arenas_start) {
    arenas_start = reserve_addresses(nullptr, MAX_DEVICES * ARENA_BYTES);
    struct sigaction action = {};
    action.sa_sigaction = explain_fault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, &earlier_fault_action);
  }
  return arenas_start + device * ARENA_BYTES;
}

void protect(int device, int protection) {
  if (device != NO_DEVICE &&
      mprotect(arena_start(device), arenas.at(device).reserved, protection) != 0)
    fatal("cannot open the memory of cuda:%d", device);
}

size_t footprint(size_t bytes) {
  return (ALIGNMENT + bytes + 2 * GAP_BYTES) / GAP_BYTES * GAP_BYTES;
}

// Opening an arena walks its page tables. Mapping the hole between the neighbours afresh drops
// the freed memory's tables along with its pages.
void release(Allocations::iterator freed) {
  const int device = device_of(freed->first);
  const char *begin = arena_start(device);
  const char *end = begin + arenas.at(device).reserved;
  if (freed != allocations.begin())
    begin = std::max(begin, std::prev(freed)->first - ALIGNMENT +
                                footprint(std::prev(freed)->second.bytes));
  if (std::next(freed) != allocations.end())
    end = std::min(end, std::next(freed)->first - ALIGNMENT);
  reserve_addresses(const_cast<char *>(begin), size_t(end - begin));
  arenas.at(device).allocated -= freed->second.bytes;
  allocations.erase(freed);
  recently_used = {};
}

cudaError_t admit_allocation(bool fits) {
  if (const cudaError_t error = check_context())
    return error;
  if (const cudaError_t error = refuse_during_capture())
    return error;
  if (!fits || (successes_before_failure >= 0 && successes_before_failure-- == 0))
    return remember(cudaErrorMemoryAllocation);
  counts.allocations++;
  counts.live_allocations++;
  return cudaSuccess;
}

// Freeing may wait for these GPUs, or may not. So the memory goes first, and work that still needs
// it is caught, as is a hang.
void stall_after_freeing(int device) {
  const uint32_t joined = devices_joined_by_nccl(device);
  for (int other = 0; other < MAX_DEVICES; other++)
    if (joined >> other & 1)
      stall_for_device(other);
}

bool holds(const char *start, size_t size, const char *address, size_t bytes) {
  return address >= start && size_t(address - start) + bytes <= size;
}

Allocations::value_type *find_allocation(const char *address, size_t bytes) {
  for (auto *known : recently_used)
    if (known && holds(known->first, known->second.bytes, address, bytes))
      return known;
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin())
    return nullptr;
  --found;
  if (!holds(found->first, found->second.bytes, address, bytes))
    return nullptr;
  std::rotate(recently_used.rbegin(), recently_used.rbegin() + 1, recently_used.rend());
  return recently_used.front() = &*found;
}

} // namespace

int device_of(const void *address) {
  const size_t offset = uintptr_t(address) - uintptr_t(arenas_start);
  return arenas_start && offset < MAX_DEVICES * ARENA_BYTES ? int(offset / ARENA_BYTES) : NO_DEVICE;
}

bool is_allocated(const void *address) {
  return find_allocation(static_cast<const char *>(address), 1);
}

bool is_pinned(const void *address, size_t bytes) {
  const char *at = static_cast<const char *>(address);
  auto found = pinned.upper_bound(at);
  if (found == pinned.begin())
    return false;
  --found;
  return holds(found->first, found->second.size(), at, bytes);
}

bool is_managed(const void *address) {
  return is_pinned(address, 1) &&
         managed.count(std::prev(pinned.upper_bound(static_cast<const char *>(address)))->first);
}

void check_device_access(Access access, const void *address, size_t bytes) {
  const char *at = static_cast<const char *>(address);
  auto *found = find_allocation(at, bytes);
  if (!found)
    refuse_access(access, address, bytes, "is out of bounds, or in freed memory");
  found->second.shadow.check(access, address, size_t(at - found->first), bytes);
}

OpenDevice::OpenDevice(int index) : device(index) {
  protect(device, PROT_READ | PROT_WRITE);
}

OpenDevice::~OpenDevice() {
  protect(device, PROT_NONE);
}

} // namespace cudasim

using namespace cudasim;

void cudasim_fail_allocation(int64_t successes) {
  const auto lock = lock_machine();
  successes_before_failure = successes;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
  const auto lock = lock_machine();
  const int device = use_current_device();
  Arena &arena = arenas.at(device);
  *devPtr = nullptr;
  if (size == 0)
    return cudaSuccess;
  if (const cudaError_t error =
          admit_allocation(size <= configuration().memory_bytes - arena.allocated))
    return error;
  char *start = arena_start(device) + arena.reserved + ALIGNMENT;
  arena.reserved += footprint(size);
  arena.allocated += size;
  if (arena.reserved > ARENA_BYTES)
    fatal("cuda:%d has used up its addresses; use smaller cases", device);
  const OpenDevice open(device);
  memset(start, POISON, std::min(size, MOST_POISONED_BYTES));
  allocations.emplace(start, Allocation{size, Shadow(size)});
  *devPtr = start;
  return cudaSuccess;
}

// Like pinned memory, it is open to the host and to every device.
cudaError_t cudaMallocManaged(void **devPtr, size_t size, unsigned) {
  const cudaError_t error = cudaHostAlloc(devPtr, size, 0);
  const auto lock = lock_machine();
  if (error == cudaSuccess)
    managed.insert(static_cast<char *>(*devPtr));
  return error;
}

cudaError_t cudaFree(void *devPtr) {
  auto lock = lock_machine();
  if (managed.erase(static_cast<char *>(devPtr))) {
    lock.unlock();
    return cudaFreeHost(devPtr);
  }
  use_current_device();
  if (!devPtr)
    return cudaSuccess;
  if (const cudaError_t error = refuse_during_capture())
    return error;
  char *start = static_cast<char *>(devPtr);
  const auto found = allocations.find(start);
  if (found == allocations.end())
    fatal("cudaFree of %p, which is not a live allocation", devPtr);
  release(found);
  counts.live_allocations--;
  stall_after_freeing(device_of(start));
  return check_context();
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  const auto lock = lock_machine();
  *total = configuration().memory_bytes;
  *free = *total - arenas.at(use_current_device()).allocated;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned) {
  const auto lock = lock_machine();
  use_current_device();
  if (const cudaError_t error = admit_allocation(size <= configuration().pinnable_bytes))
    return error;
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
    memcpy(&counts.cpus_at_pinning, &cpus, sizeof counts.cpus_at_pinning);
  std::vector<char> block(std::max<size_t>(size, 1), char(POISON));
  char *start = block.data();
  pinned.emplace(start, std::move(block));
  *pHost = start;
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned) {
  const auto lock = lock_machine();
  *pDevice = pHost;
  return remember(is_pinned(pHost, 1) ? cudaSuccess : cudaErrorInvalidValue);
}

cudaError_t cudaFreeHost(void *ptr) {
  const auto lock = lock_machine();
  if (const cudaError_t error = refuse_during_capture())
    return error;
  if (pinned.erase(static_cast<char *>(ptr)) == 0)
    fatal("cudaFreeHost of %p, which is not a live allocation", ptr);
  counts.live_allocations--;
  stall_after_freeing(use_current_device());
  return check_context();
}

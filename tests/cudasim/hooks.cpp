// Kernels are compiled with -fsanitize=thread, but call these functions instead of its library.
#include "tests/cudasim/hooks.h"

#include "tests/cudasim/block.h"
#include "tests/cudasim/machine.h"
#include "tests/cudasim/memory.h"
#include "tests/cudasim/sectors.h"

#include <link.h>

namespace cudasim {
namespace {

struct Range {
  uintptr_t start = 0;
  size_t bytes = 0;

  bool holds(const void *address) const { return uintptr_t(address) - start < bytes; }
};

int kernel_device;
Range kernel_arguments;
Range shared_memory; // the thread-local block of the module that holds the kernels
std::vector<Range> constants;
std::unique_ptr<Shadow> shared_shadow;

int survey_module(dl_phdr_info *module, size_t, void *) {
  for (int index = 0; index < module->dlpi_phnum; index++) {
    const auto &segment = module->dlpi_phdr[index];
    const Range thread_locals = {uintptr_t(module->dlpi_tls_data), segment.p_memsz};
    if (segment.p_type == PT_TLS && thread_locals.holds(&is_in_kernel))
      shared_memory = thread_locals;
    if (segment.p_type == PT_LOAD && !(segment.p_flags & PF_W))
      constants.push_back({module->dlpi_addr + segment.p_vaddr, segment.p_memsz});
  }
  return 0;
}

bool is_readable_everywhere(const void *address) {
  if (Range{uintptr_t(&running), sizeof running}.holds(address) || kernel_arguments.holds(address))
    return true;
  for (const Range &range : constants)
    if (range.holds(address))
      return true;
  return false;
}

void check_memory(Access access, const void *address, size_t bytes, const void *site) {
  const int device = device_of(address);
  if (device == kernel_device) {
    counts.bytes_loaded += access == Access::read ? int64_t(bytes) : 0;
    counts.bytes_loaded_on[device] += access == Access::read ? int64_t(bytes) : 0;
    check_device_access(access, address, bytes);
    if (counted_bytes > 0)
      count_sectors(site, address, bytes);
  } else if (device != NO_DEVICE) {
    refuse_access(access, address, bytes, "is on the wrong device");
  } else if (shared_memory.holds(address)) {
    shared_shadow->check(access, address, uintptr_t(address) - shared_memory.start, bytes,
                         stamps.block);
  } else if (access != Access::read || !is_readable_everywhere(address)) {
    if (!is_pinned(address, bytes))
      refuse_access(access, address, bytes, "is in host memory that is not pinned");
    counts.pinned_bytes_loaded += access == Access::read ? int64_t(bytes) : 0;
    if (counted_bytes > 0)
      count_sectors(site, address, bytes);
  }
}

inline void check(Access access, const void *address, size_t bytes, const void *site) {
  if (!is_on_a_fiber_stack(address) && is_in_kernel)
    check_memory(access, address, bytes, site);
}

} // namespace

void watch_kernel(int device, const void *arguments, size_t argument_bytes) {
  kernel_device = device;
  kernel_arguments = {uintptr_t(arguments), argument_bytes};
  if (shared_memory.holds(&is_in_kernel)) // the same host thread as last time
    return;
  constants.clear();
  dl_iterate_phdr(survey_module, nullptr);
  shared_shadow = std::make_unique<Shadow>(shared_memory.bytes);
}

void note_atomic(const void *address, size_t bytes) {
  check(Access::atomic, address, bytes, __builtin_return_address(0));
}

void note_exchange(const void *address) {
  if (device_of(address) != NO_DEVICE)
    release_at(address);
}

void note_relaxed_load(const void *address, size_t bytes, const void *site) {
  check(Access::relaxed_read, address, bytes, site);
  acquire_from(address, bytes);
}

void note_load(const void *address, size_t bytes, const void *site) {
  check(Access::read, address, bytes, site);
}

} // namespace cudasim

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler chooses the names
#define HOOK(name, access, bytes)                                                                  \
  extern "C" void name(void *address) {                                                            \
    cudasim::check(cudasim::Access::access, address, bytes, __builtin_return_address(0));          \
  }
#define HOOKS(bytes)                                                                               \
  HOOK(__tsan_read##bytes, read, bytes)                                                            \
  HOOK(__tsan_write##bytes, write, bytes)
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

extern "C" void __tsan_read_range(void *address, size_t bytes) {
  cudasim::check(cudasim::Access::read, address, bytes, __builtin_return_address(0));
}

extern "C" void __tsan_write_range(void *address, size_t bytes) {
  cudasim::check(cudasim::Access::write, address, bytes, __builtin_return_address(0));
}

extern "C" void __tsan_init() {}
// NOLINTEND(bugprone-reserved-identifier)

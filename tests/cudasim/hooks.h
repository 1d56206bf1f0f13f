// Checking each load and store of a kernel.
#pragma once

#include <cstddef>

namespace cudasim {

// Says what the kernel that this thread is about to run may touch.
void watch_kernel(int device, const void *arguments, size_t argument_bytes);

} // namespace cudasim

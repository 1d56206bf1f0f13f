// Counting the 32-byte sectors of device memory that kernels load and store.
#pragma once

#include <cstddef>

namespace cudasim {

extern size_t counted_bytes; // 0 unless a test has called cudasim_count_sectors

// `site` is the place in the kernel's code that makes the access.
void count_sectors(const void *site, const void *address, size_t bytes);

} // namespace cudasim

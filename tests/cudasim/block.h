// Running one block, with a fiber for each of its threads.
#pragma once

#include "tests/cudasim/threads.h"

namespace cudasim {

constexpr int MAX_BLOCK_THREADS = 1024;

extern thread_local bool is_in_kernel;

// Everything in `running` but the thread has been set.
void run_block(KernelBody body, const void *arguments);

bool is_on_a_fiber_stack(const void *address);

} // namespace cudasim

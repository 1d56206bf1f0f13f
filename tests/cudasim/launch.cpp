// Queueing a kernel, and running its grid one block after another.
#include "tests/cudasim/block.h"
#include "tests/cudasim/hooks.h"
#include "tests/cudasim/machine.h"
#include "tests/cudasim/memory.h"
#include "tests/cudasim/streams.h"

#include <cfenv>
#include <cstring>
#include <sstream>

namespace cudasim {
namespace {

constexpr size_t MAX_ARGUMENT_BYTES = 4096;

bool is_within(dim3 size, unsigned most_x, unsigned most_y, unsigned most_z) {
  return size.x - 1 < most_x && size.y - 1 < most_y && size.z - 1 < most_z;
}

// Machine code runs on the later chips of its major version, and PTX on any later chip.
cudaError_t check_code() {
  const char *given = getenv("CUDASIM_CHIPS");
  std::istringstream chips(given ? given : CUDASIM_EVERY_CHIP);
  const int own = configuration().compute_capability;
  int chip;
  for (std::string kind; chips >> chip && std::getline(chips, kind, ',');)
    if (chip <= own && (kind == "-virtual" || chip / 10 == own / 10))
      return cudaSuccess;
  return remember(cudaErrorNoKernelImageForDevice);
}

struct Grid {
  int device;
  dim3 size;
  dim3 block_size;
  KernelBody body;
  std::vector<char> arguments;

  void operator()() const {
    fenv_t hosts_mode; // a GPU does not inherit the host's rounding or flushing
    fegetenv(&hosts_mode);
    fesetenv(FE_DFL_ENV);
    const OpenDevice open(device);
    watch_kernel(device, arguments.data(), arguments.size());
    running.grid_size = size;
    running.block_size = block_size;
    int64_t most_loaded = 0;
    for (unsigned z = size.z; z-- > 0;) // not the order that code may count on
      for (unsigned y = size.y; y-- > 0;)
        for (unsigned x = size.x; x-- > 0;) {
          // Starts midway, so neither the first nor the last to write is the lowest block.
          running.block = {unsigned((uint64_t(x) + size.x / 2 + 1) % size.x), y, z};
          const int64_t loaded_before = counts.bytes_loaded;
          run_block(body, arguments.data());
          most_loaded = std::max(most_loaded, counts.bytes_loaded - loaded_before);
        }
    counts.bytes_loaded_in_series += most_loaded;
    fesetenv(&hosts_mode);
  }
};

} // namespace

cudaError_t launch(const cudaLaunchConfig_t &config, KernelBody body, const void *arguments,
                   size_t argument_bytes) {
  const auto lock = lock_machine();
  if (config.dynamicSmemBytes > 0 || config.numAttrs > 0)
    fatal("dynamic shared memory and launch attributes are not simulated");
  const dim3 block = config.blockDim;
  if (!is_within(config.gridDim, INT32_MAX, 65535, 65535) || !is_within(block, 1024, 1024, 64) ||
      block.x * block.y * block.z > MAX_BLOCK_THREADS || argument_bytes > MAX_ARGUMENT_BYTES)
    return remember(cudaErrorInvalidConfiguration);
  if (const cudaError_t error = check_code())
    return error;
  counts.launches++;
  counts.blocks += int64_t(config.gridDim.x) * config.gridDim.y * config.gridDim.z;
  const char *bytes = static_cast<const char *>(arguments);
  return enqueue(config.stream, Grid{use_current_device(), config.gridDim, block, body,
                                     std::vector<char>(bytes, bytes + argument_bytes)});
}

} // namespace cudasim

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *) {
  const auto lock = cudasim::lock_machine();
  cudasim::use_current_device();
  *attr = {};
  return cudasim::check_code();
}

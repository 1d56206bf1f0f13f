// Launching the pooling kernels.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/pool/pool_grid.cuh"

namespace embq {
namespace {

constexpr unsigned MAX_GRID_ROWS = 65535;

PoolKernel choose_kernel(embq_pool_path path, bool wide_ids, bool weighted, bool trellis) {
  if (path == EMBQ_POOL_SHORT)
    return choose_short(wide_ids, weighted, trellis);
  if (path == EMBQ_POOL_NARROW)
    return choose_narrow(wide_ids, weighted, trellis);
  if (trellis)
    return choose_trellis_general(wide_ids, weighted);
  return weighted ? choose_weighted_general(wide_ids) : choose_general(wide_ids);
}

} // namespace
} // namespace embq

cudaError_t embq_launch_pool(const embq_pool_launch *launch, const embq_lookup_job *job,
                             const embq_pool_unit *units, embq_fault_record faults,
                             cudaStream_t stream) {
  const unsigned count = launch->unit_count;
  const unsigned columns =
      embq::blocks_for(job->samples) * (launch->path == EMBQ_POOL_NARROW ? EMBQ_LANE_RUNS : 1);
  const unsigned layers = (count + embq::MAX_GRID_ROWS - 1) / embq::MAX_GRID_ROWS;
  const dim3 grid(columns, (count + layers - 1) / layers, layers);
  return embq::launch(
      embq::choose_kernel(launch->path, job->wide_ids, job->weights != nullptr, launch->is_trellis),
      grid, stream, *job, units + launch->first_unit, launch->unit_count, faults);
}

cudaError_t embq_load_pool_kernels(bool trellis) {
  cudaError_t error = cudaSuccess;
  for (int kind = 0; kind < 4 * EMBQ_POOL_PATHS && error == cudaSuccess; kind++)
    error = embq::load(embq::choose_kernel(embq_pool_path(kind / 4), kind & 1, kind & 2, trellis));
  return error;
}

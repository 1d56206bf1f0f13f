// The values of a random fill. A group of threads draws a whole row, and keeps the shard's columns.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/step/step_launchers.h"

namespace embq {
namespace {

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    draw_kernel(const __grid_constant__ embq_draw_job job, RowGroups groups) {
  const int64_t row = groups.row();
  const uint64_t key = embq_row_key(job.step_key, job.first_row + row);
  embq_range range = embq_empty_range();
  for (int column = groups.member(); row < groups.rows && column < job.dim;
       column += groups.size()) {
    const float value = embq_draw_value(key, column, job.least, job.greatest);
    range = embq_extend_range(range, value);
    if (column >= job.first_column && column - job.first_column < job.values.columns)
      reinterpret_cast<float *>(embq_view_row(&job.values, row))[column - job.first_column] = value;
  }
  range = groups.merge(range);
  if (row < groups.rows && groups.member() == 0)
    job.ranges[row] = embq_ends_of(range);
}

} // namespace
} // namespace embq

cudaError_t embq_launch_draw(const embq_draw_job *job, cudaStream_t stream) {
  const embq::RowGroups groups(job->values.rows, job->dim, 8);
  return embq::launch(embq::draw_kernel, groups.grid(), stream, *job, groups);
}

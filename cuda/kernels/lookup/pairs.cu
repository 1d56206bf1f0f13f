// The dot interaction's output. A thread writes one element: of the dense vector, or a product from
// below the diagonal of its sample's matrix.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/launch.cuh"

namespace embq {
namespace {

// The row that holds the `pair`th element below the diagonal.
__device__ __forceinline__ int row_of_pair(int pair) {
  int row = int((1 + sqrtf(float(8 * pair + 1))) / 2);
  row -= row * (row - 1) / 2 > pair; // the float may have been rounded either way
  return row + (row * (row + 1) / 2 <= pair);
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    pairs_kernel(const __grid_constant__ embq_interaction_job job, const float *products,
                 int side) {
  const int64_t element = int64_t(blockIdx.x) * EMBQ_BLOCK_THREADS + threadIdx.x;
  const int64_t sample = element / job.output.columns;
  if (sample >= job.output.rows)
    return;
  const int column = int(element - sample * job.output.columns);
  const int pair = column - int(job.dense.columns);
  const embq_dtype dtype = job.output.dtype;
  uint8_t *output = embq_view_row(&job.output, sample);
  const uint8_t *dense = embq_view_row(&job.dense, sample);
  if (pair >= 0) {
    const int row = row_of_pair(pair);
    store_value(output, column, dtype,
                products[(sample * job.vectors + row) * side + pair - row * (row - 1) / 2]);
  } else if (dtype == EMBQ_DTYPE_F32) {
    reinterpret_cast<uint32_t *>(output)[column] =
        reinterpret_cast<const uint32_t *>(dense)[column];
  } else {
    reinterpret_cast<uint16_t *>(output)[column] =
        reinterpret_cast<const uint16_t *>(dense)[column];
  }
}

} // namespace
} // namespace embq

cudaError_t embq_launch_pairs(const embq_interaction_job *job, const float *products, int32_t side,
                              cudaStream_t stream) {
  return embq::launch(embq::pairs_kernel,
                      dim3(embq::blocks_for(job->output.rows * job->output.columns)), stream, *job,
                      products, side);
}

cudaError_t embq_load_pairs_kernel(void) {
  return embq::load(embq::pairs_kernel);
}

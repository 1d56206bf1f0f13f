// Portable rows to float values. A group of threads serves a row, and takes its runs of four
// columns in turn. The rows may have any alignment, so they are read a byte at a time; the output
// is the larger part of the traffic.
#include "cuda/kernels/lane.cuh"
#include "cuda/kernels/launch.cuh"

namespace embq {
namespace {

template <class F>
__device__ __forceinline__ float portable_element(const uint8_t *codes, int column) {
  if (F::is_trellis)
    return embq_trellis_levels(F::bits)[embq_row_window(codes, F::bits, column)];
  const uint32_t element = embq_element_at(codes, column * F::bits, F::bits);
  return F::is_affine ? float(element) : widen(element, F::stored_dtype);
}

template <class F>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    dequantize_kernel(const __grid_constant__ embq_row_view source,
                      const __grid_constant__ embq_view values, RowGroups groups) {
  const int64_t row = groups.row();
  if (row >= groups.rows)
    return;
  const int dim = source.shape.dim;
  const uint8_t *codes = embq_row_codes(&source, row);
  const embq_params params =
      F::is_trellis ? embq_trellis_params(&source.shape, codes) : embq_row_params(&source, row);
  for (int column = groups.member() * EMBQ_RUN_COLUMNS; column < dim;
       column += groups.size() * EMBQ_RUN_COLUMNS) {
    float run[EMBQ_RUN_COLUMNS];
#pragma unroll
    for (int index = 0; index < EMBQ_RUN_COLUMNS; index++) {
      run[index] = decode<F>(params, portable_element<F>(codes, min(column + index, dim - 1)));
    }
    store_run(embq_view_row(&values, row), column, dim, values.dtype, run);
  }
}

} // namespace
} // namespace embq

cudaError_t embq_launch_dequantize(const embq_row_view *source, const embq_view *values,
                                   cudaStream_t stream) {
  const embq::RowGroups groups(source->rows, source->shape.dim, EMBQ_LANE_ELEMENTS);
  cudaError_t error = cudaErrorInvalidValue;
  EMBQ_WITH_FORMAT(source->shape.format,
                   error = embq::launch(embq::dequantize_kernel<F>, groups.grid(), stream, *source,
                                        *values, groups));
  return error;
}

// Fake quantization's own kernels; the quantizer and the decoder do the rest. A group of threads
// serves a row and takes its columns in turn, except that one thread moves a whole range.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/launch.cuh"

namespace embq {
namespace {

constexpr int THREAD_COLUMNS = 8;

__device__ __forceinline__ uint32_t load_bits(const uint8_t *row, int64_t column,
                                              embq_dtype dtype) {
  return dtype == EMBQ_DTYPE_F32 ? reinterpret_cast<const uint32_t *>(row)[column]
                                 : reinterpret_cast<const uint16_t *>(row)[column];
}

// Threads past the last row take part in the shuffles too.
__device__ __forceinline__ embq_range own_range(const embq_view &values, const RowGroups &groups) {
  embq_range range = embq_empty_range();
  if (groups.row() < groups.rows) {
    const uint8_t *row = embq_view_row(&values, groups.row());
    for (int column = groups.member(); column < values.columns; column += groups.size())
      range = embq_extend_range(range, widen(load_bits(row, column, values.dtype), values.dtype));
  }
  return groups.merge(range);
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    observe_kernel(const __grid_constant__ embq_observing_job job, RowGroups groups,
                   embq_atomic64 *first_bad_row) {
  const embq_range own = own_range(job.values, groups);
  const int64_t row = groups.row();
  if (row < groups.rows && groups.member() == 0 &&
      !embq_observe_row(job.encoding, own, job.averaging, &job.ranges[row]))
    atomicMin(first_bad_row, embq_atomic64(row));
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    mark_unclipped_kernel(const __grid_constant__ embq_observing_job job, RowGroups groups) {
  const embq_range own = own_range(job.values, groups);
  const int64_t row = groups.row();
  if (row >= groups.rows)
    return;
  embq_quantizer quantizer;
  embq_fit_quantizer(job.encoding, embq_choose_range(own, job.ranges[row]), &quantizer);
  const uint8_t *values = embq_view_row(&job.values, row);
  uint8_t *mask = embq_view_row(&job.mask, row);
  const embq_dtype dtype = job.values.dtype;
  for (int column = groups.member(); column < job.values.columns; column += groups.size())
    mask[column] =
        embq_is_unclipped(job.encoding, quantizer, widen(load_bits(values, column, dtype), dtype));
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    mask_gradient_kernel(const __grid_constant__ embq_masking_job job, RowGroups groups) {
  const int64_t row = groups.row();
  if (row >= groups.rows)
    return;
  const uint8_t *gradient = embq_view_row(&job.gradient, row);
  const uint8_t *mask = embq_view_row(&job.mask, row);
  uint8_t *output = embq_view_row(&job.output, row);
  for (int column = groups.member(); column < job.mask.columns; column += groups.size()) {
    const uint32_t bits = load_bits(gradient, column, job.output.dtype) * (mask[column] != 0);
    if (job.output.dtype == EMBQ_DTYPE_F32)
      reinterpret_cast<uint32_t *>(output)[column] = bits;
    else
      reinterpret_cast<uint16_t *>(output)[column] = uint16_t(bits);
  }
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    move_ranges_kernel(const __grid_constant__ embq_range_move move, embq_atomic64 *first_bad_id) {
  const int64_t position = int64_t(blockIdx.x) * EMBQ_BLOCK_THREADS + threadIdx.x;
  if (position >= move.count)
    return;
  const int64_t row = embq_moved_row(&move, position);
  auto *all = reinterpret_cast<embq_atomic64 *>(move.all);
  auto *some = reinterpret_cast<embq_atomic64 *>(move.some);
  if (row < 0)
    atomicMin(first_bad_id, embq_atomic64(position));
  else if (move.stores)
    atomicExch(&all[row], some[position]); // an id may repeat
  else
    some[position] = all[row];
}

RowGroups groups_for(const embq_view &view) {
  return {view.rows, int(view.columns), THREAD_COLUMNS};
}

} // namespace
} // namespace embq

cudaError_t embq_launch_observe(const embq_observing_job *job, embq_atomic64 *first_bad_row,
                                cudaStream_t stream) {
  const embq::RowGroups groups = embq::groups_for(job->values);
  return embq::launch(embq::observe_kernel, groups.grid(), stream, *job, groups, first_bad_row);
}

cudaError_t embq_launch_mark_unclipped(const embq_observing_job *job, cudaStream_t stream) {
  const embq::RowGroups groups = embq::groups_for(job->values);
  return embq::launch(embq::mark_unclipped_kernel, groups.grid(), stream, *job, groups);
}

cudaError_t embq_launch_mask_gradient(const embq_masking_job *job, cudaStream_t stream) {
  const embq::RowGroups groups = embq::groups_for(job->mask);
  return embq::launch(embq::mask_gradient_kernel, groups.grid(), stream, *job, groups);
}

cudaError_t embq_launch_move_ranges(const embq_range_move *move, embq_atomic64 *first_bad_id,
                                    cudaStream_t stream) {
  return embq::launch(embq::move_ranges_kernel, dim3(embq::blocks_for(move->count)), stream, *move,
                      first_bad_id);
}

// Putting the owners' results into the output. A thread takes a run of four columns, and combines
// the results of the run's row shards in order.
//
// With pooling, a block serves BLOCK_SAMPLES samples of one segment. With none, it serves
// EMBQ_BLOCK_THREADS consecutive ids: each thread finds one's result, and then a warp writes each
// row.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/lookup/faults.cuh"
#include "cuda/kernels/lookup/owners.cuh"

namespace embq {
namespace {

constexpr int BLOCK_SAMPLES = 32;

using Run = float[EMBQ_RUN_COLUMNS];

__device__ __forceinline__ void decode_run(const uint8_t *row, embq_format format, int column,
                                           int columns, Run &run) {
  if (format != EMBQ_FORMAT_INT8)
    return load_padded_run(row, column, embq_dtype_of_floats(format), run);
  const uint32_t codes = *reinterpret_cast<const uint32_t *>(row + column);
  const uint8_t *params = row + columns;
  const auto param = [&](int index) {
    return columns % 4 == 0 ? reinterpret_cast<const float *>(params)[index]
                            : embq_load_float(params, index, EMBQ_DTYPE_F32);
  };
  const float scale = param(0);
  const float bias = param(1);
#pragma unroll
  for (int index = 0; index < EMBQ_RUN_COLUMNS; index++)
    run[index] = fmaf(scale, float(codes >> 8 * index & 0xff), bias);
}

__device__ __forceinline__ void assemble_run(const embq_exchange_job &job,
                                             const embq_lookup_job &batch,
                                             const embq_segment &segment, int index, int64_t row,
                                             int column, const embq_fault_record &faults) {
  Run total = {};
  int counted = 0;
  bool has_any = false;
  for (int next = 0; next < segment.route_count; next++) {
    const embq_route &route = job.routes[segment.first_route + next];
    const int count = embq_result_count(&job, &route, index);
    if (!embq_result_matters(&job, &segment, count))
      continue;
    Run run;
    decode_run(embq_result_row(&route, index), route.result_format, column, segment.columns, run);
    int overflows = 0;
#pragma unroll
    for (int at = 0; at < EMBQ_RUN_COLUMNS; at++) {
      overflows += column + at < segment.columns && !embq_is_finite(run[at]);
      total[at] = has_any ? embq_combine(segment.pooling, total[at], run[at]) : run[at];
    }
    counted += count;
    has_any = true;
    if (overflows > 0 && route.result_format != EMBQ_FORMAT_FP32)
      record_fault(faults, &faults.counters->wire_overflows, overflows,
                   embq_wire_fault(&route, job.pooled ? index : -1));
  }
#pragma unroll
  for (float &value : total)
    value = embq_pool_finish(segment.pooling, value, counted);
  store_run(embq_segment_output(&batch, &segment, row), column, segment.columns, batch.output_dtype,
            total);
}

__device__ __forceinline__ void check_marks(const embq_exchange_job &job,
                                            const embq_fault_record &faults) {
  for (int index = int(threadIdx.x); blockIdx.x == 0 && index < job.echo_count;
       index += EMBQ_BLOCK_THREADS)
    if (*job.echoes[index].returned != *job.echoes[index].sent)
      record_cut_off(faults);
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    assemble_pooled_kernel(const __grid_constant__ embq_exchange_job job,
                           const __grid_constant__ embq_lookup_job batch,
                           const __grid_constant__ embq_fault_record faults) {
  check_marks(job, faults);
  const embq_segment segment = job.segments[blockIdx.x % job.segment_count];
  const int first = int(blockIdx.x / job.segment_count) * BLOCK_SAMPLES;
  const int runs = (segment.columns + EMBQ_RUN_COLUMNS - 1) / EMBQ_RUN_COLUMNS;
  const int items =
      max(0, min(BLOCK_SAMPLES, embq_bag_count_of(&batch, segment.feature) - first)) * runs;
  for (int item = int(threadIdx.x); item < items; item += EMBQ_BLOCK_THREADS) {
    const int sample = first + item / runs;
    assemble_run(job, batch, segment, sample, sample, item % runs * EMBQ_RUN_COLUMNS, faults);
  }
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    assemble_rows_kernel(const __grid_constant__ embq_exchange_job job,
                         const __grid_constant__ embq_lookup_job batch,
                         const __grid_constant__ embq_fault_record faults) {
  __shared__ int features[EMBQ_BLOCK_THREADS];
  __shared__ int places[EMBQ_BLOCK_THREADS];
  check_marks(job, faults);
  const int64_t first = int64_t(blockIdx.x) * EMBQ_BLOCK_THREADS;
  const Owner owner = find_owner(batch, first, *job.met_bad_bag);
  // An id in no bag is past the capacity of feature 0, which gives zeros.
  features[threadIdx.x] = max(owner.feature, 0);
  places[threadIdx.x] = owner.feature < 0 ? INT32_MAX
                                          : embq_place_in_request(&job, &batch, owner.feature,
                                                                  owner.bag, first + threadIdx.x);
  __syncthreads();
  const int rows = int(min(batch.id_count - first, int64_t(EMBQ_BLOCK_THREADS)));
  for (int slot = int(threadIdx.x) / WARP_THREADS; slot < rows;
       slot += EMBQ_BLOCK_THREADS / WARP_THREADS) {
    const int32_t *segments = job.first_segments + features[slot];
    for (int index = segments[0]; index < segments[1]; index++) {
      const embq_segment segment = job.segments[index];
      for (int column = int(threadIdx.x) % WARP_THREADS * EMBQ_RUN_COLUMNS;
           column < segment.columns; column += WARP_THREADS * EMBQ_RUN_COLUMNS)
        assemble_run(job, batch, segment, places[slot], first + slot, column, faults);
    }
  }
}

} // namespace
} // namespace embq

cudaError_t embq_launch_assemble(const embq_exchange_job *job, const embq_lookup_job *batch,
                                 embq_fault_record faults, cudaStream_t stream) {
  if (!job->pooled)
    return embq::launch(embq::assemble_rows_kernel, dim3(embq::blocks_for(batch->id_count)), stream,
                        *job, *batch, faults);
  const int64_t tiles = (batch->samples + embq::BLOCK_SAMPLES - 1) / embq::BLOCK_SAMPLES;
  return embq::launch(embq::assemble_pooled_kernel, embq::grid_of(tiles * job->segment_count),
                      stream, *job, *batch, faults);
}

cudaError_t embq_load_assemble_kernels(void) {
  return embq::load(embq::assemble_pooled_kernel, embq::assemble_rows_kernel);
}

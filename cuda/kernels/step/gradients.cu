// Bringing a batch's gradient to where the shards' owners read it.
//
// To fold it, the samples are sorted by their bags, and a thread then adds up one column of one
// bag. To spread it, a team reads a row once, and writes it for each of the feature's shards.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/lookup/faults.cuh"
#include "cuda/kernels/step/step_launchers.h"
#include "cuda/kernels/step/team.cuh"

namespace embq {
namespace {

// Here a key is a feature's bag, and a use names a sample.
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    list_samples_kernel(const __grid_constant__ embq_expand_job job, int most_bags,
                        embq_cuda_uses list, const __grid_constant__ embq_fault_record faults) {
  const int at = int(blockIdx.x * EMBQ_BLOCK_THREADS + threadIdx.x);
  if (at == 0)
    *list.count = job.feature_count * job.samples;
  if (at >= job.feature_count * job.samples)
    return;
  const int feature = at / job.samples;
  const int sample = at % job.samples;
  const int bags = job.places[feature].most_bags;
  const int64_t bag = embq_inverse_index_at(&job, feature, sample);
  const bool is_valid = bag >= 0 && bag < bags;
  list.keys[at] = is_valid ? uint32_t(feature * most_bags + bag) : EMBQ_NO_KEY;
  list.uses[at] = {uint32_t(sample), 1};
  if (!is_valid)
    record_bad_bag(faults, embq_inverse_fault(feature, sample, bag, bags));
}

// A row of the grid has one feature.
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    fold_kernel(const __grid_constant__ embq_expand_job job, embq_dtype dtype, int most_bags,
                embq_cuda_uses sorted) {
  const embq_feature_place place = job.places[blockIdx.y];
  const uint32_t element = blockIdx.x * EMBQ_BLOCK_THREADS + threadIdx.x;
  if (element >= place.most_bags * place.row_step)
    return;
  const uint32_t key = blockIdx.y * most_bags + element / place.row_step;
  const int column = place.expanded_column + int(element % place.row_step);
  const int first = embq_first_use(sorted.keys, 0, *sorted.count, key);
  const int end = embq_first_use(sorted.keys, first, *sorted.count, key + 1);
  float sum = 0;
#pragma unroll 8
  for (int at = first; at < end; at++)
    sum +=
        load_value(job.output + sorted.uses[at].gradient * job.output_stride_bytes, column, dtype);
  reinterpret_cast<float *>(const_cast<uint8_t *>(job.results))[place.first_column + element] = sum;
}

// A row of the grid has one feature.
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    spread_kernel(const __grid_constant__ embq_step_job job,
                  const __grid_constant__ embq_lookup_job batch, Teams teams) {
  const int index = int(blockIdx.y);
  const embq_gradient_feature feature = job.features[index];
  if (teams.index() >=
      (job.pooled ? embq_bag_count_of(&batch, index) : embq_spread_rows(&job, &batch)))
    return;
  const int row = int(teams.index());
  const int64_t given_row =
      feature.offsets ? embq_position_of_place(&job, &batch, index, row) : row;
  if (given_row < 0)
    return;
  int count = 1;
  if (feature.is_mean) {
    const embq_bag bag = embq_bag_at(&batch, embq_first_bag_of(&batch, index) + row);
    count = teams.reduce(embq_count_rows(&feature, &batch, bag, teams.member(), teams.size()),
                         [](int a, int b) { return a + b; });
  }
  const uint8_t *given = embq_given_gradient(&job, &batch, index, given_row);
  for (int column = teams.member() * EMBQ_RUN_COLUMNS; column < feature.dim;
       column += teams.size() * EMBQ_RUN_COLUMNS) {
    float run[EMBQ_RUN_COLUMNS];
#pragma unroll
    for (int at = 0; at < EMBQ_RUN_COLUMNS; at++) {
      run[at] = column + at < feature.dim ? load_value(given, column + at, batch.output_dtype) : 0;
      if (count > 1)
        run[at] /= float(count);
    }
    for (int next = 0; next < feature.target_count; next++) {
      const embq_gradient_target target = job.targets[feature.first_target + next];
      const int64_t place = target.places ? target.places[row] : row;
      if (place >= 0)
        store_whole_run(target.rows + place * feature.stride_bytes +
                            column * embq_float_bytes(job.wire),
                        job.wire, run);
    }
  }
}

} // namespace
} // namespace embq

cudaError_t embq_launch_fold(const embq_step_job *job, const embq_expand_job *expansion,
                             const embq_lookup_job *batch, const embq_cuda_scratch *scratch,
                             embq_fault_record faults, cudaStream_t stream) {
  const int32_t count = expansion->feature_count * expansion->samples;
  const uint32_t key_count = uint32_t(expansion->feature_count) * batch->samples;
  cudaError_t error = embq::launch(embq::list_samples_kernel, dim3(embq::blocks_for(count + 1)),
                                   stream, *expansion, batch->samples, scratch->lists[0], faults);
  if (error == cudaSuccess)
    error = embq_launch_sort(scratch, count, key_count, stream);
  const int64_t elements = int64_t(batch->samples) * job->sizes.dim;
  const dim3 grid(embq::blocks_for(elements < INT32_MAX ? elements + 1 : INT32_MAX),
                  expansion->feature_count);
  return error != cudaSuccess
             ? error
             : embq::launch(embq::fold_kernel, grid, stream, *expansion, batch->output_dtype,
                            batch->samples, embq_sorted_uses(scratch, key_count));
}

cudaError_t embq_launch_spread(const embq_step_job *job, const embq_lookup_job *batch,
                               cudaStream_t stream) {
  const embq::Teams teams(embq_pad_columns(job->sizes.dim) / EMBQ_RUN_COLUMNS, 2);
  const dim3 grid(embq::blocks_for(int64_t(embq_spread_rows(job, batch)) << teams.size_log2),
                  embq_spread_features(job));
  return grid.x == 0 ? cudaSuccess
                     : embq::launch(embq::spread_kernel, grid, stream, *job, *batch, teams);
}

cudaError_t embq_load_gradient_kernels(void) {
  return embq::load(embq::list_samples_kernel, embq::fold_kernel, embq::spread_kernel);
}

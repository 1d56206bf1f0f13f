// What an uneven batch adds to a lookup.
//
// Its places come as a kernel's argument, so the host neither waits nor keeps a buffer, and a graph
// captures them. That kernel also copies the pooling units and gives them the new places. So the
// pooling kernels are the same for even and uneven batches.
//
// In expanding, a block serves BLOCK_SAMPLES samples of one feature, and its threads take the
// pieces of their rows in turn.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/lookup/faults.cuh"

namespace embq {
namespace {

constexpr int BLOCK_SAMPLES = 32;

static_assert(int(EMBQ_LISTED_PLACES) <= int(EMBQ_BLOCK_THREADS));

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    place_kernel(const __grid_constant__ embq_place_list list, embq_feature_place *places,
                 const embq_pool_unit *units, int unit_count, embq_pool_unit *placed_units) {
  const int thread = int(blockIdx.x * EMBQ_BLOCK_THREADS + threadIdx.x);
  if (thread < list.count)
    places[list.first + thread] = list.items[thread];
  if (thread >= unit_count)
    return;
  const unsigned item = units[thread].feature.index - list.first;
  if (item >= unsigned(list.count))
    return;
  embq_pool_unit unit = units[thread];
  embq_set_place(&unit, &list.items[item]);
  placed_units[thread] = unit;
}

// `results` and `output` are the feature's own.
template <class Piece>
__device__ __forceinline__ void copy_rows(const embq_expand_job &job, int feature, int bags,
                                          int first_sample, const uint8_t *results, uint8_t *output,
                                          int row_bytes, const embq_fault_record &faults) {
  const int pieces = row_bytes / int(sizeof(Piece));
  const int items = min(BLOCK_SAMPLES, job.samples - first_sample) * pieces;
  for (int item = int(threadIdx.x); item < items; item += EMBQ_BLOCK_THREADS) {
    const int sample = first_sample + item / pieces;
    const int piece = item % pieces;
    const int64_t bag = embq_inverse_index_at(&job, feature, sample);
    Piece value = {};
    if (uint64_t(bag) < uint64_t(bags))
      value = reinterpret_cast<const Piece *>(results + bag * row_bytes)[piece];
    else if (piece == 0)
      record_bad_bag(faults, embq_inverse_fault(feature, sample, bag, bags));
    reinterpret_cast<Piece *>(output + sample * job.output_stride_bytes)[piece] = value;
  }
}

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    expand_kernel(const __grid_constant__ embq_expand_job job,
                  const __grid_constant__ embq_fault_record faults) {
  const int feature = int(blockIdx.y);
  const int first_sample = int(blockIdx.x) * BLOCK_SAMPLES;
  const embq_feature_place place = job.places[feature];
  const uint8_t *results = job.results + int64_t(place.first_column) * job.element_bytes;
  uint8_t *output = job.output + int64_t(place.expanded_column) * job.element_bytes;
  const int row_bytes = int(place.row_step) * job.element_bytes;
  const uint64_t strays =
      uintptr_t(results) | uintptr_t(output) | job.output_stride_bytes | row_bytes;
  if (strays % sizeof(uint4) == 0)
    copy_rows<uint4>(job, feature, place.most_bags, first_sample, results, output, row_bytes,
                     faults);
  else if (strays % sizeof(uint32_t) == 0)
    copy_rows<uint32_t>(job, feature, place.most_bags, first_sample, results, output, row_bytes,
                        faults);
  else
    copy_rows<uint16_t>(job, feature, place.most_bags, first_sample, results, output, row_bytes,
                        faults);
}

} // namespace
} // namespace embq

cudaError_t embq_launch_place(const embq_lookup_job *job, const embq_place_list *list,
                              const embq_pool_unit *units, int32_t unit_count,
                              cudaStream_t stream) {
  return embq::launch(embq::place_kernel, dim3(embq::blocks_for(unit_count > 0 ? unit_count : 1)),
                      stream, *list, job->places, units, unit_count,
                      static_cast<embq_pool_unit *>(job->workspace));
}

cudaError_t embq_launch_expand(const embq_expand_job *job, embq_fault_record faults,
                               cudaStream_t stream) {
  const dim3 grid((unsigned(job->samples) + embq::BLOCK_SAMPLES - 1) / embq::BLOCK_SAMPLES,
                  job->feature_count);
  return embq::launch(embq::expand_kernel, grid, stream, *job, faults);
}

cudaError_t embq_load_uneven_kernels(void) {
  return embq::load(embq::place_kernel, embq::expand_kernel);
}

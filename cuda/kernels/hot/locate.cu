// Locating the rows that an owner is asked for. Each span has the same number of blocks, whose
// threads take its ids in turn. The ids of a span with no hot rows are only widened.
#include "cuda/kernels/hot/hot_launchers.h"
#include "cuda/kernels/hot/locating.cuh"

namespace embq {
namespace {

// Spans differ much in length, and few are full.
constexpr int THREAD_IDS = 4;
constexpr unsigned MOST_SPAN_BLOCKS = 128;

__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS)
    locate_kernel(const __grid_constant__ embq_locate_job job,
                  const __grid_constant__ embq_lookup_job owned, unsigned span_blocks) {
  const embq_located_span span = job.spans[blockIdx.x / span_blocks];
  const int64_t step = int64_t(span_blocks) * EMBQ_BLOCK_THREADS;
  const int64_t thread = int64_t(blockIdx.x % span_blocks) * EMBQ_BLOCK_THREADS + threadIdx.x;
  const auto offset = [&](int64_t bag) {
    return min(max(embq_offset_at(&owned, span.first_bag + bag), int64_t(span.first_position)),
               int64_t(span.end_position));
  };
  for (int64_t bag = thread; job.bounds_offsets && bag <= span.bags; bag += step)
    job.rows[span.first_bag + bag] = offset(bag);
  const int64_t first = offset(0) + thread;
  const int64_t end = offset(span.bags);
  int count = 0;
  for (int64_t position = first; position < end; position += step) {
    const int32_t id = static_cast<const int32_t *>(owned.ids)[position];
    count += (job.rows[position] = id >= 0 && id < span.rows ? id : -1) >= 0;
  }
  if (span.hot.sets > 0)
    locate_rows(span.hot, job.rows, first, end, step, count);
}

} // namespace
} // namespace embq

cudaError_t embq_launch_locate(const embq_locate_job *job, const embq_lookup_job *owned,
                               cudaStream_t stream) {
  const unsigned wanted = embq::blocks_for(1 + job->most_ids / embq::THREAD_IDS);
  const unsigned span_blocks = wanted < embq::MOST_SPAN_BLOCKS ? wanted : embq::MOST_SPAN_BLOCKS;
  return embq::launch(embq::locate_kernel, embq::grid_of(int64_t(job->span_count) * span_blocks),
                      stream, *job, *owned, span_blocks);
}

cudaError_t embq_load_locate_kernel(void) {
  return embq::load(embq::locate_kernel);
}

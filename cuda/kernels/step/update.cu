// Adding up each touched row's uses, and storing the row. It has one writer, so nothing is atomic.
//
// Of the whole chunks of a row's uses, at most one starts in each aligned window of as many sorted
// uses. A warp for each window adds that one up, so a row with a million uses takes 3,906 warps.
//
// Then the team that has a row's first use adds its chunks and the uses after them. A thread holds
// four runs of columns, and a team a *panel*. A row of one panel stays in registers. A wider one is
// added up again for each of its passes: the sum of squares, the range, and the store.
#include "cuda/kernels/lookup/faults.cuh"
#include "cuda/kernels/step/step_launchers.h"
#include "cuda/kernels/step/team.cuh"
#include "cuda/kernels/step/trained_run.cuh"

namespace embq {
namespace {

constexpr int TURNS = EMBQ_LANE_RUNS;
// Several waves of the largest GPU. Further uses go to the same threads.
constexpr unsigned MOST_BLOCKS = 8192;

// A run of a gradient, as it is loaded. No branch may stand between such loads, or each would wait
// for the one before. `Words` is uint4 for fp32, and uint2 for halves.
template <class Words>
struct WholeRun {
  Words words;

  __device__ __forceinline__ void load(const uint8_t *row, embq_dtype, int column, int) {
    words = __ldg(reinterpret_cast<const Words *>(row) + unsigned(column) / EMBQ_RUN_COLUMNS);
  }

  __device__ __forceinline__ float value(int at, embq_dtype dtype) const {
    uint32_t parts[sizeof words / sizeof(uint32_t)];
    memcpy(parts, &words, sizeof words);
    if constexpr (sizeof words == sizeof(Run))
      return embq_f32_from_bits(parts[at]);
    else
      return widen(parts[at / 2] >> 16 * (at % 2), dtype);
  }
};

// A column shard may start within a run, and then its last one may pass `dim`.
struct ShiftedRun {
  Run values;

  __device__ __forceinline__ void load(const uint8_t *row, embq_dtype dtype, int column, int dim) {
#pragma unroll
    for (int at = 0; at < EMBQ_RUN_COLUMNS; at++)
      values[at] = load_value(row, min(column + at, dim - 1), dtype);
  }

  __device__ __forceinline__ float value(int at, embq_dtype) const {
    return values[at];
  }
};

template <class Loaded>
__device__ __forceinline__ void add_run(float weight, const Loaded &run, embq_dtype wire,
                                        Run &sums) {
#pragma unroll
  for (int at = 0; at < EMBQ_RUN_COLUMNS; at++)
    sums[at] = fmaf(weight, run.value(at, wire), sums[at]);
}

template <class Loaded>
__device__ __forceinline__ void add_chunk(const embq_step_job &job, const embq_use *uses,
                                          int column, Run &sums) {
  constexpr int IN_FLIGHT = 8;
#pragma unroll 1
  for (int first = 0; first < EMBQ_CHUNK_USES; first += IN_FLIGHT) {
    embq_use some[IN_FLIGHT];
    Loaded runs[IN_FLIGHT];
#pragma unroll
    for (int at = 0; at < IN_FLIGHT; at++)
      some[at] = uses[first + at];
#pragma unroll
    for (int at = 0; at < IN_FLIGHT; at++)
      runs[at].load(embq_gradient_of(&job, some[at]), job.wire, column, 0);
#pragma unroll
    for (int at = 0; at < IN_FLIGHT; at++)
      add_run(some[at].weight, runs[at], job.wire, sums);
  }
}

__device__ __forceinline__ float *chunk_at(const embq_step_job &job, float *chunks, int first_use) {
  return chunks + int64_t(first_use / EMBQ_CHUNK_USES) * embq_pad_columns(job.sizes.dim);
}

// Left to itself, ptxas spills to fit more blocks.
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS, 4)
    add_chunks_kernel(const __grid_constant__ embq_step_job job, embq_cuda_uses sorted,
                      float *chunks) {
  const int window = int((blockIdx.x * EMBQ_BLOCK_THREADS + threadIdx.x) / WARP_THREADS);
  const int last = (window + 1) * EMBQ_CHUNK_USES - 1;
  const int count = *sorted.count;
  if (last >= count)
    return;
  const uint32_t key = sorted.keys[last];
  const int first = last - (last - embq_first_use(sorted.keys, 0, last, key)) % EMBQ_CHUNK_USES;
  if (first + EMBQ_CHUNK_USES > count || sorted.keys[first + EMBQ_CHUNK_USES - 1] != key)
    return;
  const int dim = embq_shard_of_key(job.shards, job.shard_count, key)->dim;
  for (int column = int(threadIdx.x) % WARP_THREADS * EMBQ_RUN_COLUMNS; column < dim;
       column += WARP_THREADS * EMBQ_RUN_COLUMNS) {
    Run sums = {};
    if (job.wire == EMBQ_DTYPE_F32)
      add_chunk<WholeRun<uint4>>(job, sorted.uses + first, column, sums);
    else
      add_chunk<WholeRun<uint2>>(job, sorted.uses + first, column, sums);
    store_whole_run(reinterpret_cast<uint8_t *>(chunk_at(job, chunks, first) + column),
                    EMBQ_DTYPE_F32, sums);
  }
}

// A team's work on one row. Every thread of the team calls each function.
template <class F>
struct RowStep {
  const embq_step_job &job;
  const embq_trained_shard &shard;
  const Teams teams;
  const embq_use *uses;
  float *chunks;
  const int first_use;
  const int end_use;
  const TrainedRow<F> row;
  Run panel[TURNS]; // the gradient, and then the new values

  __device__ __forceinline__ int panel_columns() const { return teams.size() * EMBQ_LANE_ELEMENTS; }

  __device__ __forceinline__ int column_of(int first, int turn) const {
    return first + (turn * teams.size() + teams.member()) * EMBQ_RUN_COLUMNS;
  }

  // A run past `end` reads the panel's first one instead, and its sums are never used.
  template <class Loaded>
  __device__ __forceinline__ void add_tail(int tail, int first, int end) {
    embq_use next = uses[min(tail, end_use - 1)];
#pragma unroll 1
    for (int at = tail; at < end_use; at++) {
      const embq_use use = next;
      next = uses[min(at + 1, end_use - 1)];
      Loaded runs[TURNS];
#pragma unroll
      for (int turn = 0; turn < TURNS; turn++) {
        const int column = column_of(first, turn);
        runs[turn].load(embq_gradient_of(&job, use), job.wire, column < end ? column : first,
                        shard.dim);
      }
#pragma unroll
      for (int turn = 0; turn < TURNS; turn++)
        add_run(use.weight, runs[turn], job.wire, panel[turn]);
    }
  }

  // For the table's columns from `first`, as far as they are before `end`.
  __device__ __forceinline__ void add_uses(int first, int end) {
    const int tail = end_use - (end_use - first_use) % EMBQ_CHUNK_USES;
#pragma unroll
    for (Run &sums : panel)
      sums[0] = sums[1] = sums[2] = sums[3] = tail < end_use ? 0 : -0.0F;
    if (first % EMBQ_RUN_COLUMNS != 0)
      add_tail<ShiftedRun>(tail, first, end);
    else if (job.wire == EMBQ_DTYPE_F32)
      add_tail<WholeRun<uint4>>(tail, first, end);
    else
      add_tail<WholeRun<uint2>>(tail, first, end);
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      const int column = column_of(first, turn);
      if (first_use < tail && column < end && first % EMBQ_RUN_COLUMNS != 0)
        add_chunks<ShiftedRun>(tail, column, panel[turn]);
      else if (first_use < tail && column < end)
        add_chunks<WholeRun<uint4>>(tail, column, panel[turn]);
    }
  }

  // They come before the tail, which `sums` has. Adding to -0 changes nothing.
  template <class Loaded>
  __device__ __forceinline__ void add_chunks(int tail, int column, Run &sums) const {
    Run total = {-0.0F, -0.0F, -0.0F, -0.0F};
#pragma unroll(std::is_same_v <Loaded, ShiftedRun> ? 1 : 8)
    for (int chunk = first_use; chunk < tail; chunk += EMBQ_CHUNK_USES) {
      Loaded run;
      run.load(reinterpret_cast<const uint8_t *>(chunk_at(job, chunks, chunk)), EMBQ_DTYPE_F32,
               column, shard.dim);
#pragma unroll
      for (int at = 0; at < EMBQ_RUN_COLUMNS; at++)
        total[at] += run.value(at, EMBQ_DTYPE_F32);
    }
#pragma unroll
    for (int at = 0; at < EMBQ_RUN_COLUMNS; at++)
      sums[at] = total[at] + sums[at];
  }

  // The even threads hold the columns of the first four chains, and the odd ones those of the rest.
  __device__ __forceinline__ float add_squares() {
    Run chains = {};
    for (int first = 0; first < shard.dim; first += panel_columns()) {
      add_uses(first, shard.dim);
#pragma unroll
      for (int turn = 0; turn < TURNS; turn++) {
        Run squares;
#pragma unroll
        for (int at = 0; at < EMBQ_RUN_COLUMNS; at++)
          squares[at] =
              column_of(first, turn) + at < shard.dim ? panel[turn][at] * panel[turn][at] : 0;
        const int left = shard.dim - first - turn * teams.size() * EMBQ_RUN_COLUMNS;
        for (int even = 0; even < teams.size() && even * EMBQ_RUN_COLUMNS < left; even += 2)
#pragma unroll
          for (int at = 0; at < EMBQ_RUN_COLUMNS; at++)
            chains[at] += teams.from(even + teams.member() % 2, squares[at]);
      }
    }
    const float four = (chains[0] + chains[1]) + (chains[2] + chains[3]);
    return teams.from(0, four) + teams.from(1, four);
  }

  // For the shard's columns from `first`. It extends `range` by this thread's.
  __device__ __forceinline__ void descend(int first, embq_params params, float rate,
                                          embq_range &range) {
    if (column_of(first, 0) >= row.columns)
      return;
    typename TrainedRow<F>::Loaded loaded[TURNS];
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) // another thread may be storing any but its own
      loaded[turn] = row.load(column_of(first, column_of(first, turn) < row.columns ? turn : 0));
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      const int column = column_of(first, turn);
      Run old;
      row.decode_run(loaded[turn], params, old);
#pragma unroll
      for (int at = 0; at < EMBQ_RUN_COLUMNS; at++) {
        panel[turn][at] = embq_descend(shard.sums, rate, panel[turn][at], old[at]);
        range = column + at < row.columns ? embq_extend_range(range, panel[turn][at]) : range;
      }
    }
  }

  __device__ __forceinline__ void add_own_uses(int first) {
    add_uses(shard.first_column + first, shard.first_column + row.columns);
  }

  __device__ __forceinline__ embq_range propose(embq_params params, float rate) {
    const bool has_gradient =
        shard.sums && row.columns == shard.dim && shard.dim <= panel_columns();
    embq_range range = embq_empty_range();
    for (int first = 0; first < row.columns; first += panel_columns()) {
      if (!has_gradient)
        add_own_uses(first);
      descend(first, params, rate, range);
    }
    return {teams.reduce(range.least_key, [](int a, int b) { return min(a, b); }),
            teams.reduce(range.greatest_key, [](int a, int b) { return max(a, b); })};
  }

  __device__ __forceinline__ void store(embq_params params, float rate,
                                        const embq_quantizer &quantizer, uint64_t random_key) {
    const float gain = F::is_affine ? embq_remainder_gain(quantizer.params) : 0;
    for (int first = 0; first < row.columns; first += panel_columns()) {
      if (row.columns > panel_columns()) {
        embq_range known = embq_empty_range();
        add_own_uses(first);
        descend(first, params, rate, known);
      }
#pragma unroll
      for (int turn = 0; turn < TURNS; turn++)
        if (const int column = column_of(first, turn); column < row.columns)
          row.store(column, quantizer, gain,
                    embq_draw_columns(random_key, shard.first_column + column), panel[turn]);
    }
  }
};

struct Updating {
  embq_shard_class shards;
  embq_cuda_uses sorted;
  float *chunks;
  Teams teams;
  bool only_measures;
};

__device__ __forceinline__ void keep_row(const embq_step_job &job, const embq_trained_shard &shard,
                                         int64_t row, const embq_fault_record &faults) {
  atomicAdd(&faults.counters->kept_rows, embq_atomic64(1));
  if (!job.tolerates_bad_gradients)
    publish(faults, embq_gradient_fault(&shard, row));
}

// The team's first thread alone reads and writes the scale, the bias and the sum of squares.
template <class F>
__device__ __forceinline__ void update_row(const embq_step_job &job, const Updating &work,
                                           const embq_trained_shard &shard, int first_use,
                                           int end_use, const embq_fault_record &faults) {
  const Teams teams = work.teams;
  const bool leads = teams.member() == 0;
  const uint32_t row = work.sorted.keys[first_use] - shard.first_key;
  RowStep<F> step = {job,     shard,        teams, work.sorted.uses, work.chunks, first_use,
                     end_use, {shard, row}, {}};
  embq_params params = leads ? step.row.params() : embq_params{};
  float sum = leads && shard.sums ? shard.sums[row] : 0;
  float rate = job.settings->learning_rate;
  if (shard.sums) {
    const float squares = step.add_squares();
    sum = embq_next_sum(teams.from(0, sum), squares, shard.dim);
    rate = embq_adagrad_rate(rate, sum, job.settings->eps);
  }
  if constexpr (F::is_affine)
    params = {teams.from(0, params.scale), teams.from(0, params.bias)};
  embq_range range = step.propose(params, rate);
  if (shard.ranges) {
    const int place = first_use - embq_first_use(work.sorted.keys, 0, first_use, shard.first_key);
    if (work.only_measures && leads)
      shard.own_ranges[place] = range;
    if (work.only_measures)
      return;
    range = embq_shared_range(&shard, place);
  }
  embq_quantizer quantizer;
  if (!embq_fit_trained_row(F::encoding(), range, &quantizer) || !embq_is_finite(sum)) {
    if (leads && shard.first_column == 0)
      keep_row(job, shard, row, faults);
    return;
  }
  step.store(params, rate, quantizer,
             embq_row_key(embq_step_key(shard.seed, job.settings->steps), shard.first_row + row));
  if (leads)
    step.row.store_params(quantizer.params);
  if (leads && shard.sums)
    shard.sums[row] = sum;
}

template <class F>
__global__ void __launch_bounds__(EMBQ_BLOCK_THREADS, 4)
    update_kernel(const __grid_constant__ embq_step_job job, const __grid_constant__ Updating work,
                  const __grid_constant__ embq_fault_record faults) {
  const embq_trained_shard *shards = job.shards + work.shards.first_shard;
  const uint32_t *keys = work.sorted.keys;
  const int count = job.settings->is_cut_off ? 0 : *work.sorted.count;
  const int begin = embq_first_use(keys, 0, shards == job.shards ? 0 : count, shards->first_key);
  const uint32_t end_key = shards[work.shards.shard_count - 1].end_key;
  for (int at = begin + int(work.teams.index()); at < count && keys[at] < end_key;
       at += work.teams.count())
    if (at == 0 || keys[at - 1] != keys[at])
      update_row<F>(job, work, *embq_shard_of_key(shards, work.shards.shard_count, keys[at]), at,
                    embq_end_of_row(keys, at, count), faults);
}

using UpdateKernel = void (*)(embq_step_job, Updating, embq_fault_record);

// Null for a format that cannot be trained.
UpdateKernel kernel_for(embq_format format) {
  UpdateKernel kernel = nullptr;
  EMBQ_WITH_FORMAT(format, if constexpr (EMBQ_CAN_BE_TRAINED(F::is_trellis, F::bits)) kernel =
                               update_kernel<F>);
  return kernel;
}

} // namespace
} // namespace embq

cudaError_t embq_launch_add_chunks(const embq_step_job *job, const embq_cuda_scratch *scratch,
                                   cudaStream_t stream) {
  const int windows = job->sizes.uses / EMBQ_CHUNK_USES;
  return windows == 0
             ? cudaSuccess
             : embq::launch(embq::add_chunks_kernel,
                            dim3(embq::blocks_for(windows * embq::WARP_THREADS)), stream, *job,
                            embq_sorted_uses(scratch, job->key_count), scratch->chunks);
}

cudaError_t embq_launch_update(const embq_step_job *job, const embq_shard_class *shards,
                               const embq_cuda_scratch *scratch, bool only_measures,
                               embq_fault_record faults, cudaStream_t stream) {
  const embq::Teams teams(embq_pad_columns(shards->columns) / EMBQ_RUN_COLUMNS, embq::TURNS);
  const embq::Updating work = {*shards, embq_sorted_uses(scratch, job->key_count), scratch->chunks,
                               teams, only_measures};
  const unsigned blocks = embq::blocks_for((int64_t(job->sizes.uses) << teams.size_log2) + 1);
  return embq::launch(embq::kernel_for(shards->format),
                      dim3(blocks < embq::MOST_BLOCKS ? blocks : embq::MOST_BLOCKS), stream, *job,
                      work, faults);
}

cudaError_t embq_load_update_kernels(void) {
  cudaError_t error = embq::load(embq::add_chunks_kernel);
  for (int format = 0; format < EMBQ_FORMAT_COUNT && error == cudaSuccess; format++)
    if (const embq::UpdateKernel kernel = embq::kernel_for(embq_format(format)))
      error = embq::load(kernel);
  return error;
}

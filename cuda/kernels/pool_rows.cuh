// From ids to one lane's share of their rows, for both ways of pooling a bag.
#pragma once

#include "cuda/kernels/faults.cuh"
#include "cuda/kernels/lane.cuh"

#include <type_traits>

namespace embq {

// Each thread keeps 64 bytes of rows in flight, and at most four rows.
template <class F>
constexpr int ROWS_IN_FLIGHT = F::lane_bytes <= 16 ? 4 : 64 / F::lane_bytes;

// What a thread pools. Tasks lie in shared memory and are read through volatile references, so that
// they hold no registers while the rows need them all.
struct LaneTask {
  int thread; // reading it anew stops the compiler from keeping all that follows from it
  int sample;
  int lane;
  int begin;
  int length;
};

struct IdTally {
  int skipped = 0;
  int padded = 0;

  __device__ __forceinline__ bool met_bad_id() const { return skipped > padded; }
};

// Fetches rows without a branch: a skipped id reads an identity row.
template <class F, class Id>
class RowFetcher {
  using Unsigned = std::make_unsigned_t<Id>;

public:
  __device__ __forceinline__ RowFetcher(const embq_cuda_feature &feature, int lane, bool is_max)
      : stride(feature.table.stride_bytes), padding_id(Id(feature.padding_id)),
        has_padding_id(feature.has_padding_id && padding_id == feature.padding_id),
        identity_row(is_max ? EMBQ_MAX_IDENTITY_ROW
                                                         : EMBQ_SUM_IDENTITY_ROW) {
    const LaneOffsets<F> offsets(feature.table.lanes, lane);
    elements = feature.table.row_zero + offsets.elements;
    to_params = uint32_t(offsets.params - offsets.elements);
    between_pieces = offsets.between_pieces;
    constexpr uint64_t first_negative = uint64_t(1) << (8 * sizeof(Id) - 1);
    const uint64_t table_rows = uint64_t(feature.table.rows);
    rows = Unsigned(table_rows < first_negative ? table_rows : first_negative);
  }

  // Returns whether the id counts.
  __device__ __forceinline__ bool fetch(Id id, LaneRow<F> &row, IdTally &tally) const {
    const bool is_padding = has_padding_id & (id == padding_id);
    const bool is_outside = Unsigned(id) >= rows;
    const bool skip = is_padding | is_outside;
    tally.skipped += skip;
    tally.padded += is_padding;
    const uint8_t *at = elements + int64_t(skip ? Id(identity_row) : id) * stride;
    row.load(at, between_pieces, at + to_params);
    return !skip;
  }

private:
  const uint8_t *elements;
  uint32_t to_params;
  std::conditional_t<sizeof(Id) == 4, int, uint32_t> stride; // whichever multiplies fastest
  int between_pieces;
  Unsigned rows;
  Id padding_id;
  bool has_padding_id;
  int identity_row;
};

// Rereads every `step`th id from `first` to count and describe the bad ones, which are rare.
template <class Id>
__device__ __forceinline__ void audit_ids(const embq_lookup_job &job,
                                          const embq_cuda_feature &feature,
                                          const embq_fault_record &faults, int sample,
                                          int64_t first, int64_t end, int step) {
  const Id *ids = static_cast<const Id *>(job.ids);
  int count = 0;
  int64_t example = 0;
#pragma unroll 1
  for (int64_t position = first; position < end; position += step)
    if (classify(feature, ids[position]) == EMBQ_ID_BAD && count++ == 0)
      example = position;
  if (count > 0)
    record_bad_ids(faults, count, embq_id_fault(feature.index, sample, int(example), ids[example]));
}

__device__ __forceinline__ uint8_t *bag_output(const embq_lookup_job &job,
                                               const embq_cuda_feature &feature, int sample) {
  return job.output + sample * job.output_stride_bytes +
         int64_t(feature.first_column) * embq_float_bytes(job.output_dtype);
}

} // namespace embq

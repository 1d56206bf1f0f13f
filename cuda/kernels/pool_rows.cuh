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

  template <class Id>
  __device__ __forceinline__ bool met_bad_id(const embq_cuda_feature &feature) const {
    const bool has_padding_id =
        sizeof(Id) == 4 ? feature.has_narrow_padding_id : feature.has_padding_id;
    return skipped > (has_padding_id ? padded : 0);
  }
};

// Fetches rows without a branch: a skipped id reads an identity row. Addresses are integers here,
// and rows are counted from the first identity row, so that one unsigned multiply-add finds each.
// Given pointers, nvcc keeps the table's address and the lane's offsets apart, in more registers.
template <class F, class Id>
class RowFetcher {
  using Unsigned = std::make_unsigned_t<Id>;

public:
  __device__ __forceinline__ RowFetcher(const embq_cuda_feature &feature, int lane, bool is_max)
      : stride(uint32_t(feature.table.stride_bytes)),
        padding_id(Id(sizeof(Id) == 4 ? feature.narrow_padding_id : feature.padding_id)),
        identity_row(int(EMBQ_IDENTITY_ROWS) +
                     (is_max ? EMBQ_MAX_IDENTITY_ROW : EMBQ_SUM_IDENTITY_ROW)) {
    const LaneOffsets<F> offsets(feature.table.lanes, lane);
    const uintptr_t start =
        uintptr_t(feature.table.row_zero) - uintptr_t(EMBQ_IDENTITY_ROWS) * stride;
    elements = start + uint32_t(offsets.elements);
    params = start + uint32_t(offsets.params);
    between_pieces = offsets.between_pieces;
    constexpr uint64_t first_negative = uint64_t(1) << (8 * sizeof(Id) - 1);
    const uint64_t table_rows = uint64_t(feature.table.rows);
    rows = Unsigned(table_rows < first_negative ? table_rows : first_negative);
  }

  // Returns whether the id counts.
  __device__ __forceinline__ bool fetch(Id id, LaneRow<F> &row, IdTally &tally) const {
    const bool is_padding = id == padding_id;
    const bool skip = is_padding | (Unsigned(id) >= rows);
    tally.skipped += skip;
    tally.padded += is_padding;
    const uint64_t offset =
        uint64_t(skip ? identity_row : Unsigned(id) + EMBQ_IDENTITY_ROWS) * stride;
    row.load(at(elements + offset), between_pieces, at(params + offset));
    return !skip;
  }

private:
  static __device__ __forceinline__ const uint8_t *at(uintptr_t address) {
    return reinterpret_cast<const uint8_t *>(address); // NOLINT(performance-no-int-to-ptr)
  }

  uintptr_t elements;
  uintptr_t params;
  uint32_t stride;
  int between_pieces;
  Unsigned rows;
  Id padding_id;
  Unsigned identity_row;
};

// Rereads every `step`th id from `first` to count and describe the bad ones, which are rare.
template <class Id>
__device__ __forceinline__ void
audit_ids(const embq_lookup_job &job, const embq_cuda_feature &feature,
          const embq_fault_record &faults, int sample, int64_t first, int64_t end, int step) {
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

__device__ __forceinline__ embq_dtype output_dtype(const embq_lookup_job &job,
                                                   const embq_cuda_feature &feature) {
  return feature.output_dtype ? feature.output_dtype : job.output_dtype;
}

__device__ __forceinline__ uint8_t *bag_output(const embq_lookup_job &job,
                                               const embq_cuda_feature &feature, int sample) {
  return job.output + sample * job.output_stride_bytes +
         int64_t(feature.first_column) * embq_float_bytes(output_dtype(job, feature));
}

} // namespace embq

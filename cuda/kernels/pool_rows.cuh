// From ids to one lane's share of their rows, for both ways of pooling a bag.
#pragma once

#include "cuda/kernels/faults.cuh"
#include "cuda/kernels/lane.cuh"

#include <type_traits>

namespace embq {

// Each thread keeps 64 bytes of rows in flight, and at most four rows.
template <class F>
constexpr int ROWS_IN_FLIGHT = F::lane_bytes <= 16 ? 4 : 64 / F::lane_bytes;

struct IdTally {
  int skipped = 0;
  bool met_bad_id = false;
};

// Fetches rows without a branch: a skipped id reads an identity row.
template <class F, class Id>
class RowFetcher {
  using Unsigned = std::make_unsigned_t<Id>;

public:
  __device__ __forceinline__ RowFetcher(const embq_cuda_feature &feature, int lane)
      : stride(feature.table.stride_bytes), padding_id(Id(feature.padding_id)),
        has_padding_id(feature.has_padding_id && padding_id == feature.padding_id),
        identity_row(feature.pooling == EMBQ_POOLING_MAX ? EMBQ_MAX_IDENTITY_ROW
                                                         : EMBQ_SUM_IDENTITY_ROW) {
    const LaneOffsets<F> offsets(feature.table.lanes, lane);
    elements = feature.table.row_zero + offsets.elements;
    params = feature.table.row_zero + offsets.params;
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
    tally.met_bad_id |= is_outside & !is_padding;
    const int64_t offset = int64_t(skip ? Id(identity_row) : id) * stride;
    row.load(elements + offset, between_pieces, params + offset);
    return !skip;
  }

private:
  const uint8_t *elements;
  const uint8_t *params;
  int stride;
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

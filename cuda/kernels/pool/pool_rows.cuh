// From ids to one lane's share of their rows, for every way of pooling a bag.
#pragma once

#include "cuda/kernels/lane.cuh"
#include "cuda/kernels/lookup/faults.cuh"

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

// Emits no instruction, but stops the compiler from rewriting or hoisting what is done to `value`.
template <class Word>
__device__ __forceinline__ Word opaque(Word value) {
  asm volatile("" : "+r"(value));
  return value;
}

// What became of a bag's ids, in one register. A bag has under 2^31, which leaves the top bit to
// say that one of those skipped was not the padding id.
class IdTally {
  static constexpr uint32_t TOP_BIT = 1U << 31;

public:
  // `row` is the one that was read, which is negative for a skipped id.
  template <class Id>
  __device__ __forceinline__ void add(Id row, bool is_padding) {
    const uint32_t top_word = opaque(uint32_t(row >> (8 * sizeof(Id) - 32)));
    bits += top_word >> 31;
    bits |= opaque(is_padding ? 0 : top_word) & TOP_BIT;
  }

  __device__ __forceinline__ int skipped() const { return int(bits & ~TOP_BIT); }

  template <class Id>
  __device__ __forceinline__ bool met_bad_id(const embq_cuda_feature &feature) const {
    const bool has_padding_id =
        sizeof(Id) == 4 ? feature.has_narrow_padding_id : feature.has_padding_id;
    return has_padding_id ? bits >= TOP_BIT : bits > 0;
  }

private:
  uint32_t bits = 0;
};

// Fetches rows without a branch: a skipped id reads an identity row. Addresses are integers here,
// so that one multiply-add finds each. Given pointers, nvcc keeps the table's address and the
// lane's offsets apart, in more registers.
template <class F, class Id>
class RowFetcher {
  using Unsigned = std::make_unsigned_t<Id>;

public:
  __device__ __forceinline__ RowFetcher(const embq_cuda_feature &feature, int lane, bool is_max)
      : own_lane(lane), identity_row(is_max ? EMBQ_MAX_IDENTITY_ROW : EMBQ_SUM_IDENTITY_ROW) {
    read_addresses(feature);
    read_bounds(feature);
  }

  // Reading these anew from shared memory frees their registers while rows are in flight. The
  // addresses cost more instructions, so they are only reread to make room for int64 ids.
  __device__ __forceinline__ void reread(const volatile embq_cuda_feature &feature) {
    if constexpr (sizeof(Id) == 8)
      read_addresses(feature);
    read_bounds(feature);
  }

  // From now on it fetches only that run of the lane, into a RunRow.
  __device__ __forceinline__ void narrow_to(int run) {
    const int byte = run * F::run_bytes;
    elements += uint32_t(byte / F::piece_bytes * between_pieces + byte % F::piece_bytes);
  }

  // Returns whether the id counts.
  template <class Row>
  __device__ __forceinline__ bool fetch(Id id, Row &row, IdTally &tally) const {
    const bool is_padding = id == padding_id;
    const bool skip = is_padding || Unsigned(id) >= rows;
    const Id index = skip ? identity_row : id;
    tally.add(index, is_padding);
    // Widened outside the loop, the stride would make this a full 64-bit product.
    const uint64_t offset = sizeof(Id) == 4 ? uint64_t(int64_t(index) * opaque(stride))
                                            : uint64_t(index) * uint32_t(opaque(stride));
    row.load(at(elements + offset), between_pieces, at(params + offset));
    if constexpr (F::is_trellis)
      row.is_skipped = skip;
    return !skip;
  }

private:
  template <class Feature>
  __device__ __forceinline__ void read_addresses(const Feature &feature) {
    const LaneOffsets<F> offsets(feature.table.lanes, own_lane);
    const uintptr_t row_zero = uintptr_t(feature.table.row_zero);
    elements = row_zero + uint32_t(offsets.elements);
    params = row_zero + uint32_t(offsets.params);
    between_pieces = offsets.between_pieces;
  }

  template <class Feature>
  __device__ __forceinline__ void read_bounds(const Feature &feature) {
    stride = feature.table.stride_bytes;
    rows = Unsigned(sizeof(Id) == 4 ? feature.narrow_rows : feature.table.rows);
    padding_id = Id(sizeof(Id) == 4 ? feature.narrow_padding_id : feature.padding_id);
  }

  static __device__ __forceinline__ const uint8_t *at(uintptr_t address) {
    return reinterpret_cast<const uint8_t *>(address); // NOLINT(performance-no-int-to-ptr)
  }

  uintptr_t elements;
  uintptr_t params;
  int own_lane;
  int stride;
  int between_pieces;
  Unsigned rows;
  Id padding_id;
  Id identity_row;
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
  return job.output + uint32_t(sample) * uint64_t(job.output_stride_bytes) +
         uint64_t(feature.first_column + uint32_t(sample) * feature.row_step) *
             uint32_t(embq_float_bytes(output_dtype(job, feature)));
}

} // namespace embq

// One lane's share of one trellis row, with the runs that device_layout.h deals to it. The levels
// come through the L1 cache, so a kernel needs no shared memory for them.
#pragma once

#include "cuda/kernels/elements.cuh"

namespace embq {

// No row decodes to -infinity, so a skipped one gets that as a bias, which only a maximum adds.
struct TrellisScale {
  uint2 last_word;
  bool is_skipped = false;

  __device__ __forceinline__ void load_params(const uint8_t *params) {
    last_word = __ldg(reinterpret_cast<const uint2 *>(params));
  }

  // embq_trellis_scale, by dot products of bytes.
  __device__ __forceinline__ embq_params params() const {
    constexpr uint32_t LOWEST_BITS = 0x01010101;
    const uint32_t low = __dp4a(last_word.x & LOWEST_BITS, 0x08040201U, 0U);
    const uint32_t code = __dp4a(last_word.y & LOWEST_BITS, 0x80402010U, low);
    return {embq_scale_of_code(code), is_skipped ? embq_pool_start(EMBQ_POOLING_MAX) : 0};
  }
};

template <class F, int Runs>
struct TrellisRuns : TrellisScale {
  uint32_t runs[Runs]; // the 32 bits from each one's first column on, around its word

  // `elements` points at the first run's first byte. Rows are aligned to words.
  __device__ __forceinline__ void load(const uint8_t *elements, int between_pieces,
                                       const uint8_t *params) {
#pragma unroll
    for (int run = 0; run < Runs; run++) {
      const uint8_t *at = elements + run * between_pieces;
      const uint32_t byte = uint32_t(uintptr_t(at)) % EMBQ_WORD_BYTES;
      const uint2 word = __ldg(reinterpret_cast<const uint2 *>(at - byte));
      runs[run] = __byte_perm(word.x, word.y, (0x3210 + 0x1111 * byte) & 0x7777);
    }
    load_params(params);
  }

  __device__ __forceinline__ float element(int index) const {
    const uint32_t bits = runs[index / EMBQ_RUN_COLUMNS] >> index % EMBQ_RUN_COLUMNS * F::bits;
    return embq_trellis_levels(F::bits)[bits % EMBQ_WINDOWS];
  }
};

} // namespace embq

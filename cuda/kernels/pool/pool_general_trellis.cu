// The general pooling kernel, for the trellis formats.
#include "cuda/kernels/pool/pool_general.cuh"

embq::PoolKernel embq::choose_trellis_general(bool wide_ids, bool weighted) {
  if (wide_ids)
    return weighted ? pool_kernel<int64_t, true, true> : pool_kernel<int64_t, false, true>;
  return weighted ? pool_kernel<int32_t, true, true> : pool_kernel<int32_t, false, true>;
}

// The general pooling kernel, without weights.
#include "cuda/kernels/pool/pool_general.cuh"

embq::PoolKernel embq::choose_general(bool wide_ids) {
  return wide_ids ? pool_kernel<int64_t, false, false> : pool_kernel<int32_t, false, false>;
}

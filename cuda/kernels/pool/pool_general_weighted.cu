// The general pooling kernel, with weights.
#include "cuda/kernels/pool/pool_general.cuh"

embq::PoolKernel embq::choose_weighted_general(bool wide_ids) {
  return wide_ids ? pool_kernel<int64_t, true, false> : pool_kernel<int32_t, true, false>;
}

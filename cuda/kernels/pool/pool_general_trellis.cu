// The general pooling kernel, for the trellis formats.
#include "cuda/kernels/pool/pool_general.cuh"

embq::PoolKernel embq::choose_trellis_general(bool wide_ids, bool weighted) {
  return choose_variant(wide_ids, weighted, [](auto id, auto weighs) {
    return pool_kernel<decltype(id), weighs.value, true>;
  });
}

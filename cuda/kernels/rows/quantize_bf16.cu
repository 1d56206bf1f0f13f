// Quantizing bf16 values.
#include "cuda/kernels/rows/quantize.cuh"

embq::QuantizeKernel embq::choose_for_bf16(embq_format format) {
  return choose_by_format<EMBQ_DTYPE_BF16>(format);
}

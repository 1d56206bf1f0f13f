// Quantizing fp16 values.
#include "cuda/kernels/rows/quantize.cuh"

embq::QuantizeKernel embq::choose_for_f16(embq_format format) {
  return choose_by_format<EMBQ_DTYPE_F16>(format);
}

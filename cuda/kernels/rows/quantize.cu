// Launching the kernels of quantize.cuh, with those for fp32 values.
#include "cuda/kernels/rows/quantize.cuh"

cudaError_t embq_launch_quantize(const embq_view *values, const embq_observed *ranges,
                                 const embq_row_view *target, embq_atomic64 *first_bad_row,
                                 cudaStream_t stream) {
  constexpr int least_items = embq::LEAST_GROUP * embq::THREAD_VALUES;
  const int items = target->shape.dim > least_items ? target->shape.dim : least_items;
  const embq::RowGroups groups(target->rows, items, embq::THREAD_VALUES);
  const auto choose = values->dtype == EMBQ_DTYPE_F32   ? embq::choose_by_format<EMBQ_DTYPE_F32>
                      : values->dtype == EMBQ_DTYPE_F16 ? embq::choose_for_f16
                                                        : embq::choose_for_bf16;
  return embq::launch(choose(target->shape.format), groups.grid(), stream, *values, ranges, *target,
                      groups, first_bad_row);
}

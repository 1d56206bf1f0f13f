/* What a format says of itself is what the library does with it. */
#include "tests/support/models.h"

Test(formats, traits_agree_with_the_oracle_and_with_what_is_accepted) {
  embq_format_traits traits = {.struct_size = sizeof traits};
  EACH_FORMAT(format) {
    trying("%s", embq_format_name(format));
    OK(embq_format_get_traits(format, &traits));
    cr_assert(traits.name == embq_format_name(format) && traits.bits == oracle_bits(format));
    cr_assert(oracle_row_bytes(format, 64) ==
              INT64_C(8) * traits.bits + 2 * embq_dtype_bytes(traits.scale_dtype));
    cr_assert((traits.family == EMBQ_FAMILY_FLOAT) == (traits.stored_dtype != EMBQ_DTYPE_U8));

    const float values[] = {0, 1, 2, 3, 4, 5, 6, 30};
    const embq_view source = embq_matrix(values, EMBQ_DTYPE_F32, 1, 8, embq_cpu());
    embq_table *minmax;
    embq_table *mse;
    OK(embq_table_quantize(&minmax, &source, PLACING(.format = format), NULL));
    OK(embq_table_quantize(&mse, &source, PLACING(format, .method = EMBQ_METHOD_MSE), NULL));
    const int64_t bytes = oracle_row_bytes(format, 8);
    cr_assert(traits.has_methods == (memcmp(exported_rows(owned(minmax)), exported_rows(owned(mse)),
                                            (size_t)bytes) != 0),
              "%s", traits.name);

    const embq_view rows = embq_matrix(temporary(bytes), EMBQ_DTYPE_U8, 1, bytes, embq_cpu());
    for (embq_layout layout = EMBQ_LAYOUT_PACKED; layout <= EMBQ_LAYOUT_TBE; layout++)
      cr_assert((traits.layouts >> layout & 1) ==
                (embq_table_export(mse, 0, layout, &rows, NULL) == EMBQ_OK));

    embq_table *view;
    cr_assert(traits.splits_by_column ==
              (embq_table_view(&view, mse, REGION(0, 1, 0, 4)) == EMBQ_OK));
    embq_table_free(view);
    embq_observer *observer;
    const embq_observer_settings settings = {sizeof settings, .format = format};
    cr_assert(traits.takes_observer ==
              (embq_observer_create(&observer, 0, 1, embq_cpu(), &settings) == EMBQ_OK));
    embq_observer_free(observer);
  }
  REFUSED(embq_format_get_traits((embq_format)format_count(), &traits), "not an embq_format");
  REFUSED(embq_format_get_traits(0, NULL), "traits");
}

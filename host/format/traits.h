/* What a format can be used for. */
#ifndef EMBQ_FORMAT_TRAITS_H
#define EMBQ_FORMAT_TRAITS_H

#include "embq/table.h"

/* Fails, with the reason, unless rows of `format` can have `layout`. */
embq_status embq_check_layout(embq_format format, embq_layout layout);

/* The same unless a valid format splits by column, or takes an observer. */
embq_status embq_check_splits_by_column(embq_format format);
embq_status embq_check_takes_observer(embq_format format);
embq_status embq_check_can_be_trained(embq_format format);

/* For a part that has `columns` of its table's `dim`. */
static inline embq_status embq_check_columns(embq_format format, int64_t columns, int64_t dim) {
  return columns == dim ? EMBQ_OK : embq_check_splits_by_column(format);
}

#endif

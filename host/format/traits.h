/* What a format can be used for. */
#ifndef EMBQ_FORMAT_TRAITS_H
#define EMBQ_FORMAT_TRAITS_H

#include "embq/table.h"

/* Fails, with the reason, unless rows of `format` can have `layout`. */
embq_status embq_check_layout(embq_format format, embq_layout layout);

#endif

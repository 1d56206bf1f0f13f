/* The scales that FP8 tensors are stored with. docs/sources.md gives their names and shapes. */
#ifndef EMBQ_SOURCE_SCALES_H
#define EMBQ_SOURCE_SCALES_H

#include "host/source/source.h"

/* Pairs each FP8 matrix with its scales, which become its companion. */
embq_status embq_source_find_scales(embq_source *source);

/* Multiplies F32 rows of a tensor by its scales, if it has any. */
embq_status embq_apply_scales(const embq_source *source, const embq_tensor *tensor,
                              int64_t first_row, const embq_view *values);

#endif

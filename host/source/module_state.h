/* Tables that embq.torch's modules have put into a state_dict. */
#ifndef EMBQ_SOURCE_MODULE_STATE_H
#define EMBQ_SOURCE_MODULE_STATE_H

#include "host/source/source.h"

/* Marks each X.packed_weight that has an X.packed_format as the quantized table X.weight. */
embq_status embq_source_find_module_tables(embq_source *source);

#endif

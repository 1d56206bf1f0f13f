/* Looking up a table whose rows lie in several blocks of memory, such as mapped files. */
#ifndef EMBQ_CPU_ROW_SHARDS_H
#define EMBQ_CPU_ROW_SHARDS_H

#include "host/cpu/kernels.h"

/* `id` is a row of the feature's table, which may or may not be in shards. */
const uint8_t *embq_find_row(const embq_feature_spec *feature, int64_t id);

/* As the kernels' `pool`, whose result it gives in *met_fault. It returns false if memory ran out.
 */
bool embq_pool_row_shards(const embq_cpu_kernels *kernels, const embq_bag_run *run,
                          bool *met_fault);

#endif

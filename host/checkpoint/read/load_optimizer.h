/* Giving an optimizer the state that was saved with its tables. It takes no spare copy, so all of
 * it is first read and checked. */
#ifndef EMBQ_CHECKPOINT_READ_LOAD_OPTIMIZER_H
#define EMBQ_CHECKPOINT_READ_LOAD_OPTIMIZER_H

#include "host/checkpoint/read/checkpoint_read.h"
#include "host/model/model.h"
#include "host/optimizer/state.h"

/* `model` may be NULL. `flags` are a load's. Unless it `stores`, it changes nothing. */
embq_status embq_read_optimizer(embq_optimizer *optimizer, const embq_checkpoint *checkpoint,
                                const embq_model *model, uint64_t flags, bool stores);

#endif

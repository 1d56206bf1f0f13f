/* How large a batch an optimizer takes. */
#ifndef EMBQ_OPTIMIZER_ROOM_H
#define EMBQ_OPTIMIZER_ROOM_H

#include "host/optimizer/optimizer.h"

/* Sets the optimizer's room. */
embq_status embq_read_room(embq_optimizer *optimizer, const embq_optimizer_options *options);

embq_status embq_check_room(const embq_optimizer *optimizer, const embq_checked_batch *batch);

void embq_room_free(embq_room *room);

/* A copy of the caller's batch, whose output is the gradient. */
embq_status embq_batch_of_step(const embq_batch *batch, const embq_view *gradient,
                               embq_batch *ours);

#endif

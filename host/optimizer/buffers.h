/* Where a step's gradients and messages lie, and what its backend is told of them. */
#ifndef EMBQ_OPTIMIZER_BUFFERS_H
#define EMBQ_OPTIMIZER_BUFFERS_H

#include "host/optimizer/optimizer.h"

/* The tables have their state. The caller frees the buffers even if it fails. */
embq_status embq_step_buffers_create(embq_step_buffers *buffers, const embq_optimizer *optimizer,
                                     const embq_room *room, const embq_scope *scope);

/* The scope is as for embq_allocations_free. */
void embq_step_buffers_free(embq_step_buffers *buffers, const embq_scope *scope);

#endif

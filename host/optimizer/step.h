/* The stages of a step that a lookup does not have. Their state is the optimizer. */
#ifndef EMBQ_OPTIMIZER_STEP_H
#define EMBQ_OPTIMIZER_STEP_H

#include "host/optimizer/optimizer.h"

/* Lists all of a step's stages in optimizer->stepping. */
void embq_add_step_stages(embq_optimizer *optimizer);

/* Sets the arrivals of an exchange that has its messages. */
embq_status embq_prepare_exchange(embq_optimizer *optimizer, const embq_scope *scope,
                                  embq_step_exchange *exchange);

/* In the scope's stream. */
embq_status embq_exchange_for_step(const embq_optimizer *optimizer, const embq_scope *scope,
                                   const embq_step_exchange *exchange);

embq_status embq_check_learning_rate(float learning_rate);

#endif

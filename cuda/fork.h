/* CUDA does not survive a fork: in the child its calls fail, or hang on a lock of the parent's. */
#ifndef EMBQ_CUDA_FORK_H
#define EMBQ_CUDA_FORK_H

#include "embq/status.h"

#include <stdbool.h>

#define EMBQ_FORK_ADVICE "start it with exec, or with Python's spawn method"

/* Says whether the driver runs in this process, or may be starting. */
void embq_cuda_set_started(bool is_started);

bool embq_cuda_was_left_behind(void);

/* Fails if it was. */
embq_status embq_cuda_check_process(void);

#endif

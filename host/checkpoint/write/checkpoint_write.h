/* Writing a checkpoint a piece at a time, so that no table need be in memory. */
#ifndef EMBQ_CHECKPOINT_WRITE_CHECKPOINT_WRITE_H
#define EMBQ_CHECKPOINT_WRITE_CHECKPOINT_WRITE_H

#include "host/checkpoint/write/write_job.h"

/* Saves as embq_checkpoint_save does. */
embq_status embq_checkpoint_write(const embq_write_job *job);

#endif

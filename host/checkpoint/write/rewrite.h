/* Streaming one checkpoint into another. */
#ifndef EMBQ_CHECKPOINT_WRITE_REWRITE_H
#define EMBQ_CHECKPOINT_WRITE_REWRITE_H

#include "host/checkpoint/write/checkpoint_write.h"

embq_status embq_read_save_options(const embq_save_options *options, embq_save_options *ours);

#endif

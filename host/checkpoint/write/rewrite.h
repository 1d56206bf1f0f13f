/* Streaming one checkpoint into another. */
#ifndef EMBQ_CHECKPOINT_WRITE_REWRITE_H
#define EMBQ_CHECKPOINT_WRITE_REWRITE_H

#include "host/checkpoint/write/checkpoint_write.h"

embq_status embq_read_save_options(const embq_save_options *options, embq_save_options *ours);

/* Hears of each piece that has been read, and may stop the work by failing. */
typedef struct embq_watcher {
  embq_status (*advance)(void *context, int64_t bytes, int64_t total_bytes);
  void *context;
} embq_watcher;

/* These two are the public functions with a watcher, which may be NULL. */
embq_status embq_reshard_watched(const char *path, const embq_checkpoint *source,
                                 const embq_save_options *options, const embq_watcher *watcher);
embq_status embq_resize_watched(const char *path, const embq_checkpoint *source, const char *name,
                                int64_t rows, const embq_resize_options *options,
                                const embq_watcher *watcher);

#endif

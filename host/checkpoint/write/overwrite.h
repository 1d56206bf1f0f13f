/* Refusing a save that would lose rows without having been asked to. */
#ifndef EMBQ_CHECKPOINT_WRITE_OVERWRITE_H
#define EMBQ_CHECKPOINT_WRITE_OVERWRITE_H

#include "host/checkpoint/write/write_job.h"

/* `old_manifest` is the one that the job would replace, or NULL. The pending manifest's names are
 * indexed. */
embq_status embq_check_overwrite(const embq_write_job *job, const json_t *old_manifest);

bool embq_is_all_meta(const embq_manifest *pending);

#endif

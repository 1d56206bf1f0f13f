/* Writing the safetensors files of a pending manifest, and the hashes of their blocks into it. */
#ifndef EMBQ_CHECKPOINT_WRITE_DATA_FILES_H
#define EMBQ_CHECKPOINT_WRITE_DATA_FILES_H

#include "host/checkpoint/write/write_job.h"
#include "host/file/output.h"

typedef struct embq_data_files embq_data_files;

/* Checks the pending manifest and lays out its files, touching no disk. The job outlives the
 * result, which the caller frees also after a failure, and not before the manifest is written. */
embq_status embq_data_files_plan(embq_data_files **files, const embq_write_job *job);

/* One more than the highest file_index. */
int64_t embq_data_files_count(const embq_data_files *files);

/* Writes and syncs those that are this rank's. */
embq_status embq_data_files_write(embq_data_files *files, const embq_fresh_name *stem);

/* Fails unless every rank's are in the folder. */
embq_status embq_data_files_find(const embq_data_files *files);

/* Deletes those that this rank has created. */
void embq_data_files_delete(const embq_data_files *files);

void embq_data_files_free(embq_data_files *files);

#endif

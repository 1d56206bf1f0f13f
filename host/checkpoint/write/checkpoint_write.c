/* The data files get fresh names and are synced; then the manifest is renamed into place; then the
 * old files go. So the folder is a whole checkpoint at every moment. */
#include "host/checkpoint/write/checkpoint_write.h"
#include "host/checkpoint/write/mapping_file.h"

#include "host/base/error.h"
#include "host/checkpoint/write/checkpoint_folder.h"
#include "host/checkpoint/write/data_files.h"

static embq_status save(const embq_write_job *job, embq_data_files **files,
                        embq_checkpoint_folder *folder) {
  EMBQ_TRY(embq_read_source_mappings(job));
  EMBQ_TRY(embq_data_files_plan(files, job));
  EMBQ_TRY(embq_folder_claim(folder, job));
  EMBQ_TRY(embq_folder_begin_save(folder, job, embq_data_files_count(*files)));
  EMBQ_TRY(embq_data_files_write(*files, &folder->data_stem));
  json_t *document;
  EMBQ_TRY(embq_manifest_to_json(job->pending, &document));
  return embq_tell_version(job, folder, embq_folder_publish(folder, job, document));
}

embq_status embq_checkpoint_write(const embq_write_job *job) {
  embq_data_files *files = NULL;
  embq_checkpoint_folder folder = {0};
  const embq_status status = save(job, &files, &folder);
  const embq_saved_error error = embq_save_error();
  embq_data_files_free(files);
  embq_folder_release(&folder);
  embq_restore_error(&error);
  return status;
}

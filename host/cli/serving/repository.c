#include "host/cli/serving/repository.h"

#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/cli/serving/config.h"
#include "host/file/output.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define BACKEND_FILE "libtriton_embq.so"

enum { REPOSITORY, MODEL, VERSION, FOLDERS };
/* The configuration goes last, since it is what makes the folder a model. */
enum { JANSSON, LIBRARY, BACKEND, CONFIG, FILES };

typedef struct writing {
  char *folders[FOLDERS];
  bool is_new[FOLDERS];
  char *sources[CONFIG];
  char *targets[FILES];
  embq_output outputs[FILES];
  char *config;
  embq_file source;
  void *block;
} writing;

/* A build has its libraries in lib, whatever folder they are installed to. */
static char *find_library(const char *programs, const char *name) {
  static const char *const folders[] = {"../lib", EMBQ_LIBRARY_FOLDER};
  char *path = NULL;
  for (int index = 0; index < EMBQ_COUNT_OF(folders) && (!path || embq_path_is_missing(path));
       index++) {
    free(path);
    if (asprintf(&path, "%s/%s/%s", programs, folders[index], name) < 0)
      return NULL;
  }
  return path;
}

static embq_status find_libraries(writing *work) {
  char *program = realpath("/proc/self/exe", NULL);
  if (!program)
    return EMBQ_FAIL_ERRNO("cannot find this program's own file");
  *strrchr(program, '/') = 0;
  work->sources[BACKEND] = find_library(program, BACKEND_FILE);
  work->sources[LIBRARY] = find_library(program, EMBQ_LIBRARY_FILE);
  free(program);
  Dl_info jansson; /* its null is a static object */
  if (!dladdr(json_null(), &jansson))
    return EMBQ_FAIL(EMBQ_ERROR_IO, "cannot find the file of the library jansson");
  EMBQ_TRY_ALLOC(work->sources[JANSSON], embq_copy_text(jansson.dli_fname));
  return work->sources[BACKEND] && work->sources[LIBRARY]
             ? EMBQ_OK
             : EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu");
}

static embq_status name_targets(writing *work, const cli_served *served, const char *folder) {
  EMBQ_TRY_ALLOC(work->folders[REPOSITORY], embq_copy_text(folder));
  EMBQ_TRY_ALLOC(work->folders[MODEL], embq_path_join(folder, served->name));
  EMBQ_TRY_ALLOC(work->folders[VERSION], embq_path_join(work->folders[MODEL], "1"));
  for (int file = 0; file < CONFIG; file++)
    EMBQ_TRY_ALLOC(work->targets[file],
                   embq_path_join(work->folders[VERSION], embq_path_name(work->sources[file])));
  EMBQ_TRY_ALLOC(work->targets[CONFIG], embq_path_join(work->folders[MODEL], "config.pbtxt"));
  return EMBQ_OK;
}

static embq_status make_folders(writing *work, const cli_served *served) {
  if (!embq_path_is_missing(work->targets[CONFIG]) && embq_path_is_folder(work->folders[MODEL]) &&
      embq_path_is_missing(work->targets[BACKEND]))
    return EMBQ_FAIL_ARGUMENT("'%s' holds a model that is not embq's; choose another --name",
                              work->folders[MODEL]);
  for (int index = 0; index < FOLDERS; index++) {
    const char *folder = work->folders[index];
    if (embq_paths_are_one_file(folder, served->path))
      return EMBQ_FAIL_ARGUMENT("'%s' is the checkpoint itself; choose another folder", folder);
    work->is_new[index] = mkdir(folder, 0777) == 0;
    if (!work->is_new[index] && errno != EEXIST)
      return EMBQ_FAIL_ERRNO("cannot create the folder '%s'", folder);
    if (!embq_path_is_folder(folder))
      return EMBQ_FAIL(EMBQ_ERROR_IO, "'%s' is not a folder, which a model repository needs",
                       folder);
  }
  return EMBQ_OK;
}

static embq_status copy_library(writing *work, int file) {
  embq_file_close(&work->source);
  EMBQ_TRY_AS(embq_file_open(&work->source, work->sources[file]),
              "a part of embq's backend for Triton is missing");
  for (int64_t done = 0; done < work->source.bytes; done += EMBQ_MIB) {
    const int64_t bytes = embq_min(EMBQ_MIB, work->source.bytes - done);
    EMBQ_TRY(embq_check_interrupt());
    EMBQ_TRY(embq_file_read(&work->source, done, work->block, bytes));
    EMBQ_TRY(embq_file_write(&work->outputs[file].file, done, work->block, bytes));
  }
  return EMBQ_OK;
}

/* Files are replaced and not written over, since a running Triton may have them mapped. */
static embq_status write_all(writing *work, const cli_served *served, const char *folder) {
  EMBQ_TRY(cli_triton_config(served, &work->config));
  EMBQ_TRY(find_libraries(work));
  EMBQ_TRY(name_targets(work, served, folder));
  EMBQ_TRY_ALLOC(work->block, embq_alloc_payload(EMBQ_MIB));
  EMBQ_TRY(make_folders(work, served));
  for (int file = 0; file < FILES; file++) {
    EMBQ_TRY(embq_output_open(&work->outputs[file], work->targets[file], NULL));
    EMBQ_TRY(file < CONFIG ? copy_library(work, file)
                           : embq_file_write(&work->outputs[file].file, 0, work->config,
                                             (int64_t)strlen(work->config)));
  }
  for (int file = 0; file < FILES; file++)
    EMBQ_TRY(file == 0 ? embq_output_commit(work->outputs)
                       : embq_output_replace(&work->outputs[file]));
  return EMBQ_OK;
}

embq_status cli_write_repository(const cli_served *served, const char *folder) {
  writing work = {0};
  const embq_status status = write_all(&work, served, folder);
  for (int file = 0; file < FILES; file++) {
    embq_output_close(&work.outputs[file]);
    free(work.targets[file]);
    free(file < CONFIG ? work.sources[file] : work.config);
  }
  for (int index = FOLDERS; index-- > 0;) {
    if (status != EMBQ_OK && work.is_new[index])
      (void)rmdir(work.folders[index]);
    free(work.folders[index]);
  }
  embq_file_close(&work.source);
  free(work.block);
  return status;
}

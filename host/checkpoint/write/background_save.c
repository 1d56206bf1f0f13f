/* A save on a thread of its own. */
#include "embq/publish.h"
#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/checkpoint/write/rewrite.h"
#include "host/comm/communicator.h"
#include "host/model/model.h"
#include "host/threads/deadline.h"
#include "host/threads/forks.h"
#include "host/threads/thread_pool.h"

#include <stdlib.h>

struct embq_background_save {
  char *path;
  embq_model *model;
  embq_save_options options;
  pthread_t thread;
  uint32_t fork_depth;
  atomic_bool is_done;
  atomic_bool must_stop;
  embq_status status;
  embq_saved_error error;
};

static void *run(void *argument) {
  embq_background_save *save = argument;
  embq_stop_thread_on(&save->must_stop);
  save->status = embq_checkpoint_save(save->path, save->model, &save->options);
  save->error = embq_save_error();
  save->is_done = true;
  return NULL;
}

static void discard(embq_background_save *save) {
  if (!save)
    return;
  embq_model_free(save->model);
  embq_communicator_free(save->options.communicator);
  free(save->path);
  free(save);
}

static embq_status start(embq_background_save **made, const char *path, const embq_model *model,
                         const embq_save_options *options) {
  EMBQ_REQUIRE(path);
  EMBQ_REQUIRE(model);
  if (options->optimizers || options->optimizer_count)
    return EMBQ_FAIL_ARGUMENT(
        "a background save takes no optimizers, whose steps would go on meanwhile");
  embq_background_save *save;
  EMBQ_TRY_ALLOC(save, *made = embq_alloc_array(1, sizeof *save));
  save->fork_depth = embq_fork_depth;
  save->options = *options;
  save->options.struct_size = sizeof save->options;
  if (options->communicator)
    (void)embq_communicator_retain(options->communicator);
  EMBQ_TRY_ALLOC(save->path, embq_copy_text(path));
  EMBQ_TRY(embq_model_create(&save->model, NULL, 0));
  for (int64_t index = 0; index < model->count; index++) {
    EMBQ_TRY(embq_model_add(save->model, model->entries[index].name, model->entries[index].table));
    save->model->entries[index].side_arrays =
        embq_side_arrays_share(&model->entries[index].side_arrays);
  }
  return embq_start_thread(&save->thread, run, save)
             ? EMBQ_OK
             : EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory or threads for the save");
}

embq_status embq_background_save_start(embq_background_save **save, const char *path,
                                       const embq_model *model, const embq_save_options *options) {
  EMBQ_REQUIRE(save);
  *save = NULL;
  embq_save_options ours = {0};
  embq_status status = embq_read_save_options(options, &ours);
  if (status == EMBQ_OK)
    status = start(save, path, model, &ours);
  if (status == EMBQ_OK)
    return EMBQ_OK;
  discard(*save);
  *save = NULL;
  if (ours.communicator) /* the other ranks' saves begin with a vote */
    status = embq_communicator_agree(ours.communicator, status);
  return embq_in_operation(status, "save", NULL);
}

bool embq_background_save_is_done(const embq_background_save *save) {
  return !save || save->is_done || save->fork_depth != embq_fork_depth;
}

/* An interrupt is passed on to the save, whose status then says whether it came in time. */
static void await(embq_background_save *save) {
  if (save->fork_depth == embq_fork_depth) {
    embq_deadline wait = embq_no_deadline();
    for (struct timespec until = embq_next_question_time();
         pthread_timedjoin_np(save->thread, NULL, &until) != 0; until = embq_next_question_time())
      if (embq_mind_wait(&wait, "the save to '%s'", save->path) != EMBQ_OK)
        save->must_stop = true;
  } else if (!save->is_done) {
    save->status = EMBQ_FAIL_ARGUMENT("save: this process is a fork, and the save to '%s' goes on "
                                      "in its parent",
                                      save->path);
    save->error = embq_save_error();
  }
}

embq_status embq_background_save_finish(embq_background_save *save) {
  if (!save)
    return EMBQ_OK;
  await(save);
  const embq_status status = save->status;
  const embq_saved_error error = save->error;
  discard(save);
  if (status != EMBQ_OK)
    embq_restore_error(&error);
  return status;
}

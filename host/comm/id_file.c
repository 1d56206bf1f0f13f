/* Passing an NCCL id through a shared folder.
 *
 * An id that a failed job left there would hang this one. So each rank first writes a random token
 * to PATH.RANK, and rank 0 writes the id to PATH together with the tokens that it has seen. A rank
 * takes the id only beside its own token, and says so by removing its file. */
#include "host/base/memory.h"
#include "host/comm/communicator.h"
#include "host/file/output.h"
#include "host/threads/deadline.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MAGIC "embq NCCL id 1\n"

enum { ANY_RANK = -1 };

/* Both kinds of file. A rank's own has no id, and one token. */
typedef struct note {
  char magic[sizeof MAGIC];
  embq_nccl_id id;
  embq_fresh_name tokens[];
} note;

typedef struct sharing {
  const char *path;
  char *folder;
  char *rank_path;
  int32_t ranks;
  note *own;
  note *read;
  embq_deadline deadline;
} sharing;

static int64_t note_bytes(int32_t tokens) {
  return (int64_t)(sizeof(note) + (size_t)tokens * sizeof(embq_fresh_name));
}

static const char *path_of(const sharing *work, int32_t rank) {
  (void)sprintf(work->rank_path, "%s.%d", work->path, rank);
  return work->rank_path;
}

static bool read_note(const sharing *work, const char *path, int32_t tokens) {
  embq_file file;
  const bool whole = embq_file_open(&file, path) == EMBQ_OK &&
                     embq_file_read(&file, 0, work->read, note_bytes(tokens)) == EMBQ_OK &&
                     memcmp(work->read->magic, MAGIC, sizeof MAGIC) == 0;
  embq_file_close(&file);
  return whole;
}

static embq_status write_note(const sharing *work, const char *path, int32_t tokens) {
  if (!read_note(work, path, 0) && !embq_path_is_missing(path))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' exists and is no id file, so it will not be replaced",
                     path);
  embq_fresh_name stem; /* with one of its own, the folder is not searched for leftovers */
  EMBQ_TRY(embq_make_fresh_name(&stem));
  embq_output output;
  embq_status status = embq_output_open(&output, path, &stem);
  if (status == EMBQ_OK)
    status = embq_file_write(&output.file, 0, work->own, note_bytes(tokens));
  if (status == EMBQ_OK)
    status = embq_output_replace(&output);
  embq_output_close(&output);
  return status;
}

/* `late` is the rank that is waited for, or ANY_RANK. */
static embq_status wait_a_little(sharing *work, int32_t late) {
  char who[32] = "some rank";
  if (late != ANY_RANK)
    (void)snprintf(who, sizeof who, "rank %d", late);
  const char *deed = late == 0 ? "put an id in" : "take the id from";
  EMBQ_TRY(embq_mind_wait(&work->deadline, "%s to %s '%s'", who, deed, work->path));
  if (!embq_pause(&work->deadline))
    return EMBQ_FAIL(EMBQ_ERROR_PEER, "%s did not %s '%s' within %g s", who, deed, work->path,
                     work->deadline.seconds);
  DIR *folder = opendir(work->folder); /* this makes NFS forget which files were missing */
  if (folder)
    (void)closedir(folder);
  return EMBQ_OK;
}

/* Gives a rank that has yet to take the id, or 0. */
static int32_t collect_tokens(const sharing *work, bool *changed) {
  int32_t late = 0;
  for (int32_t rank = work->ranks - 1; rank > 0; rank--) {
    embq_fresh_name *known = &work->own->tokens[rank];
    const bool is_asking = read_note(work, path_of(work, rank), 1);
    if (is_asking && memcmp(known, work->read->tokens, sizeof *known) != 0) {
      *known = *work->read->tokens;
      *changed = true;
    }
    if (is_asking || !*known->text || !embq_path_is_missing(work->rank_path))
      late = rank;
  }
  return late;
}

static embq_status hand_out(sharing *work) {
  for (;;) {
    bool changed = false;
    const int32_t late = collect_tokens(work, &changed);
    if (changed)
      EMBQ_TRY(write_note(work, work->path, work->ranks));
    if (!late)
      return EMBQ_OK;
    EMBQ_TRY(wait_a_little(work, late));
  }
}

static embq_status lead(sharing *work, embq_nccl_id *id) {
  EMBQ_TRY(embq_nccl_make_id(&work->own->id));
  *id = work->own->id;
  if (work->ranks == 1)
    return EMBQ_OK;
  EMBQ_TRY(write_note(work, work->path, work->ranks));
  const embq_status status = hand_out(work);
  (void)unlink(work->path);
  return status;
}

static bool is_offered(const sharing *work, int32_t rank) {
  return read_note(work, work->path, work->ranks) &&
         memcmp(&work->read->tokens[rank], work->own->tokens, sizeof(embq_fresh_name)) == 0;
}

/* A rank that gives up leaves its file, since removing it would say that it has the id. */
static embq_status follow(sharing *work, int32_t rank, embq_nccl_id *id) {
  embq_fresh_name *token = work->own->tokens;
  EMBQ_TRY(embq_make_fresh_name(token));
  EMBQ_TRY(write_note(work, path_of(work, rank), 1));
  while (!is_offered(work, rank))
    EMBQ_TRY(wait_a_little(work, 0));
  *id = work->read->id;
  if (unlink(work->rank_path) != 0)
    return EMBQ_FAIL_ERRNO("cannot remove '%s'", work->rank_path);
  while (is_offered(work, rank)) /* until then, a second call would be given the same id */
    EMBQ_TRY(wait_a_little(work, ANY_RANK));
  return EMBQ_OK;
}

static embq_status share(sharing *work, embq_nccl_id *id, int32_t rank,
                         const embq_communicator_options *options) {
  EMBQ_TRY(embq_check_rank(rank, work->ranks));
  int64_t timeout_ms;
  EMBQ_TRY(embq_read_timeout(options, &timeout_ms));
  work->deadline = embq_deadline_after(timeout_ms);
  EMBQ_TRY_ALLOC(work->folder, embq_path_folder(work->path));
  EMBQ_TRY_ALLOC(work->rank_path, embq_join_text(work->path, ".2147483647"));
  EMBQ_TRY_ALLOC(work->own, embq_alloc_array(1, note_bytes(work->ranks)));
  EMBQ_TRY_ALLOC(work->read, embq_alloc_array(1, note_bytes(work->ranks)));
  memcpy(work->own->magic, MAGIC, sizeof MAGIC);
  return rank == 0 ? lead(work, id) : follow(work, rank, id);
}

embq_status embq_nccl_share_id(embq_nccl_id *id, const char *path, int32_t rank, int32_t ranks,
                               const embq_communicator_options *options) {
  EMBQ_REQUIRE(id);
  EMBQ_REQUIRE(path);
  sharing work = {path, .ranks = ranks};
  const embq_status status = share(&work, id, rank, options);
  free(work.folder);
  free(work.rank_path);
  free(work.own);
  free(work.read);
  return embq_in_operation(status, "share id", NULL);
}

embq_status embq_communicator_create_launched(embq_communicator **communicator, const char *id_path,
                                              const embq_communicator_options *options) {
  EMBQ_REQUIRE(communicator);
  *communicator = NULL;
  embq_launch launch = {.struct_size = sizeof launch};
  EMBQ_TRY(embq_get_launch(&launch));
  EMBQ_TRY(
      embq_device_check(launch.device.kind == EMBQ_DEVICE_CUDA ? launch.device : embq_cuda(0)));
  embq_nccl_id id;
  EMBQ_TRY(embq_nccl_share_id(&id, id_path, launch.rank, launch.ranks, options));
  return embq_communicator_create_nccl(communicator, &id, launch.rank, launch.ranks, launch.device,
                                       options);
}

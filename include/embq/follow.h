/* Followers: live tables that keep up with a checkpoint while it is saved over. docs/deltas.md
 * shows how to use them. */
#ifndef EMBQ_FOLLOW_H
#define EMBQ_FOLLOW_H

#include "embq/checkpoint.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_follower embq_follower;

typedef struct embq_follow_options {
  size_t struct_size;
  /* For the first load. It has no region, and neither grows nor truncates. Mapped tables need
   * EMBQ_LOAD_COPY_ON_WRITE. */
  const embq_load_options *load;
  /* Tables that exist, to be loaded into and kept alive. By default it makes all the stored ones.
   */
  const embq_model *model;
  /* Makes creating and advancing collective, so that all ranks have one version. Give that of the
   * tables' sharded lookups, and advance between the same two lookups on every rank. Or see below.
   */
  embq_communicator *communicator;
  /* Instead of `model`: it makes only the tables that have these names, each under all its names.
   */
  const char *const *names;
  int64_t name_count;
  /* These let a server advance beside its lookups, and know each one's version. `pause` returns
   * once no lookup is running, and none may start until `resume`. The rows and the version change
   * within one pause. Reading and verifying them takes none.
   *
   * With a communicator, the ranks are threads of one process, and it is one that only their
   * followers use, from embq_communicator_create_threads. Rank 0 then pauses for all while they
   * store. Each rank also pauses for every use of a GPU, since allocating there may deadlock NCCL.
   * If the communicator is broken at `resume`, the ranks may have different versions. */
  void *context;
  void (*pause)(void *context);
  void (*resume)(void *context);
} embq_follow_options;

/* Loads the checkpoint at `path`, as embq_model_load or embq_model_load_into does.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_follower_create(embq_follower **follower, const char *path,
                                          const embq_follow_options *options);

/* Its tables live on while anything else uses them.
 * Frees; blocks; one thread. */
EMBQ_API void embq_follower_free(embq_follower *follower);

/* Its tables, which stay the same ones. It lives as long as the follower.
 * Lends; no wait; thread-safe. */
EMBQ_API const embq_model *embq_follower_model(const embq_follower *follower);

/* The embq_checkpoint_info.version that the tables have.
 * Borrows; no wait; thread-safe. */
EMBQ_API int64_t embq_follower_version(const embq_follower *follower);

/* Brings the tables up to date. `moved`, which may be NULL, says whether there was anything new.
 *
 * It reads only the new deltas. After a full save or a compaction it reads the whole checkpoint,
 * and stores the rows that differ. It does so too if something else has changed the tables, so such
 * a change lasts until the next version. A lookup sees the old version of all its tables or the new
 * one, as with embq_table_update. If it fails they are as they were, and it may be called again.
 * Tables that the checkpoint has gained are passed over.
 *
 * Borrows; blocks; one thread. */
EMBQ_API embq_status embq_follower_advance(embq_follower *follower, bool *moved);

#ifdef __cplusplus
}
#endif
#endif

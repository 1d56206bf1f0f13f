/* Communicators: one rank's link to the others.
 *
 * A *collective* call is one that every rank makes, in the same order. One thread at a time may
 * use a communicator and the lookups over it, and not within an NCCL group of its own.
 *
 * With a thread for each GPU, allocating or freeing on one GPU may wait for the kernels of the
 * others. So do neither while another rank may be in a lookup that this one has yet to run; call
 * embq_communicator_agree between the two. On an adopted communicator, that itself spins in a
 * kernel, so there the threads must meet by other means before any collective call.
 *
 * NCCL can deadlock if two communicators of one GPU, embq's or another library's, work at once. So
 * order their streams, or else set NCCL_LAUNCH_ORDER_IMPLICIT=1 before the program starts and use
 * them in the same order on every rank.
 *
 * No wait for another rank outlasts the timeout, unless NCCL is blocking. After that, or a failure
 * of the transport, the call gives EMBQ_ERROR_PEER and the communicator is broken: free it and its
 * lookups, and make a new one among the ranks that remain. Tables are not affected.
 *
 * A rank that is interrupted (see caller.h) tells the others, and the call fails on all of them. If
 * they do not answer within a quarter of a second, it breaks the communicator instead. */
#ifndef EMBQ_COMMUNICATOR_H
#define EMBQ_COMMUNICATOR_H

#include "embq/transport.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct embq_communicator embq_communicator;

typedef enum embq_communicator_flag {
  /* For an NCCL communicator that embq creates: NCCL works in the caller's thread, and does not
   * start one for each exchange. Neither the timeout nor an interrupt then ends a wait within NCCL.
   * So if a rank dies, stalls or gives up while the communicator or a lookup is being created, or
   * while two ranks exchange their first message, the others may wait for ever. So may a rank that
   * queues lookups and never checks them. NCCL_COMM_BLOCKING, if it is set, overrides this. */
  EMBQ_COMMUNICATOR_BLOCKING = 1
} embq_communicator_flag;

typedef struct embq_communicator_options {
  size_t struct_size;
  int64_t timeout_ms; /* by default 300,000 */
  uint64_t flags;     /* embq_communicator_flag values, ORed together */
} embq_communicator_options;

typedef struct embq_communicator_info {
  size_t struct_size;
  int32_t rank;
  int32_t ranks;
  embq_device device;
  int64_t timeout_ms;
  bool is_broken;
} embq_communicator_info;

/* An ncclUniqueId. Each serves for one communicator. */
typedef struct embq_nccl_id {
  char bytes[128];
} embq_nccl_id;

/* What started this process. */
typedef struct embq_launch {
  size_t struct_size;
  char launcher[16]; /* "torchrun", "mpirun" or "srun"; "" for none, and then it is rank 0 of 1 */
  int32_t rank;
  int32_t ranks;
  int32_t local_rank; /* among those on this host */
  embq_device device; /* the local rank's GPU, or the first that Slurm gave it; else the CPU */
} embq_launch;

/* Reads the launcher's environment variables.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_get_launch(embq_launch *launch);

/* NCCL, of 2.27 or later unless a communicator is adopted, is loaded at first use: the libnccl.so.2
 * that the process already has, or else the one that the system finds. EMBQ_NCCL names another
 * file, which is loaded beside any that the process has. An adopted communicator keeps to that one.
 * Borrows; blocks; thread-safe. */
EMBQ_API embq_status embq_nccl_make_id(embq_nccl_id *id);

/* Rank 0 makes an id, and the others get it through `path` and files beside it, in a folder that
 * all can write. The files are then removed, and those of a failed job do no harm.
 * Borrows; collective; thread-safe. */
EMBQ_API embq_status embq_nccl_share_id(embq_nccl_id *id, const char *path, int32_t rank,
                                        int32_t ranks, const embq_communicator_options *options);

/* Each rank has a GPU, and a thread or a process, of its own.
 * Gives; collective; thread-safe. */
EMBQ_API embq_status embq_communicator_create_nccl(embq_communicator **communicator,
                                                   const embq_nccl_id *id, int32_t rank,
                                                   int32_t ranks, embq_device device,
                                                   const embq_communicator_options *options);

/* It is embq_get_launch, embq_nccl_share_id and the function above.
 * Gives; collective; thread-safe. */
EMBQ_API embq_status embq_communicator_create_launched(embq_communicator **communicator,
                                                       const char *id_path,
                                                       const embq_communicator_options *options);

/* Uses the caller's ncclComm_t, which outlives it and which embq never aborts or destroys. After
 * EMBQ_ERROR_PEER, abort it yourself before you free anything on its GPU. If it is a blocking one,
 * NCCL may wait past the timeout while it connects to a peer.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_communicator_adopt_nccl(embq_communicator **communicator, void *nccl_comm,
                                                  const embq_communicator_options *options);

/* Fills an array with `ranks` communicators on the CPU, one for each thread of this process.
 * Gives; no wait; thread-safe. */
EMBQ_API embq_status embq_communicator_create_threads(embq_communicator **communicators,
                                                      int32_t ranks,
                                                      const embq_communicator_options *options);

/* Copies the table and takes over its context, also if it fails.
 * Gives; blocks; thread-safe. */
EMBQ_API embq_status embq_communicator_create(embq_communicator **communicator,
                                              const embq_transport *transport,
                                              const embq_communicator_options *options);

/* Breaks it, for a rank that will not make the call that the others are making. Their waits then
 * end with EMBQ_ERROR_PEER: at once, except between NCCL's processes, where it may take the
 * timeout. Borrows; no wait; one thread. */
EMBQ_API void embq_communicator_abort(embq_communicator *communicator);

/* It lives on while a lookup uses it. NCCL keeps its resources until the CUDA graphs that captured
 * it are destroyed.
 * Frees; blocks; one thread for each communicator. */
EMBQ_API void embq_communicator_free(embq_communicator *communicator);

/* Borrows; no wait; one thread for each communicator. */
EMBQ_API embq_status embq_communicator_get_info(const embq_communicator *communicator,
                                                embq_communicator_info *info);

/* A save may need longer than a lookup. 0 restores the default.
 * Borrows; no wait; one thread for each communicator. */
EMBQ_API embq_status embq_communicator_set_timeout(embq_communicator *communicator,
                                                   int64_t timeout_ms);

/* Waits for the stream's work, but no longer than the timeout. Saves, loads and the three functions
 * below communicate in a stream of their own. So call this first if the stream may still hold the
 * work of another NCCL communicator.
 * Borrows; blocks; one thread for each communicator. */
EMBQ_API embq_status embq_communicator_wait(embq_communicator *communicator, void *stream);

/* The next three functions take memory on the CPU. They are for setting up and for decisions,
 * and are not fast. */

/* Gives EMBQ_OK if every rank passed that. Otherwise a rank that failed gets its own status back,
 * and the others get that of the first such rank, with its embq_last_error().
 * Borrows; collective; one thread for each communicator. */
EMBQ_API embq_status embq_communicator_agree(embq_communicator *communicator, embq_status status);

/* Rank 0's bytes replace the others'.
 * Borrows; collective; one thread for each communicator. */
EMBQ_API embq_status embq_communicator_broadcast(embq_communicator *communicator, void *data,
                                                 size_t bytes);

/* Rank 0 gets every rank's `bytes` in order. On the others `all` may be NULL.
 * Borrows; collective; one thread for each communicator. */
EMBQ_API embq_status embq_communicator_gather(embq_communicator *communicator, const void *own,
                                              size_t bytes, void *all);

#ifdef __cplusplus
}
#endif
#endif

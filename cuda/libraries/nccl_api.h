/* The part of NCCL's ABI that embq uses, as of 2.14. A test holds it to the real header. */
#ifndef EMBQ_CUDA_LIBRARIES_NCCL_API_H
#define EMBQ_CUDA_LIBRARIES_NCCL_API_H

#include "embq/communicator.h"

enum {
  EMBQ_NCCL_SUCCESS = 0,
  EMBQ_NCCL_INVALID_USAGE = 5,
  EMBQ_NCCL_IN_PROGRESS = 7,
  EMBQ_NCCL_BYTE = 1,
  EMBQ_NCCL_CONFIG_VERSION = 21400
};
#define EMBQ_NCCL_CONFIG_MAGIC 0xcafebeefU

/* Later releases give their newer fields defaults when they see this version. */
typedef struct embq_nccl_config {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
} embq_nccl_config;

/* X(result, name, parameters, arguments) */
#define EMBQ_FOR_EACH_NCCL_FUNCTION(X)                                                             \
  X(int, ncclGetVersion, (int *version), (version))                                                \
  X(int, ncclGetUniqueId, (embq_nccl_id * id), (id))                                               \
  X(int, ncclCommInitRankConfig,                                                                   \
    (void **comm, int ranks, embq_nccl_id id, int rank, embq_nccl_config *config),                 \
    (comm, ranks, id, rank, config))                                                               \
  X(int, ncclCommCount, (void *comm, int *ranks), (comm, ranks))                                   \
  X(int, ncclCommUserRank, (void *comm, int *rank), (comm, rank))                                  \
  X(int, ncclCommCuDevice, (void *comm, int *device), (comm, device))                              \
  X(int, ncclCommGetAsyncError, (void *comm, int *state), (comm, state))                           \
  X(int, ncclCommAbort, (void *comm), (comm))                                                      \
  X(int, ncclCommDestroy, (void *comm), (comm))                                                    \
  X(int, ncclGroupStart, (void), ())                                                               \
  X(int, ncclGroupEnd, (void), ())                                                                 \
  X(int, ncclSend, (const void *data, size_t count, int type, int peer, void *comm, void *stream), \
    (data, count, type, peer, comm, stream))                                                       \
  X(int, ncclRecv, (void *data, size_t count, int type, int peer, void *comm, void *stream),       \
    (data, count, type, peer, comm, stream))                                                       \
  X(const char *, ncclGetErrorString, (int result), (result))                                      \
  X(const char *, ncclGetLastError, (void *comm), (comm))

#endif

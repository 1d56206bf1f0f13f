/* The operations of a lookup on one device, and those that sharding adds. */
#ifndef EMBQ_BACKEND_LOOKUP_OPS_H
#define EMBQ_BACKEND_LOOKUP_OPS_H

#include "embq/communicator.h"
#include "host/backend/exchange_job.h"
#include "host/backend/resolve_job.h"

typedef struct embq_lookup_ops {
  /* `spec` outlives the state. A pooled one may have no features. */
  embq_status (*create)(const embq_lookup_spec *spec, void **state);
  void (*free)(void *state);
  /* A backend that is not asynchronous adds its faults to `seen`, here and in every operation. */
  embq_status (*run)(void *state, const embq_lookup_job *job, embq_fault_report *seen,
                     void *stream);
  /* One that is has this instead: it gives an error of earlier work, if one is known by now. */
  void (*peek)(void *state, embq_fault *fault);
  /* Waits, and takes all that was met since the last time. */
  embq_status (*collect)(void *state, embq_fault_report *report, void *stream);
  /* What `run` needs at job->workspace. It needs no device entered. */
  int64_t (*workspace_size)(const void *state, bool is_uneven);

  /* These two are for uneven batches, and queue their work. `place` copies the list into
   * job->places, and is called for all of them before `run`. The list need not outlive the call. */
  embq_status (*place)(void *state, const embq_lookup_job *job, const embq_place_list *list,
                       void *stream);
  embq_status (*expand)(void *state, const embq_expand_job *job, embq_fault_report *seen,
                        void *stream);

  /* These two are for tables with mappings. The first does ahead of time whatever the second would
   * wait for, and the second queues its work. */
  embq_status (*prepare_to_resolve)(void);
  embq_status (*resolve)(void *state, const embq_resolve_job *job, const embq_lookup_job *batch,
                         embq_fault_report *seen, void *stream);
} embq_lookup_ops;

/* They queue their work, and their faults go to the lookup whose state they are given. */
typedef struct embq_exchange_ops {
  embq_status (*prepare)(void); /* does ahead of time whatever the others would wait for */
  embq_status (*pack)(void *state, const embq_exchange_job *job, const embq_lookup_job *batch,
                      embq_fault_report *seen, void *stream);
  /* With no pooling: has the owner's lookup, whose state this is, stop at each slot's last id. */
  embq_status (*trim)(void *owned_state, const embq_lookup_job *owned, void *stream);
  embq_status (*encode)(void *state, const embq_exchange_job *job, void *stream);
  embq_status (*assemble)(void *state, const embq_exchange_job *job, const embq_lookup_job *batch,
                          embq_fault_report *seen, void *stream);
} embq_exchange_ops;

/* Only `open` needs a device entered. It is given the transport's ranks. */
typedef struct embq_nccl_ops {
  embq_status (*make_id)(embq_nccl_id *id);
  embq_status (*open)(embq_transport *transport, const embq_nccl_id *id, bool blocking);
  embq_status (*adopt)(embq_transport *transport, void *comm);
} embq_nccl_ops;

#endif
